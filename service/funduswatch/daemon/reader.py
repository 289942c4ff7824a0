"""Reads one settled file: as little of it as will do, and into the state folder if it is new."""

import errno
import hashlib
import shutil
import time
from collections.abc import Generator
from contextlib import ExitStack, closing

from funduswatch.analysis.facts import Refusal
from funduswatch.daemon.admission import Reading, wants_copy
from funduswatch.daemon.context import Context
from funduswatch.daemon.watcher import Watcher
from funduswatch.errors import ImageRefusedError
from funduswatch.imaging.limits import check_file_size
from funduswatch.imaging.sniff import sniff
from funduswatch.intake.settling import Found
from funduswatch.intake.share import UnreadableError, ending_of, read_chunks
from funduswatch.reasons import Reason
from funduswatch.store import originals
from funduswatch.store.arrivals import LastRun

_BULKY_BYTES = 32 << 20
# How long a file must have been still if its end was never written. A finished file can have
# such a hole too, when it was copied sparsely or its file system compresses.
_HOLE_SECONDS = 120.0
# The same for an end of zeros on a network share, which hides holes. Many pictures end in black.
_REMOTE_ZEROS_SECONDS = 4.0


class NoRoomError(Exception):
    """The state's disk is too full to take the file in."""


class Reader:
    def __init__(self, context: Context, watcher: Watcher) -> None:
        self._context = context
        self._root = context.settings.incoming
        self._watcher = watcher
        self.disk_part = f"disk {watcher.area.top}".rstrip()

    def read(self, found: Found, last: LastRun | None, cleanup: ExitStack) -> Reading:
        """A copy lasts until `cleanup` closes. Raises ChangedError and FolderAwayError too."""
        if not found.stamp.is_regular:
            return Reading(found, refusal=Refusal(Reason.NOT_A_REGULAR_FILE))
        skip = self._context.rules.skip(found.path)
        try:
            check_file_size(found.stamp.size_bytes)
            skip = skip or self._skip_if_bulky_and_foreign(found)
            may_be_same = (
                last and last.size_bytes == found.stamp.size_bytes and not wants_copy(last)
            )
            if skip or may_be_same:
                digest = hashlib.sha256()
                for chunk in self._chunks(found):
                    digest.update(chunk)
                if skip or (last and last.sha256 == digest.hexdigest()):
                    return Reading(found, digest.hexdigest(), refusal=skip)
            if self._may_be_preallocated(found, last):
                return Reading(found, refusal=Refusal(Reason.INCOMPLETE))
            copy = self._copy(found, cleanup)
        except ImageRefusedError as error:
            return Reading(found, refusal=skip or Refusal.from_error(error))
        except UnreadableError as error:
            with self._watcher.touching():
                self._watcher.folder.find()
            return Reading(found, refusal=skip or Refusal(Reason.UNREADABLE, str(error)))
        return Reading(found, copy.sha256, copy)

    def _skip_if_bulky_and_foreign(self, found: Found) -> Refusal | None:
        """A video or an archive is not worth a copy and a worker's memory."""
        if found.stamp.size_bytes < _BULKY_BYTES:
            return None
        with closing(self._chunks(found)) as chunks:
            start = next(chunks)
        if sniff(start) or not any(start):
            return None
        refusal = self._context.rules.explain(found.path, Refusal(Reason.OTHER_FILE))
        return refusal if refusal.reason is Reason.OTHER_FILE else None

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
                self.disk_part,
                f"Intake is paused because the disk of {settings.state} is full. "
                "New files wait where they are until space is freed.",
            )
            raise NoRoomError from None
        self._context.troubles.clear(self.disk_part)
        return copy

    def _chunks(self, found: Found) -> Generator[bytes]:
        with self._watcher.touching() as show_progress:
            for chunk in read_chunks(self._root, found.path, found.stamp):
                show_progress()
                yield chunk

    def _may_be_preallocated(self, found: Found, last: LastRun | None) -> bool:
        """A copy that pauses in a picture's last, dark rows looks finished. Only time can tell."""
        # The second measure of age holds when the server's clock runs ahead.
        age_seconds = time.time() - found.stamp.ctime_ns / 1e9
        if last and last.signature == found.stamp.signature:
            age_seconds = max(age_seconds, last.age_seconds)
        if age_seconds >= min(_HOLE_SECONDS, self._context.settings.incomplete_seconds / 2):
            return False
        with self._watcher.touching():
            ending = ending_of(self._root, found.path, found.stamp)
        is_unclear = ending == "zeros" and self._watcher.is_remote
        return ending == "hole" or (is_unclear and age_seconds < _REMOTE_ZEROS_SECONDS)
