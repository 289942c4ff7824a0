"""The thread that finds new and changed files, and lines them up once they have settled."""

import queue
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context, KnownFolder
from funduswatch.intake.area import Area
from funduswatch.intake.events import Events
from funduswatch.intake.scanner import Scanner
from funduswatch.intake.settling import Crowds, Line, Settling
from funduswatch.intake.share import Stamp
from funduswatch.intake.tree import Change, Tree
from funduswatch.logs import get_logger
from funduswatch.mounts import FolderAwayError, Place, network_type
from funduswatch.store.arrivals import Sightings

log = get_logger()

# Events that come close together are handled as one batch.
_GATHER_SECONDS = 0.02


class Watcher:
    def __init__(self, context: Context, area: Area, sightings: Sightings, line: Line) -> None:
        settings = context.settings
        self._context = context
        self._sightings = sightings
        self._line = line
        self.folder = KnownFolder(context.database, area.folder)
        self.area = area
        # Another thread sets this when something is mounted inside the area.
        self.next_area = area
        # The name under which its troubles are reported.
        self.part = f"incoming {area.top}".rstrip()
        self._hints: queue.SimpleQueue[tuple[str, bool]] = queue.SimpleQueue()
        self._events = Events(area, self.hint)
        self._settling = Settling(
            settings.settle_seconds, settings.incomplete_seconds, context.clock
        )
        self._crowds = Crowds(context.clock)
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
        return self._context.troubles.touching(self.part, self.area.folder)

    def is_reachable(self, path: str) -> bool:
        return self._place is not None and not (path and self._tree.is_troubled(path))

    def step(self) -> None:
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
        self._line.add(self._settling.take_settled())
        if not self._tree.has_unlisted:
            self.is_idle = self._settling.is_empty
            if is_due or self.last_scan_at is None:
                self.last_scan_at = utc_now()
        self._report_subfolders()

    def _wait_for_hints(self) -> dict[str, bool]:
        hints: dict[str, bool] = {}
        until = self._next_scan
        if self._place is not None:
            until = 0 if self._tree.has_unlisted else min(until, self._settling.next_deadline())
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
            self._context.troubles.report(self.part, error)
            self._place, self.is_idle = None, False
            self._events.stop()
            return
        self._context.troubles.clear(self.part)
        if place != self._place:
            self._start_afresh()
            self._place = place
            self._watch_events()
        elif not self._context.once:
            self._scanner.scan(self._context.settings.scan_seconds)

    def _start_afresh(self) -> None:
        self._tree = Tree(self.area, self._context.clock)
        self._scanner = Scanner(
            self._tree, self._context.clock, self._context.settings.scan_cpu_percent / 100
        )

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
        with self._context.database.read() as connection:
            known = self._sightings.signatures(connection, [path for path, _ in present])
        new = [each for each, old in zip(present, known, strict=True) if each[1].signature != old]
        for found in self._crowds.judge(new):
            # A single pass cannot wait to see whether a name is temporary: the admitter decides.
            self._settling.hold(found, may_be_temporary=not self._context.once)
            if not found.is_bulk:
                self._scanner.favour(found.path)
        if self.last_scan_at is None:
            self._scanner.favour_newest(present)

    def _report_subfolders(self) -> None:
        if count := len(self._tree.troubled):
            self._context.troubles.report(
                f"subfolders {self.area.top}".rstrip(),
                f"{count} of the folders in {self.folder.path} cannot be read. "
                "Check their permissions.",
            )
        else:
            self._context.troubles.clear(f"subfolders {self.area.top}".rstrip())
