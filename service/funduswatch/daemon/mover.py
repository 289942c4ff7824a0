"""Moves an original to the processed folder once its result is on record."""

import threading

from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context, KnownFolder
from funduswatch.daemon.watcher import Watcher
from funduswatch.intake.settling import Found
from funduswatch.intake.share import ChangedError, UnreadableError, read_chunks, remove_if_unchanged
from funduswatch.mounts import FolderAwayError
from funduswatch.outbox.destination import Destination, PathRefusedError
from funduswatch.outbox.paths import processed_paths
from funduswatch.store import changes
from funduswatch.store.arrivals import LastRun
from funduswatch.store.history import record_event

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
                self._deposit(found, data)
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

    def _deposit(self, found: Found, data: bytes) -> None:
        self._folder.find()
        if not self._is_prepared:
            self._destination.prepare()
            self._is_prepared = True
        for path in processed_paths(found.path):
            if not self._destination.has(path):
                self._destination.stage(_KEY, data, found.stamp.mtime_ns)
                self._destination.publish(_KEY, path)
                return
            if self._destination.read(path, len(data)) == data:
                return
