"""The threads that read settled files into the state folder, and read waiting ones again.

Each file system in the incoming folder has a watcher and an admitter of its own, so a camera's
share that hangs, as it does when its computer is switched off, holds up no other.
"""

import time
from contextlib import ExitStack, suppress

from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.mounts import FolderAwayError, mounts_below
from funduswatch.core.reasons import Reason
from funduswatch.ingest.admission import Admission, Reading
from funduswatch.ingest.captures import Capture, Captures
from funduswatch.ingest.litter import is_litter_folder, is_temporary
from funduswatch.ingest.mover import Mover
from funduswatch.ingest.reader import NoRoomError, Reader
from funduswatch.ingest.scanning import Area, divide
from funduswatch.ingest.settling import Found, ReadyQueue
from funduswatch.ingest.share import ChangedError, Stamp, stamp_of
from funduswatch.ingest.watcher import Watcher
from funduswatch.pipeline.metadata import Refusal
from funduswatch.store.schema import Status
from funduswatch.store.seen_files import LastRun, SeenFiles, look_again, paths_due

_LOOK_SECONDS = 1.0
_LOOKS_AT_ONCE = 50
_POSTPONE_SECONDS = 5.0
_END_OF_TIME = "9999"


class Admitter:
    """Takes the settled files of one area into the records."""

    def __init__(
        self,
        context: Context,
        seen_files: SeenFiles,
        ready: ReadyQueue,
        watcher: Watcher,
        mover: Mover | None,
    ) -> None:
        self._context = context
        self._root = context.settings.incoming
        self._seen_files = seen_files
        self._ready = ready
        self._watcher = watcher
        self._mover = mover
        self._admission = Admission(context, seen_files)
        self._reader = Reader(context, watcher)
        self._next_look = 0.0
        self._has_looked = False
        # When it last began a step that found nothing to do.
        self.idle_at: float | None = None

    def step(self) -> None:
        """Take in one settled file, and whatever is due to be read again, or wait for either."""
        context = self._context
        started, was_quiet = context.clock(), self._watcher.is_idle
        if not self._watcher.is_reachable(""):
            time.sleep(0.1)
            return
        if started >= self._next_look or (context.once and not self._ready):
            self._next_look = started + _LOOK_SECONDS
            self._rescue()
            if self._look_again():
                was_quiet, self._next_look = False, started + 0.05
        if found := self._ready.take():
            self.idle_at = None
            self._take_or_put_back(found)
            context.wake.set()
            return
        context.health.clear(self._reader.disk_part)
        self.idle_at = started if was_quiet else None
        self._ready.wait(0.05 if context.once else max(0, self._next_look - context.clock()))

    def _rescue(self) -> None:
        """Record the files that went, or were overwritten, before they could settle."""
        watcher, settle_seconds = self._watcher, self._context.settings.settle_seconds
        with suppress(ChangedError, FolderAwayError, NoRoomError):
            for path in watcher.captures.due(settle_seconds):
                if watcher.area.holds(path):
                    self._take_outlived(path)
            while lost := watcher.losses.next_lost():
                if watcher.captures.of(lost.path):
                    self._take_outlived(lost.path)
                else:
                    with watcher.touching():
                        watcher.folder.find()  # The file is not gone if it is the share that has.
                    self._admission.record_loss(lost)
                watcher.losses.settle(lost)

    def _take_outlived(self, path: str) -> None:
        """Take in each capture of a path but the last, and that one too if its file is gone."""
        captures = self._watcher.captures
        if not (taken := captures.of(path)):
            return
        for capture in taken[:-1]:
            self._record(capture.found, capture)
        newest, last = taken[-1], self._last_run(path)
        is_at_rest = (
            self._context.clock() - newest.taken_at >= self._context.settings.settle_seconds
        )
        if last and last.signature == newest.found.stamp.signature:
            captures.release(newest)  # It was opened and closed without a change.
        elif is_at_rest and self._stamp(path) is None:
            self._record(newest.found, newest)
            self._watcher.losses.accounted_for(path)

    def _stamp(self, path: str) -> Stamp | None:
        """None also if the file cannot be reached, since its capture is then all that there is."""
        with self._watcher.touching(), suppress(OSError):
            return stamp_of(self._root, path)
        return None

    def _look_again(self) -> bool:
        # A single pass looks at each waiting file once, whenever it is due.
        is_first = self._context.once and not self._has_looked
        until, limit = (_END_OF_TIME, -1) if is_first else (utc_now(), _LOOKS_AT_ONCE)
        area = self._watcher.area
        with self._context.database.read() as connection:
            due = paths_due(connection, until, limit, area.top, area.holes)
        for path in due:
            if (last := self._last_run(path)) and not self._look_at(path, last):
                with self._context.database.write() as connection:
                    look_again(connection, last.id, utc_now(_POSTPONE_SECONDS))
            self._context.wake.set()
        self._has_looked = True
        return len(due) == _LOOKS_AT_ONCE

    def _look_at(self, path: str, last: LastRun) -> bool:
        """False if it has to be put off."""
        if not self._watcher.is_reachable(path):
            return False
        with suppress(ChangedError, FolderAwayError, NoRoomError):
            with self._watcher.touching():
                try:
                    stamp = stamp_of(self._root, path)
                except OSError:
                    return False
                if stamp is None:
                    # The file is not gone if it is the share that has.
                    self._watcher.folder.find()
            if stamp is None:
                self._admission.record_absence(path, last)
                return True
            # A file that has changed must settle first.
            if stamp.signature == last.signature:
                self._take(Found(path, stamp, utc_now(), is_bulk=False))
                return True
            self._watcher.hint(path)
        return False

    def _take_or_put_back(self, found: Found) -> None:
        try:
            self._take(found)
        except ChangedError:
            if self._context.once:
                self._note_still_changing(found)
            else:
                self._watcher.look_again(found.path)
        except FolderAwayError as error:
            self._context.health.report(f"reading {self._watcher.part}", error)
            self._watcher.look_again(found.path)
        except NoRoomError:
            self._ready.add([found])
            # The next in line may be small enough.
            self._context.stopping.wait(0.5)
        except Exception:
            self._watcher.look_again(found.path)
            raise

    def _take(self, found: Found) -> None:
        if self._context.once and self._is_young_temporary(found):
            return
        captures, current = self._watcher.captures, None
        if captures.of(found.path):
            captures.secure(found.path)
            taken = captures.of(found.path)
            if self._stamp(found.path) != found.stamp:
                raise ChangedError
            for capture in taken:
                if capture.found.stamp != found.stamp:
                    self._record(capture.found, capture)
                elif capture.has_hole:
                    captures.release(capture)  # The file itself is given time to be finished.
                else:
                    current = capture
        same = self._record(found, current)
        if self._mover and same and same.status is Status.DONE:
            self._mover.move(found, same, self._watcher)

    def _record(self, found: Found, capture: Capture | None) -> LastRun | None:
        """Read and record one file. Returns the path's last run if it has the very same bytes."""
        last = self._last_run(found.path)
        with ExitStack() as cleanup:
            reading = self._reader.read(found, last, capture, cleanup)
            self._context.health.clear(f"reading {self._watcher.part}")
            is_waiting = last is not None and last.status in (Status.WAITING, Status.QUEUED)
            same = self._admission.record(
                reading, last.source_sha256 if last and is_waiting else None
            )
        if capture:
            self._watcher.captures.release(capture)
        self._watcher.losses.recorded(found)
        self._context.wake.set()
        return same if reading.sha256 else None

    def _note_still_changing(self, found: Found) -> None:
        """A single pass does not wait for a copy: it records the file as waiting."""
        with self._watcher.touching():
            is_there = stamp_of(self._root, found.path) is not None
        last = self._last_run(found.path)
        if is_there and (last is None or last.status is not Status.WAITING):
            self._admission.record(Reading(found, refusal=Refusal(Reason.INCOMPLETE)), None)

    def _is_young_temporary(self, found: Found) -> bool:
        age_seconds = time.time() - found.stamp.ctime_ns / 1e9
        is_young = age_seconds < self._context.settings.incomplete_seconds
        return is_young and is_temporary(found.path.rpartition("/")[2])

    def _last_run(self, path: str) -> LastRun | None:
        with self._context.database.read() as connection:
            return self._seen_files.last_run(connection, path)


class Intakes:
    """The watchers and admitters of all areas."""

    def __init__(self, context: Context, group_id: int | None) -> None:
        self._context = context
        with context.database.read() as connection:
            self._seen_files = SeenFiles(connection)
        folder = context.settings.processed
        self._mover = Mover(context, folder, group_id) if folder else None
        layout = context.database.layout
        layout.make_folder(layout.captures)
        root = context.settings.incoming
        self._captures = Captures(root, layout.captures, context.has_room, context.clock)
        # One that is unmounted stays in this set, so that its absence is reported.
        self._mount_points: set[str] = set()
        self._pairs: dict[str, tuple[Watcher, Admitter]] = {}

    @property
    def last_scan_at(self) -> str | None:
        return self._pairs[""][0].last_scan_at if self._pairs else None

    @property
    def idle_at(self) -> float | None:
        """A time at which every area had nothing to take in."""
        times = [admitter.idle_at for _, admitter in self._pairs.values()]
        return None if not times or None in times else min(filter(None, times))

    def survey(self) -> None:
        """Start on whatever has been mounted since the last call."""
        context, root = self._context, self._context.settings.incoming
        with context.health.touching("incoming", root):
            points = mounts_below(root)
        self._mount_points |= {p for p in points if not any(map(is_litter_folder, p.split("/")))}
        areas = divide(root, self._mount_points)
        self._pairs = {area.top: self._pairs.get(area.top) or self._start(area) for area in areas}
        for area in areas:
            self._pairs[area.top][0].next_area = area
        context.stopping.wait(context.settings.scan_seconds)

    def wake(self) -> None:
        """End each watcher's wait, so that it sees that the service is stopping."""
        for watcher, _ in self._pairs.values():
            watcher.hint("")

    def _start(self, area: Area) -> tuple[Watcher, Admitter]:
        ready = ReadyQueue()
        watcher = Watcher(self._context, area, self._seen_files, ready, self._captures)
        admitter = Admitter(self._context, self._seen_files, ready, watcher, self._mover)
        self._context.repeat(f"scanning {area.top}".rstrip(), watcher.step)
        self._context.repeat(f"intake {area.top}".rstrip(), admitter.step)
        return watcher, admitter
