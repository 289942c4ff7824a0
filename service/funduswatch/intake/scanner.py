"""Decides where to look next, so that a share of any size costs a fixed part of one core."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator

from funduswatch.intake.share import Stamp
from funduswatch.intake.tree import Change, Tree

# A slow server costs time rather than CPU, and settled files must not wait for it.
_SLICE_SECONDS = 0.3
_RECENT_FOLDERS = 64
_RECENT_FILES = 128


class Scanner:
    """Each scan looks where things last changed, then carries on with the rounds."""

    def __init__(self, tree: Tree, clock: Callable[[], float], cpu_share: float) -> None:
        """`cpu_share` is a part of one core. A small share gets both rounds whole in each scan."""
        self._tree = tree
        self._clock = clock
        self._rounds = [
            _Round(tree.each_folder, cpu_share, clock),
            _Round(tree.each_file, cpu_share / 5, clock),
        ]
        self._recent_folders: dict[str, None] = {}
        self._recent_files: dict[str, None] = {}
        self._newest: list[tuple[int, str]] = []

    def scan(self, interval_seconds: float) -> None:
        for folder in dict.fromkeys([self._tree.top, *self._recent_folders]):
            self._tree.check_folder(folder)
        for path in self._recent_files:
            self._tree.check(path)
        for each in self._rounds:
            each.advance(interval_seconds)

    def take_changes(self) -> list[Change]:
        """List new folders for a moment, and return all that has changed since the last call."""
        until = self._clock() + _SLICE_SECONDS
        while self._tree.has_unlisted and self._clock() < until:
            self._tree.list_next()
        while self._tree.changed_folders:
            _remember(self._recent_folders, self._tree.changed_folders.pop(), _RECENT_FOLDERS)
        return self._tree.take_changes()

    def favour(self, path: str) -> None:
        """A camera that wrote here is likely to write beside this file, or over it, next."""
        _remember(self._recent_files, path, _RECENT_FILES)
        while path := path.rpartition("/")[0]:
            _remember(self._recent_folders, path, _RECENT_FOLDERS)

    def favour_newest(self, files: Iterable[tuple[str, Stamp]]) -> None:
        """After a restart, the files' own times tell where the cameras were last busy."""
        self._newest = heapq.nlargest(
            _RECENT_FILES, [*self._newest, *((stamp.mtime_ns, path) for path, stamp in files)]
        )
        for _, path in reversed(self._newest):
            self.favour(path)


class _Round:
    def __init__(
        self, steps: Callable[[], Iterator[None]], share: float, clock: Callable[[], float]
    ) -> None:
        self._start, self._steps = steps, steps()
        self._share = share
        self._clock = clock
        self._credit_seconds = 0.0

    def advance(self, interval_seconds: float) -> None:
        """A step that overdraws the credit is paid back before the next."""
        self._credit_seconds = min(self._credit_seconds, 0) + self._share * interval_seconds
        started = time.thread_time()
        until = self._clock() + max(_SLICE_SECONDS, min(5 * self._share, 0.5) * interval_seconds)
        while time.thread_time() - started < self._credit_seconds and self._clock() < until:
            if next(self._steps, self) is self:
                self._steps = self._start()
                break
        self._credit_seconds -= time.thread_time() - started


def _remember(recent: dict[str, None], path: str, limit: int) -> None:
    recent.pop(path, None)
    recent[path] = None
    if len(recent) > limit:
        del recent[next(iter(recent))]
