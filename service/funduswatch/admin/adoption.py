"""After a restore, takes the results that are newer than the backup back into the records."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from funduswatch.admin.files import Strays, read_recorded
from funduswatch.admin.folders import is_away
from funduswatch.core.errors import RefusedError
from funduswatch.core.mounts import answer_within
from funduswatch.core.settings import Settings
from funduswatch.ingest.share import name_on_disk
from funduswatch.pipeline.document import RESULT_FILE, Document, Output, hash_document, identity_of
from funduswatch.pipeline.identity import SOURCE_OF, parse_changes
from funduswatch.store import adopted_runs, corrections, originals
from funduswatch.store.database import Database
from funduswatch.store.history import operator
from funduswatch.store.layout import Layout
from funduswatch.store.site import FIRST_RUN_ID, write_value

# Run ids skip ahead by more than the service can have used since the backup.
_IDS_A_SECOND, _SPARE_IDS = 10, 1000


def adopt_newer_results(settings: Settings, records: Database, state: Layout) -> int | None:
    """Record the newer results, and keep every id that may have been used from being used again.

    `records` is the restored database and `state` its new folder. Returns how many results were
    adopted, or None if the outbox does not answer.
    """
    with records.read() as connection:
        backup_at, last_id = adopted_runs.end_of_records(connection)
    outbox = settings.outbox
    is_there = None if is_away(outbox) else answer_within(settings.stall_seconds, outbox.is_dir)
    strays = Strays(settings.outbox, records, unfinished_too=True) if is_there else None
    found = strays.unknown if strays else []
    for run_id in strays.of_run if strays else ():
        if strays and (moved := strays.moved_result(run_id)) and moved.document:
            with suppress(RefusedError, LookupError, TypeError, ValueError):
                _adopt_correction(records, run_id, moved.document)
    adopted = 0
    for stray in sorted(found, key=lambda stray: stray.run_id or 0):
        # A result that is malformed, or not whole, stays unknown, and `verify` reports it.
        with suppress(OSError, LookupError, TypeError, ValueError):
            if stray.document and stray.run_id and stray.path != ".":
                adopted += _adopt(settings, records, state, stray.path, stray.document, backup_at)
    seconds = max(0.0, (datetime.now(UTC) - datetime.fromisoformat(backup_at)).total_seconds())
    highest = max(last_id + int(_IDS_A_SECOND * seconds), 0, *(s.run_id or 0 for s in found))
    with records.write() as connection:
        write_value(connection, FIRST_RUN_ID, highest + _SPARE_IDS + 1)
    return None if is_there is None else adopted


def _adopt(
    settings: Settings, records: Database, state: Layout, path: str, document: Document, since: str
) -> bool:
    folder, source = settings.outbox / path, document["source"]
    hashes = document["outputs"] | {RESULT_FILE: hash_document(document)}
    outputs = {name: Output(hashes[name], (folder / name).stat().st_size) for name in hashes}
    with records.write() as connection:
        if not adopted_runs.can_adopt(connection, document, since):
            return False
        is_kept = _recover_original(settings, state, source["path"], source["sha256"])
        adopted_runs.adopt(connection, document, outputs, path, is_kept, operator())
    return True


def _adopt_correction(records: Database, run_id: int, document: Document) -> None:
    """A correction moves its result, which so outlives a database that is lost."""
    stated = identity_of(document).corrections
    if not stated:
        return
    changes = parse_changes(*(stated[key] or "" if key in stated else None for key in SOURCE_OF))
    why = "Taken over from the result in the outbox, after a restore."
    with records.write() as connection:
        # If it is outdated, the records have the later correction.
        if run_id not in corrections.outdated_ids(connection):
            arrival_id = corrections.arrival_of(connection, run_id)
            corrections.correct(connection, arrival_id, changes, operator(), why)


def _recover_original(settings: Settings, state: Layout, path: str, sha256: str) -> bool:
    """Store the original again, if the incoming or the processed folder still has it."""
    if read_recorded(state.original(sha256), sha256):
        return True
    for folder in filter(None, (settings.incoming, settings.processed)):
        file = folder / name_on_disk(path)
        if data := answer_within(settings.stall_seconds, partial(read_recorded, file, sha256)):
            state.make_folder(state.scratch)
            with originals.copied(state, [data]) as copy:
                state.hand_over(copy.path)
                originals.keep(state, copy)
            return True
    return False
