"""Notices files that were seen in the incoming folder, and went before they were recorded."""

import threading
from collections import OrderedDict
from collections.abc import Callable

from funduswatch.intake.settling import Found
from funduswatch.intake.versions import Sample

_RENAME_SECONDS = 60.0


class Losses:
    """The watcher says what it sees, and the admitter what it records. Threads may share it."""

    def __init__(self, grace_seconds: float, clock: Callable[[], float]) -> None:
        """A file that went is given `grace_seconds` to turn up under another name."""
        self._grace_seconds, self._clock = grace_seconds, clock
        self._lock = threading.Lock()
        self._unrecorded: dict[str, tuple[Found, Sample | None]] = {}
        self._gone: list[tuple[float, Found]] = []
        # The latest path with each size and modification time, which a rename keeps.
        self._appeared: OrderedDict[tuple[int, int], tuple[float, str]] = OrderedDict()

    @property
    def is_empty(self) -> bool:
        return not self._gone

    def sample_of(self, path: str) -> Sample | None:
        return self._unrecorded.get(path, (None, None))[1]

    def saw(self, found: Found, sample: Sample | None = None) -> None:
        now, key = self._clock(), found.stamp[:2]
        with self._lock:
            self._unrecorded[found.path] = found, sample
            self._appeared.pop(key, None)
            self._appeared[key] = now, found.path

    def went(self, path: str) -> None:
        """The file that was last seen at the path has been deleted, renamed or overwritten."""
        with self._lock:
            if seen := self._unrecorded.pop(path, None):
                self._gone.append((self._clock() + self._grace_seconds, seen[0]))

    def recorded(self, found: Found) -> None:
        with self._lock:
            if (seen := self._unrecorded.get(found.path)) and seen[0].stamp == found.stamp:
                del self._unrecorded[found.path]

    def accounted_for(self, path: str) -> None:
        """Whatever was at the path has been renamed, or recorded from a capture."""
        with self._lock:
            self._unrecorded.pop(path, None)
            self._gone = [each for each in self._gone if each[1].path != path]

    def next_lost(self) -> Found | None:
        """The oldest loss. It stays the oldest until it is given to `settle`."""
        now = self._clock()
        with self._lock:
            while self._gone and self._gone[0][0] <= now:
                found = self._gone[0][1]
                _, last_path = self._appeared.get(found.stamp[:2], (0, found.path))
                if last_path == found.path or not found.stamp.size_bytes:
                    return found
                del self._gone[0]
            oldest = now - _RENAME_SECONDS - self._grace_seconds
            while self._appeared and next(iter(self._appeared.values()))[0] < oldest:
                self._appeared.popitem(last=False)
        return None

    def settle(self, lost: Found) -> None:
        with self._lock:
            self._gone = [each for each in self._gone if each[1] is not lost]
