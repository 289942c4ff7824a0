"""Brings the folders of corrected results into line with the records.

The records change first and keep a list of what is outdated, so each step here can be repeated
after a crash, and can wait while the outbox is away.
"""

from contextlib import suppress
from functools import cached_property

from funduswatch.admin.files import Strays
from funduswatch.admin.folders import check_present
from funduswatch.core.errors import TransientError
from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import Destination, PathRefusedError
from funduswatch.delivery.naming import result_paths
from funduswatch.delivery.publisher import destinations
from funduswatch.pipeline.document import (
    DICOM_FILES,
    RESULT_FILE,
    Document,
    encode_document,
    hash_document,
    identity_of,
)
from funduswatch.store import corrections, results
from funduswatch.store.database import Database
from funduswatch.store.layout import unpublished_path
from funduswatch.store.stored_files import RunFiles, read_run_files


def amend_results(
    settings: Settings, database: Database, group_id: int | None, limit: int = -1
) -> list[int]:
    """Amend outdated results, and return the runs whose folder is no longer in the outbox.

    The caller holds the `maintenance` lock. Raises a TransientError for what must wait.
    """
    with database.read() as connection:
        run_ids = corrections.outdated_ids(connection, limit)
    if not run_ids:
        return []
    check_present(settings.outbox)
    amender, gone, refused = _Amender(settings, database, group_id), [], []
    for run_id in run_ids:
        try:
            gone += [] if amender.amend(run_id) else [run_id]
        except PathRefusedError as error:
            refused.append(f"run {run_id} ({error})")
    if refused:
        raise TransientError(f"A corrected result cannot be rewritten: {', '.join(refused[:5])}.")
    return gone


class _Amender:
    def __init__(self, settings: Settings, database: Database, group_id: int | None) -> None:
        self._database = database
        self._outbox, self._private = destinations(settings, database, group_id)
        self._outbox.check()

    @cached_property
    def _strays(self) -> Strays:
        return Strays(self._outbox.root, self._database)

    def amend(self, run_id: int) -> bool:
        """False if the result should be in the outbox, and is not."""
        with self._database.read() as connection:
            (run,) = read_run_files(connection, [run_id])
            document = results.read_document(connection, run_id) if run.has_result else None
        result_dir = None
        if document and run.has_private_result:
            _rewrite(self._private, unpublished_path(run_id), document)
        elif document and (path := self._find(run)):
            _rewrite(self._outbox, path, document)
            result_dir = self._move(path, document)
        with self._database.write() as connection:
            sha256 = hash_document(document) if document else None
            corrections.mark_amended(connection, run_id, sha256, result_dir)
        return not document or run.has_private_result or result_dir is not None

    def _find(self, run: RunFiles) -> str | None:
        """Staff may have moved it, or a crash may have followed our own move."""
        if self._outbox.has(f"{run.result_dir}/{RESULT_FILE}"):
            return run.result_dir
        moved = self._strays.moved_result(run.run_id)
        return moved.path if moved and moved.path != "." else None

    def _move(self, path: str, document: Document) -> str:
        if not identity_of(document).corrections:
            return path
        target = next(p for p in result_paths(document) if p == path or not self._outbox.has(p))
        if target != path:
            self._outbox.move(path, target)
            with suppress(PathRefusedError):
                self._outbox.remove_empty_folders(path)
        return target


def _rewrite(destination: Destination, path: str, document: Document) -> None:
    for name in set(DICOM_FILES) - document["outputs"].keys():
        destination.withdraw(f"{path}/{name}")
    if destination.has(path):
        destination.replace(f"{path}/{RESULT_FILE}", encode_document(document))
