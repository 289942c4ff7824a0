"""Moves an original to the processed folder once its result is on record."""

import threading

from funduswatch.analysis.record import readable
from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.daemon.watcher import Watcher
from funduswatch.intake.settling import Found
from funduswatch.intake.share import ChangedError, UnreadableError, read_chunks, remove_if_unchanged
from funduswatch.mounts import FolderAwayError
from funduswatch.outbox.destination import Destination, PathRefusedError
from funduswatch.outbox.paths import processed_paths
from funduswatch.store import changes
from funduswatch.store.arrivals import LastRun
from funduswatch.store.history import record_event
from funduswatch.store.known_folders import KnownFolder

_KEY = "original"


class Mover:
    """Copies, syncs and only then deletes, so it works between file systems and through a crash."""

    def __init__(self, context: Context, destination: Destination) -> None:
        self._context = context
        self._destination = destination
        self._folder = KnownFolder(context.database, destination.root)
        self._is_prepared = False
        self._turn = threading.Lock()

    def move(self, found: Found, run: LastRun, watcher: Watcher) -> None:
        """The caller has just checked that the file, with this stamp, has the run's hash."""
        context, incoming = self._context, self._context.settings.incoming
        try:
            with watcher.touching():
                data = b"".join(read_chunks(incoming, found.path, found.stamp))
            with self._turn, context.troubles.touching("processed", self._destination.root):
                moved_to = self._deposit(found, data)
            with context.database.write() as connection:
                changes.change_names(connection, run.id, processed_path=readable(moved_to))
            with watcher.touching():
                remove_if_unchanged(incoming, found.path, found.stamp)
        except ChangedError:
            return
        except (OSError, FolderAwayError, PathRefusedError, UnreadableError) as error:
            self._is_prepared = False
            cause = error.strerror if isinstance(error, OSError) else error
            context.troubles.report(
                "processed", f"Originals cannot be moved out of {incoming} at the moment: {cause}"
            )
            with context.database.write() as connection:
                changes.look_again(connection, run.id, utc_now(10 * context.settings.scan_seconds))
            return
        context.troubles.clear("processed")
        with context.database.write() as connection:
            record_event(connection, "moved", run_id=run.id)
            changes.look_again(connection, run.id, None)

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
