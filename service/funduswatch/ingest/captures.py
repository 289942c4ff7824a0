"""Copies of pictures, taken the moment that their writer closes them.

A camera may delete or overwrite its export before it has settled, or while the database is locked.
A capture needs no database, and outlives a crash. It is not proof that the file was finished, so
one that a later version merely continues is dropped.
"""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from funduswatch.core.clock import utc_now
from funduswatch.core.durable import create_file, sync_folder
from funduswatch.core.mounts import FolderAwayError
from funduswatch.imaging.limits import MAX_FILE_BYTES
from funduswatch.imaging.sniff import sniff
from funduswatch.ingest.settling import Found
from funduswatch.ingest.share import (
    ChangedError,
    Stamp,
    UnreadableError,
    ending_of,
    read_chunks,
    stamp_of,
)
from funduswatch.ingest.versions import is_unfinished_copy

# A folder that is moved in raises an event for each of its files, however old.
_FRESH_SECONDS = 60
# In a burst of more files than this, syncing each would make the next capture come too late.
_MOST_SYNCED = 32


@dataclass(repr=False)  # No repr, so that a stray log line cannot name the file.
class Capture:
    found: Found
    file: Path
    sha256: str
    has_hole: bool
    """Whether the file's end had been set aside and not written."""
    taken_at: float
    check_at: float = 0.0


class Captures:
    """Each is a file in `folder`, with a JSON file beside it. Threads may share one instance."""

    def __init__(
        self, root: Path, folder: Path, has_room: Callable[[int], bool], clock: Callable[[], float]
    ) -> None:
        """Takes up the captures that an earlier life of the service has left."""
        self._root, self._folder = root, folder
        self._has_room, self._clock = has_room, clock
        self._lock = threading.RLock()
        self._by_path: dict[str, list[Capture]] = {}
        self._number = 0
        for file in sorted(folder.glob("*[0-9]")):
            self._number = int(file.name)
            try:
                about = json.loads(file.with_suffix(".json").read_bytes())
                with file.open("rb") as content:
                    sha256 = hashlib.file_digest(content, "sha256").hexdigest()
                found = Found(about["path"], Stamp(*about["stamp"]), about["seen_at"], False)
                # After a power cut the bytes may be incomplete, and are then treated so.
                is_cut = about["has_hole"] or sha256 != about["sha256"]
                self._add(Capture(found, file, sha256, is_cut, float("-inf")))
            except (FileNotFoundError, ValueError):
                _delete(file)

    def __len__(self) -> int:
        return len(self._by_path)

    def of(self, path: str) -> list[Capture]:
        """A path's captures, oldest first."""
        return list(self._by_path.get(path, ()))

    def due(self, settle_seconds: float) -> Iterator[str]:
        """The paths with a capture older than `settle_seconds`, each at growing intervals."""
        now = self._clock()
        for path, (first, *_) in list(self._by_path.items()):
            if now >= max(first.taken_at + settle_seconds, first.check_at):
                first.check_at = now + min(now - first.taken_at, 30) / 2
                yield path

    def secure(self, path: str) -> None:
        """Copy the file as it is now, if it is a picture that was just written and is at rest."""
        with self._lock, suppress(OSError, ChangedError, UnreadableError, FolderAwayError):
            stamp, earlier = stamp_of(self._root, path), self.of(path)
            if stamp is None or (earlier and earlier[-1].found.stamp == stamp):
                return
            is_wanted = earlier or time.time() - stamp.ctime_ns / 1e9 < _FRESH_SECONDS
            is_fit = 0 < stamp.size_bytes <= MAX_FILE_BYTES and self._has_room(stamp.size_bytes)
            if is_wanted and is_fit and (capture := self._copy(path, stamp)):
                self._add(capture)
                if earlier and is_unfinished_copy(earlier[-1].file, capture.file):
                    self.release(earlier[-1])

    def follow_rename(self, old_path: str, new_path: str) -> None:
        """Drop a capture whose file has been captured again under its new name."""
        with self._lock, suppress(OSError):
            old, new = self.of(old_path), self.of(new_path)
            if old and new and is_unfinished_copy(old[-1].file, new[-1].file):
                self.release(old[-1])

    def release(self, capture: Capture) -> None:
        """Delete a capture, once the database has it or it is not needed."""
        path = capture.found.path
        with self._lock:
            if others := [each for each in self.of(path) if each is not capture]:
                self._by_path[path] = others
            else:
                self._by_path.pop(path, None)
            _delete(capture.file)

    def _add(self, capture: Capture) -> None:
        self._by_path[capture.found.path] = [*self.of(capture.found.path), capture]

    def _copy(self, path: str, stamp: Stamp) -> Capture | None:
        self._number += 1
        file, seen_at = self._folder / f"{self._number:012d}", utc_now()
        sync = len(self._by_path) < _MOST_SYNCED
        has_hole = ending_of(self._root, path, stamp) == "hole"
        with closing(read_chunks(self._root, path, stamp)) as chunks:
            if not sniff(start := next(chunks)):
                return None
            try:
                sha256 = create_file(file, chain([start], chunks), sync)
                about = {"path": path, "stamp": stamp, "seen_at": seen_at}
                about |= {"sha256": sha256, "has_hole": has_hole}  # type: ignore[dict-item]
                create_file(file.with_suffix(".json"), [json.dumps(about).encode()], sync)
            except BaseException:
                _delete(file)
                raise
        if sync:
            sync_folder(self._folder)
        return Capture(Found(path, stamp, seen_at, False), file, sha256, has_hole, self._clock())


def _delete(file: Path) -> None:
    file.with_suffix(".json").unlink(missing_ok=True)
    file.unlink(missing_ok=True)
