"""Moves an original to the processed folder once its result is on record."""

import threading
from pathlib import Path

from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.mounts import FolderAwayError
from funduswatch.delivery.destination import Destination, PathRefusedError
from funduswatch.delivery.naming import processed_paths
from funduswatch.ingest.settling import Found
from funduswatch.ingest.share import ChangedError, UnreadableError, read_chunks, remove_if_unchanged
from funduswatch.ingest.watcher import Watcher
from funduswatch.pipeline.document import readable
from funduswatch.store.history import record_event
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.results import set_identifiers
from funduswatch.store.seen_files import LastRun, look_again

_KEY = "original"


class Mover:
    """Copies, syncs and only then deletes, so it works between file systems and through a crash."""

    def __init__(self, context: Context, folder: Path, group_id: int | None) -> None:
        self._context = context
        self._destination = Destination(folder, context.database.site_tag, group_id)
        self._folder = KnownFolder(context.database, folder)
        self._is_prepared = False
        self._turn = threading.Lock()

    def move(self, found: Found, run: LastRun, watcher: Watcher) -> None:
        """Move a run's file out of the incoming folder, or report why not and try again later.

        The caller has just checked that the file, with this stamp, has the run's hash.
        """
        context, incoming = self._context, self._context.settings.incoming
        try:
            with watcher.touching():
                data = b"".join(read_chunks(incoming, found.path, found.stamp))
            with self._turn, context.health.touching("processed", self._destination.root):
                moved_to = self._deposit(found, data)
            with context.database.write() as connection:
                set_identifiers(connection, run.id, processed_path=readable(moved_to))
            with watcher.touching():
                remove_if_unchanged(incoming, found.path, found.stamp)
        except ChangedError:
            return
        except (OSError, FolderAwayError, PathRefusedError, UnreadableError) as error:
            self._is_prepared = False
            cause = error.strerror if isinstance(error, OSError) else error
            context.health.report(
                "processed", f"Originals cannot be moved out of {incoming} at the moment: {cause}"
            )
            with context.database.write() as connection:
                look_again(connection, run.id, utc_now(10 * context.settings.scan_seconds))
            return
        context.health.clear("processed")
        with context.database.write() as connection:
            record_event(connection, "moved", run_id=run.id)
            look_again(connection, run.id, None)

    def _deposit(self, found: Found, data: bytes) -> str:
        self._folder.find()
        if not self._is_prepared:
            self._destination.prepare()
            self._is_prepared = True
        destination = self._destination
        path = next(
            path
            for path in processed_paths(found.path)
            if not destination.has(path) or destination.read(path, len(data)) == data
        )
        if not destination.has(path):
            destination.stage(_KEY, data, found.stamp.mtime_ns)
            destination.publish(_KEY, path)
        return path
