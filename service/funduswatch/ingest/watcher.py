"""The thread that finds new and changed files, and lines them up once they have settled."""

import os
import queue
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.logs import get_logger
from funduswatch.core.mounts import FolderAwayError, Place, network_type
from funduswatch.ingest.captures import Captures
from funduswatch.ingest.litter import is_passed_by
from funduswatch.ingest.scanning import Area, Change, Scanner, Tree
from funduswatch.ingest.settling import BurstDetector, Found, Losses, ReadyQueue, Settling
from funduswatch.ingest.share import ChangedError, Stamp, UnreadableError, stamp_of
from funduswatch.ingest.versions import Sample
from funduswatch.pipeline.naming import may_be_picture
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.seen_files import SeenFiles

# Not modifications, which come with every write, nor our own reads.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]
log = get_logger()

# Events that come close together are handled as one batch.
_GATHER_SECONDS = 0.02


class Events(events.FileSystemEventHandler):
    """Calls `notice` from another thread, with paths relative to the root.

    Its arguments are the path, whether a file was written or put there, and any former path.
    """

    def __init__(self, area: Area, notice: Callable[[str, bool, str | None], None]) -> None:
        self._area = area
        self._prefix = ""
        self._notice = notice
        self._observer: BaseObserver | None = None

    @property
    def is_running(self) -> bool:
        return self._observer is not None

    def restart(self) -> None:
        """Watch the folder that is there now. Raises OSError past the kernel's limits."""
        self.stop()
        self._prefix = f"{self._area.root.resolve()}/"
        self._observer = Observer()
        folder = self._area.folder.resolve()
        self._observer.schedule(self, str(folder), recursive=True, event_filter=_WANTED)
        self._observer.start()

    def stop(self) -> None:
        """Stop watching."""
        observer, self._observer = self._observer, None
        if observer is not None:
            observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Pass on one of watchdog's events."""
        *former, path = (os.fsdecode(each) for each in (event.src_path, event.dest_path) if each)
        if path.startswith(self._prefix):
            old_path = former[0].removeprefix(self._prefix) if former else None
            self._notice(path.removeprefix(self._prefix), not event.is_directory, old_path)


class Watcher:
    """Finds the new and changed files of one area."""

    def __init__(
        self,
        context: Context,
        area: Area,
        seen_files: SeenFiles,
        ready: ReadyQueue,
        captures: Captures,
    ) -> None:
        settings = context.settings
        self._context = context
        self._seen_files = seen_files
        self._ready = ready
        self.captures = captures
        self.losses = Losses(2 * settings.scan_seconds, context.clock)
        self.folder = KnownFolder(context.database, area.folder)
        self.area = area
        # Another thread sets this when something is mounted inside the area.
        self.next_area = area
        # The name under which its health are reported.
        self.part = f"incoming {area.top}".rstrip()
        self._hints: queue.SimpleQueue[tuple[str, bool]] = queue.SimpleQueue()
        self._events = Events(area, self._on_event)
        self._settling = Settling(
            settings.settle_seconds, settings.incomplete_seconds, context.clock
        )
        self._bursts = BurstDetector(context.clock)
        self._start_afresh()
        self._place: Place | None = None
        self._next_scan = 0.0
        self.is_remote = False
        self.last_scan_at: str | None = None
        # Whether every file that has been found is either known or in the line.
        self.is_idle = False

    def hint(self, path: str) -> None:
        """Say that something may have changed. Any thread may call this."""
        self._hints.put((path, False))

    def look_again(self, path: str) -> None:
        """Let a file settle anew. Any thread may call this."""
        self._hints.put((path, True))

    def touching(self) -> AbstractContextManager[Callable[[], None]]:
        """Surrounds any call that touches this area's file system."""
        return self._context.health.touching(self.part, self.area.folder)

    def is_reachable(self, path: str) -> bool:
        """Whether the area is mounted, and the path's folder can be read."""
        return self._place is not None and not (path and self._tree.is_unreadable(path))

    def step(self) -> None:
        """Wait for a hint or the next scan, then queue the files that have settled."""
        context = self._context
        hints = self._wait_for_hints()
        if self.next_area != self.area:
            self.area, self._place, self._next_scan = self.next_area, None, 0
            self._events.stop()
        is_due = context.clock() >= self._next_scan
        try:
            with self.touching() as show_progress:
                self._tree.show_progress = show_progress
                if is_due:
                    self._next_scan = context.clock() + context.settings.scan_seconds
                    self._scan()
                if self._place is None:
                    return
                for path, afresh in hints.items():
                    self._tree.check(path, afresh)
                changes = self._scanner.take_changes()
            self._consider(changes)
        except Exception:
            # The tree may have noted changes that nobody has acted on.
            self._place = None
            raise
        self._ready.add(self._settling.take_settled())
        if not self._tree.has_unlisted:
            self.is_idle = self._settling.is_empty
            if is_due or self.last_scan_at is None:
                self.last_scan_at = utc_now()
        self._report_subfolders()

    def _on_event(self, path: str, is_file: bool, old_path: str | None) -> None:
        """Runs in the events' thread, which nothing that waits for the database can hold up."""
        if is_file and not is_passed_by(path):
            self.captures.secure(path)
            if old_path:
                self.captures.follow_rename(old_path, path)
            with suppress(OSError):
                if not self.captures.of(path) and stamp_of(self.area.root, path) is None:
                    self.losses.saw(Found(path, Stamp(0, 0, 0, True), utc_now(), is_bulk=False))
                    self.losses.went(path)
        if old_path:
            self.losses.accounted_for(old_path)
            self.hint(old_path)
        self.hint(path)

    def _wait_for_hints(self) -> dict[str, bool]:
        hints: dict[str, bool] = {}
        until = self._next_scan
        if self._place is not None:
            until = 0 if self._scanner.has_work else min(until, self._settling.next_deadline())
        with suppress(queue.Empty):
            hint = self._hints.get(timeout=max(0, until - self._context.clock()))
            time.sleep(_GATHER_SECONDS)
            while True:
                hints[hint[0]] = hint[1] or hints.get(hint[0], False)
                hint = self._hints.get_nowait()
        return hints

    def _scan(self) -> None:
        try:
            place = self.folder.find()
        except FolderAwayError as error:
            self._context.health.report(self.part, error)
            self._place, self.is_idle = None, False
            self._events.stop()
            return
        self._context.health.clear(self.part)
        if place != self._place:
            self._watch_events()
            self._start_afresh()
            self._place = place
        elif not self._context.once:
            self._scanner.scan(self._context.settings.scan_seconds)

    def _start_afresh(self) -> None:
        self._tree = Tree(self.area, self._context.clock)
        share = self._context.settings.scan_cpu_percent / 100
        # With events, the scan only has to find the few files whose event was lost.
        share /= 3 if self._events.is_running else 1
        self._scanner = Scanner(self._tree, self._context.clock, share)

    def _watch_events(self) -> None:
        self.is_remote = network_type(self.folder.path) is not None
        try:
            # Watching a network share means walking all of it, for events that never come.
            if not (self._context.once or self.is_remote or self.area.holes):
                self._events.restart()
        except OSError as error:
            self._events.stop()
            log.warning("no file system events, so only the scan finds files", error=error)

    def _consider(self, changes: list[Change]) -> None:
        """Start the wait of each file that differs from what the database last saw."""
        if not changes:
            return
        present: list[tuple[str, Stamp]] = []
        for path, stamp in dict(changes).items():
            self._settling.drop(path)
            if stamp is not None:
                present.append((path, stamp))
            else:
                self.losses.went(path)
        with self._context.database.read() as connection:
            known = self._seen_files.signatures(connection, [path for path, _ in present])
        new = [each for each, old in zip(present, known, strict=True) if each[1].signature != old]
        for found in self._bursts.judge(new):
            # A single pass cannot wait to see whether a name is temporary: the admitter decides.
            self._settling.hold(found, may_be_temporary=not self._context.once)
            if not is_passed_by(found.path):
                self._note_unrecorded(found)
            if not found.is_bulk:
                self._scanner.favour(found.path)
        if self.last_scan_at is None:
            self._scanner.favour_newest(present)

    def _note_unrecorded(self, found: Found) -> None:
        """Without events, only a sample of a picture can show that another has overwritten it."""
        root, earlier, sample = self.area.root, self.losses.sample_of(found.path), None
        is_blind = not (self._events.is_running or self._context.once)
        if is_blind and (earlier or not found.is_bulk) and may_be_picture(found.path):
            with suppress(ChangedError, UnreadableError, FolderAwayError), self.touching():
                if earlier and not earlier.is_still_in(root, found.path):
                    self.losses.went(found.path)
                sample = Sample.take(root, found.path, found.stamp.size_bytes)
        self.losses.saw(found, sample)

    def _report_subfolders(self) -> None:
        if count := len(self._tree.unreadable):
            self._context.health.report(
                f"subfolders {self.area.top}".rstrip(),
                f"{count} of the folders in {self.folder.path} cannot be read. "
                "Check their permissions.",
            )
        else:
            self._context.health.clear(f"subfolders {self.area.top}".rstrip())
