"""Runs that are recorded from their `result.json`, because a restored database is older."""

from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from funduswatch.core.clock import utc_now
from funduswatch.pipeline.document import Document, Output, identity_of
from funduswatch.store import transitions
from funduswatch.store.results import NewResult, find_model_ids
from funduswatch.store.schema import UNFINISHED, Priority, Status, events, identifiers, runs
from funduswatch.store.seen_files import SeenFiles
from funduswatch.store.site import UNDATED_RUNS, read_value, write_value


def end_of_records(connection: Connection) -> tuple[str, int]:
    """The time of the last event, and the highest run id that has been given out or skipped."""
    at = connection.scalar(select(events.c.at).order_by(events.c.id.desc()).limit(1))
    return at or utc_now(), transitions.next_run_id(connection) - 1


def can_adopt(connection: Connection, document: Document, since: str) -> bool:
    """Whether this site's models made the result, after `since` or for an unfinished run."""
    run = connection.execute(select(runs).where(runs.c.id == document["run_id"])).first()
    if run is None:
        is_newer = document["finished_at"] >= since
    else:
        is_same_file = run.source_sha256 == document["source"]["sha256"]
        is_newer = run.status in UNFINISHED and (is_same_file or run.status == Status.WAITING)
    return bool(is_newer and all(find_model_ids(connection, document)))


def adopt(
    connection: Connection,
    document: Document,
    files: Mapping[str, Output],
    result_dir: str,
    is_kept: bool,
    actor: str,
) -> None:
    """Record a run as done, as its document describes it."""
    run_id, source, received_at = document["run_id"], document["source"], document["received_at"]
    about = (source["path"], identity_of(document), None, source["size_bytes"], source["sha256"])
    file = transitions.NewArrival(*about, is_kept, received_at, Priority.BULK, Status.QUEUED)
    if connection.scalar(select(runs.c.id).where(runs.c.id == run_id)) is None:
        # A result of `reprocess` has the path, bytes and time of its arrival's first run.
        first = select(func.min(runs.c.id)).join(identifiers, identifiers.c.run_id == runs.c.id)
        first = first.where(runs.c.source_sha256 == file.sha256, runs.c.received_at == received_at)
        arrival_id = connection.scalar(first.where(identifiers.c.source_path == file.path))
        transitions.arrive(connection, file, run_id, arrival_id)
        if not arrival_id:
            SeenFiles(connection).note(connection, file.path, None, run_id)
    else:
        transitions.renew(connection, run_id, file)
    transitions.adopt(connection, NewResult(document, files), result_dir, actor)
    if "taken_at" not in document:
        write_value(
            connection, UNDATED_RUNS, max(run_id, read_value(connection, UNDATED_RUNS) or 0)
        )
