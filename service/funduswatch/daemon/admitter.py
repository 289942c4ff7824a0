"""The thread that reads settled files into the state folder, and reads waiting ones again."""

import errno
import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from funduswatch.analysis.facts import Refusal
from funduswatch.clock import utc_now
from funduswatch.daemon.admission import Admission, Reading, wants_copy
from funduswatch.daemon.context import Context
from funduswatch.daemon.mover import Mover
from funduswatch.daemon.watcher import Watcher
from funduswatch.errors import ImageRefusedError
from funduswatch.imaging.limits import check_file_size
from funduswatch.intake.litter import is_temporary
from funduswatch.intake.settling import Found, Line
from funduswatch.intake.share import ChangedError, UnreadableError, read_chunks, stamp_of
from funduswatch.mounts import FolderAwayError
from funduswatch.reasons import Reason
from funduswatch.store import arrivals, changes, originals
from funduswatch.store.arrivals import LastRun, Sightings
from funduswatch.store.schema import Status

_LOOK_SECONDS = 1.0
_LOOKS_AT_ONCE = 50
_POSTPONE_SECONDS = 5.0
_END_OF_TIME = "9999"


class _NoRoomError(Exception):
    """The state's disk is too full to take the file in."""


class Admitter:
    def __init__(
        self,
        context: Context,
        sightings: Sightings,
        line: Line,
        watcher: Watcher,
        mover: Mover | None,
    ) -> None:
        self._context = context
        self._root = context.settings.incoming
        self._sightings = sightings
        self._line = line
        self._watcher = watcher
        self._mover = mover
        self._admission = Admission(context, sightings)
        self._next_look = 0.0
        self._has_looked = False
        # When it last began a step that found nothing to do.
        self.idle_at: float | None = None

    def step(self) -> None:
        context = self._context
        started, was_quiet = context.clock(), self._watcher.is_idle
        if not self._watcher.is_reachable(""):
            time.sleep(0.1)
            return
        if started >= self._next_look or (context.once and not self._line):
            self._next_look = started + _LOOK_SECONDS
            if self._look_again():
                was_quiet, self._next_look = False, started + 0.05
        if found := self._line.take():
            self.idle_at = None
            self._take_or_put_back(found)
            context.wake.set()
            return
        context.troubles.clear("disk")
        self.idle_at = started if was_quiet else None
        self._line.wait(0.05 if context.once else max(0, self._next_look - context.clock()))

    def _look_again(self) -> bool:
        # A single pass looks at each waiting file once, whenever it is due.
        is_first = self._context.once and not self._has_looked
        until, limit = (_END_OF_TIME, -1) if is_first else (utc_now(), _LOOKS_AT_ONCE)
        with self._context.database.read() as connection:
            due = arrivals.paths_due(connection, until, limit)
        for path in due:
            if (last := self._last_run(path)) and not self._look_at(path, last):
                with self._context.database.write() as connection:
                    changes.look_again(connection, last.id, utc_now(_POSTPONE_SECONDS))
            self._context.wake.set()
        self._has_looked = True
        return len(due) == _LOOKS_AT_ONCE

    def _look_at(self, path: str, last: LastRun) -> bool:
        """False if it has to be put off."""
        if not self._watcher.is_reachable(path):
            return False
        with suppress(ChangedError, FolderAwayError, _NoRoomError):
            with self._context.troubles.touching("incoming", self._root):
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
            self._watcher.look_again(path)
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
            self._context.troubles.report("reading", error)
            self._watcher.look_again(found.path)
        except _NoRoomError:
            self._line.add([found])
            # The next in line may be small enough.
            self._context.stopping.wait(0.5)
        except Exception:
            self._watcher.look_again(found.path)
            raise

    def _take(self, found: Found) -> None:
        if self._context.once and self._is_young_temporary(found):
            return
        last = self._last_run(found.path)
        with ExitStack() as cleanup:
            reading = self._read(found, last, cleanup)
            self._context.troubles.clear("reading")
            is_waiting = last is not None and last.status in (Status.WAITING, Status.QUEUED)
            same = self._admission.record(reading, last.sha256 if last and is_waiting else None)
        if self._mover and same and same.status is Status.DONE and reading.sha256:
            self._mover.move(found, same)

    def _read(self, found: Found, last: LastRun | None, cleanup: ExitStack) -> Reading:
        if not found.stamp.is_regular:
            return Reading(found, refusal=Refusal(Reason.NOT_A_REGULAR_FILE))
        skip = self._context.rules.skip(found.path)
        try:
            check_file_size(found.stamp.size_bytes)
            may_be_same = (
                last and last.size_bytes == found.stamp.size_bytes and not wants_copy(last)
            )
            if skip or may_be_same:
                digest = hashlib.sha256()
                for chunk in self._chunks(found):
                    digest.update(chunk)
                if skip or (last and last.sha256 == digest.hexdigest()):
                    return Reading(found, digest.hexdigest(), refusal=skip)
            copy = self._copy(found, cleanup)
        except ImageRefusedError as error:
            return Reading(found, refusal=skip or Refusal.from_error(error))
        except UnreadableError as error:
            with self._context.troubles.touching("incoming", self._root):
                self._watcher.folder.find()
            return Reading(found, refusal=skip or Refusal(Reason.UNREADABLE, str(error)))
        return Reading(found, copy.sha256, copy)

    def _copy(self, found: Found, cleanup: ExitStack) -> originals.Copy:
        settings = self._context.settings
        disk = shutil.disk_usage(settings.state)
        # The reserve lets the database grow, and the queue drain, while intake is paused.
        reserve_bytes = min(settings.min_free_mb << 20, disk.total // 10)
        try:
            if disk.free - found.stamp.size_bytes < reserve_bytes:
                raise OSError(errno.ENOSPC, "")
            copy = cleanup.enter_context(
                originals.copied(self._context.database.layout, self._chunks(found))
            )
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._context.troubles.report(
                "disk",
                f"Intake is paused because the disk of {settings.state} is full. "
                "New files wait where they are until space is freed.",
            )
            raise _NoRoomError from None
        self._context.troubles.clear("disk")
        return copy

    def _chunks(self, found: Found) -> Iterator[bytes]:
        with self._context.troubles.touching("incoming", self._root) as show_progress:
            try:
                for chunk in read_chunks(self._root, found.path, found.stamp):
                    show_progress()
                    yield chunk
            except OSError as error:
                raise FolderAwayError(f"{self._root} cannot be read: {error.strerror}.") from error

    def _note_still_changing(self, found: Found) -> None:
        """A single pass does not wait for a copy: it records the file as waiting."""
        with self._context.troubles.touching("incoming", self._root):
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
            return self._sightings.last_run(connection, path)
