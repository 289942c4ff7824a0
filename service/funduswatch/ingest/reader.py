"""Reads one settled file: as little of it as will do, and into the state folder if it is new."""

import errno
import hashlib
import io
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace

from funduswatch.context import Context
from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.imaging.limits import check_file_size
from funduswatch.imaging.sniff import sniff
from funduswatch.ingest.admission import Reading, wants_copy
from funduswatch.ingest.captures import Capture
from funduswatch.ingest.litter import is_result_file
from funduswatch.ingest.settling import Found
from funduswatch.ingest.share import ChangedError, UnreadableError, ending_of, read_chunks, stamp_of
from funduswatch.ingest.watcher import Watcher
from funduswatch.pipeline.metadata import Refusal
from funduswatch.store import originals
from funduswatch.store.schema import Status
from funduswatch.store.seen_files import LastRun

# How long a file must have been still if its end was never written. A finished file can have
# such a hole too, when it was copied sparsely or its file system compresses.
_HOLE_SECONDS = 120.0
# The same for an end of zeros on a network share, which hides holes. Many pictures end in black.
_REMOTE_ZEROS_SECONDS = 4.0


class NoRoomError(Exception):
    """The state's disk is too full to take the file in."""


class Reader:
    """Reads the files of one area."""

    def __init__(self, context: Context, watcher: Watcher) -> None:
        self._context = context
        self._root = context.settings.incoming
        self._watcher = watcher
        self.disk_part = f"disk {watcher.area.top}".rstrip()

    def read(
        self, found: Found, last: LastRun | None, capture: Capture | None, cleanup: ExitStack
    ) -> Reading:
        """Read from `capture` if there is one, and else from the incoming folder.

        The reading's copy is deleted when `cleanup` closes. Raises ChangedError if the file is not
        as it was found, and FolderAwayError or NoRoomError if it has to wait.
        """
        if not found.stamp.is_regular:
            return Reading(found, refusal=Refusal(Reason.NOT_A_REGULAR_FILE))
        reading = Reading(found, refusal=self._skip_by_name(found.path))
        try:
            with closing(self._chunks(found, capture)) as chunks:
                start = next(chunks, b"")
            reading = replace(reading, dicom=_header_in(start))
            check_file_size(found.stamp.size_bytes)
            skip = reading.refusal or self._skip_by_content(found.path, start)
            return self._read_whole(replace(reading, refusal=skip), last, capture, cleanup)
        except ImageRefusedError as error:
            return replace(reading, refusal=reading.refusal or Refusal.from_error(error))
        except UnreadableError as error:
            with self._watcher.touching():
                self._watcher.folder.find()
            unreadable = Refusal(Reason.UNREADABLE, str(error))
            return replace(reading, refusal=reading.refusal or unreadable)

    def _read_whole(
        self, reading: Reading, last: LastRun | None, capture: Capture | None, cleanup: ExitStack
    ) -> Reading:
        found, size_bytes = reading.found, reading.found.stamp.size_bytes
        is_after_skip = last and last.status is Status.SKIPPED and last.source_sha256
        if last and is_after_skip and (last.source_bytes or 0) < size_bytes:
            start_sha256 = self._hash(found, capture, last.source_bytes or 0)
            reading = replace(reading, extends_skipped=start_sha256 == last.source_sha256)
        if reading.refusal or (last and last.source_bytes == size_bytes and not wants_copy(last)):
            sha256 = capture.sha256 if capture else self._hash(found, None, size_bytes)
            if reading.refusal or (last and last.source_sha256 == sha256):
                return replace(reading, sha256=sha256)
        if capture.has_hole if capture else self._may_be_preallocated(found, last):
            return replace(reading, refusal=Refusal(Reason.INCOMPLETE))
        copy = self._copy(found, capture, cleanup)
        return replace(reading, sha256=copy.sha256, copy=copy)

    def _skip_by_name(self, path: str) -> Refusal | None:
        with self._watcher.touching():
            is_ours = is_result_file(self._root, path)
        return Refusal(Reason.OWN_OUTPUT) if is_ours else self._context.rules.skip(path)

    def _skip_by_content(self, path: str, start: bytes) -> Refusal | None:
        """A log, a video or an archive is not worth a copy and a worker's memory."""
        if sniff(start) or not start.strip(b"\0"):
            return None
        refusal = self._context.rules.explain(path, Refusal(Reason.OTHER_FILE))
        return refusal if refusal.reason is Reason.OTHER_FILE else None

    def _hash(self, found: Found, capture: Capture | None, size_bytes: int) -> str:
        """The SHA-256 of the file's first `size_bytes`."""
        digest = hashlib.sha256()
        for chunk in self._chunks(found, capture):
            digest.update(chunk[:size_bytes])
            size_bytes = max(0, size_bytes - len(chunk))
        return digest.hexdigest()

    def _copy(
        self, found: Found, capture: Capture | None, cleanup: ExitStack
    ) -> originals.ScratchCopy:
        layout = self._context.database.layout
        try:
            if capture:
                copying = originals.linked(layout, capture.file, capture.sha256)
            elif self._context.has_room(found.stamp.size_bytes):
                copying = originals.copied(layout, self._chunks(found, None))
            else:
                raise OSError(errno.ENOSPC, "")
            copy = cleanup.enter_context(copying)
        except OSError as error:
            if capture and error.errno == errno.ENOENT:
                raise ChangedError from None  # A later version has just taken its place.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._context.health.report(
                self.disk_part,
                f"Intake is paused because the disk of {layout.state} is full. "
                "New files wait where they are until space is freed.",
            )
            raise NoRoomError from None
        self._context.health.clear(self.disk_part)
        return copy

    def _chunks(self, found: Found, capture: Capture | None) -> Generator[bytes]:
        if capture:
            folder, name = capture.file.parent, capture.file.name
            if (stamp := stamp_of(folder, name)) is None:
                raise ChangedError
            yield from read_chunks(folder, name, stamp)
            return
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


def _header_in(start: bytes) -> DicomMetadata | None:
    """Read here, so that a file has its patient even if no worker ever gets through it."""
    if sniff(start) != "DICOM":
        return None
    from funduswatch.imaging.dicom.source import read_metadata  # pydicom is slow to load.

    return read_metadata(io.BytesIO(start))
