"""Scans one area of the incoming folder, at a fixed cost in CPU whatever its size.

`Tree` keeps the area in memory and reports the files that differ. A new name changes its folder's
times, so one `stat` tells whether a folder needs listing. Only a file that is overwritten in place
needs a `stat` of its own. `Scanner` decides where to look next.
"""

import heapq
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from funduswatch.ingest.litter import is_litter, is_litter_folder
from funduswatch.ingest.share import Stamp, names_in, status_of

# File systems round times by up to two seconds, so a second change can hide behind the first.
_ROUNDING_SECONDS = 2.0
# When a folder with up to this many files changes, each file is checked, not just new names.
_SMALL_FOLDER = 500
_STEP = 200

Change = tuple[str, Stamp | None]
# A slow server costs time rather than CPU, and settled files must not wait for it.
_SLICE_SECONDS = 0.1
# A round may wait for the server this many times as long as it may compute.
_WAITING_RATIO = 15
_RECENT_FOLDERS = 64
_RECENT_FILES = 128


@dataclass(frozen=True)
class Area:
    """Paths are relative to the incoming folder, `root`, which itself is ""."""

    root: Path
    top: str = ""
    # Mount points inside it. Each is an area of its own, and must not even be asked for its times.
    holes: frozenset[str] = frozenset()

    @property
    def folder(self) -> Path:
        return self.root / self.top

    def holds(self, path: str) -> bool:
        """Whether a path lies in this area, and not on a file system mounted inside it."""
        return _is_within(path, self.top) and not any(_is_within(path, h) for h in self.holes)


def divide(root: Path, mount_points: set[str]) -> list[Area]:
    """The areas of an incoming folder, given the mount points below it."""
    return [
        Area(root, top, frozenset(p for p in mount_points if p != top and _is_within(p, top)))
        for top in sorted({"", *mount_points})
    ]


def _is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


@dataclass(slots=True)
class _Folder:
    times: int | None = None
    # The hash of each file's stamp, which takes a third of the stamp's memory.
    files: dict[str, int] = field(default_factory=dict)


class Tree:
    """Paths are relative to the root, which is "". A change to None means that the file is gone."""

    def __init__(self, area: Area, clock: Callable[[], float]) -> None:
        self.top = area.top
        self._area = area
        self._root = str(area.root)
        self._clock = clock
        self._folders = {area.top: _Folder()}
        self._unlisted = [area.top]
        # Folders whose times may hide a change: their ctime, and when a listing settles the doubt.
        self._unconfirmed: dict[str, tuple[int, float]] = {}
        self._changes: list[Change] = []
        self.changed_folders: list[str] = []
        # Folders that cannot be listed.
        self.unreadable: set[str] = set()
        # Called now and then, so that a long listing is not taken for a hung one.
        self.show_progress: Callable[[], None] = lambda: None

    @property
    def has_unlisted(self) -> bool:
        return bool(self._unlisted)

    def take_changes(self) -> list[Change]:
        """Each path that has changed since the last call, with its stamp."""
        changes, self._changes = self._changes, []
        return changes

    def list_next(self) -> None:
        """List one of the folders that have been seen but not yet opened."""
        self.check_folder(self._unlisted.pop())

    def is_unreadable(self, path: str) -> bool:
        """Whether a path lies below a folder that cannot be listed."""
        return any(path.startswith(f"{folder}/") or not folder for folder in list(self.unreadable))

    def check(self, path: str, afresh: bool = False) -> None:
        """Look at one name. `afresh` reports a file even if it has not changed."""
        if path == self.top or not self._area.holds(path):
            return
        parent, _, name = path.rpartition("/")
        if folder := self._folders.get(parent):
            if afresh and name in folder.files:
                folder.files[name] = 0
            self._check_entry(parent, folder, name)
        elif not any(map(is_litter_folder, parent.split("/"))):
            self.check(parent)

    def check_folder(self, path: str, relist: bool | None = None) -> None:
        """List a folder if its times have changed, or with `relist` in any case.

        By default it is also listed again as long as its times may hide a change.
        """
        if (folder := self._folders.get(path)) is None:
            return
        try:
            status = status_of(self._root, path)
            if not stat.S_ISDIR(status.st_mode):
                raise NotADirectoryError
            times, now = hash((status.st_mtime_ns, status.st_ctime_ns)), self._clock()
            if times != folder.times:
                if folder.times is not None:
                    self.changed_folders.append(path)
                self._unconfirmed[path] = status.st_ctime_ns, now + _ROUNDING_SECONDS
            elif not (path in self._unconfirmed if relist is None else relist):
                return
            elif path in self._unconfirmed and now >= self._unconfirmed[path][1]:
                del self._unconfirmed[path]
            self.unreadable.discard(path)
            folder.times = times
            self._list(path, folder)
        except (FileNotFoundError, NotADirectoryError):
            self._drop(path)
        except OSError:
            folder.times = None
            self._unconfirmed.pop(path, None)
            self.unreadable.add(path)

    def each_folder(self) -> Iterator[None]:
        """Check the times of every folder. Yields after each small step."""
        for number, path in enumerate(list(self._folders)):
            self.check_folder(path, relist=False)
            if number % _STEP == 0:
                yield

    def each_unconfirmed(self) -> Iterator[None]:
        """List the newest folders whose times may hide a change. Yields after each.

        After a start that is true of all, and listing one costs ten times as much as its `stat`.
        """
        for path in heapq.nlargest(_STEP, self._unconfirmed, key=self._unconfirmed.__getitem__):
            self.check_folder(path)
            yield

    def each_file(self) -> Iterator[None]:
        """Check every file, whatever its folder's times say. Yields after each small step."""
        for path in list(self._folders):
            self.check_folder(path, relist=True)
            yield
            if (folder := self._folders.get(path)) and len(folder.files) > _SMALL_FOLDER:
                for number, name in enumerate(list(folder.files)):
                    self._check_entry(path, folder, name)
                    if number % _STEP == 0:
                        yield

    def _list(self, path: str, folder: _Folder) -> None:
        names = set(names_in(self._root, path))
        known = folder.files.keys()
        suspects: Iterable[str] = names | known if len(known) <= _SMALL_FOLDER else names ^ known
        prefix = f"{path}/" if path else ""
        for number, name in enumerate(sorted(suspects)):
            if number % _STEP == 0:
                self.show_progress()
            if name in known or prefix + name not in self._folders:
                self._check_entry(path, folder, name)

    def _check_entry(self, parent: str, folder: _Folder, name: str) -> None:
        path = f"{parent}/{name}" if parent else name
        if path in self._area.holes:
            return
        try:
            status = status_of(self._root, path)
        except (FileNotFoundError, NotADirectoryError):
            status = None
        except OSError:
            folder.times = None
            self.unreadable.add(parent)
            return
        if status is not None and stat.S_ISDIR(status.st_mode):
            if path not in self._folders and not is_litter_folder(name):
                self._folders[path] = _Folder()
                self._unlisted.append(path)
            status = None
        if status is None:
            if folder.files.pop(name, None) is not None:
                self._changes.append((path, None))
            return
        stamp = Stamp.of(status)
        if folder.files.get(name) != hash(stamp) and not is_litter(name):
            folder.files[name] = hash(stamp)
            self._changes.append((path, stamp))

    def _drop(self, path: str) -> None:
        """Forget a folder. Those inside it follow when their own turn comes."""
        self._unconfirmed.pop(path, None)
        if path == self.top:
            self.unreadable.add(path)
            return
        self._changes += [(f"{path}/{name}", None) for name in self._folders.pop(path).files]
        self.unreadable.discard(path)


class Scanner:
    """Each scan looks where things last changed, then carries on with the rounds."""

    def __init__(self, tree: Tree, clock: Callable[[], float], cpu_share: float) -> None:
        """`cpu_share` is a part of one core. A small share gets every round whole in each scan."""
        self._tree = tree
        self._clock = clock
        self._rounds = [
            _Round(tree.each_folder, cpu_share, clock),
            _Round(tree.each_unconfirmed, cpu_share / 10, clock),
            _Round(tree.each_file, cpu_share / 5, clock),
        ]
        self._recent_folders: dict[str, None] = {}
        self._recent_files: dict[str, None] = {}
        self._newest: list[tuple[int, str]] = []

    @property
    def has_work(self) -> bool:
        """Whether `take_changes` should be called again without waiting for the next scan."""
        return self._tree.has_unlisted or any(each.has_credit for each in self._rounds)

    def scan(self, interval_seconds: float) -> None:
        """Look at what changed last, and give the rounds their share of `interval_seconds`."""
        for folder in dict.fromkeys([self._tree.top, *self._recent_folders]):
            self._tree.check_folder(folder)
        for path in self._recent_files:
            self._tree.check(path)
        for each in self._rounds:
            each.grant(interval_seconds)

    def take_changes(self) -> list[Change]:
        """Carry on with the rounds and new folders for a moment, and return what has changed."""
        for each in self._rounds:
            each.advance()
        until = self._clock() + _SLICE_SECONDS
        while self._tree.has_unlisted and self._clock() < until:
            self._tree.list_next()
        while self._tree.changed_folders:
            _remember(self._recent_folders, self._tree.changed_folders.pop(), _RECENT_FOLDERS)
        return self._tree.take_changes()

    def favour(self, path: str) -> None:
        """Look at this file and its folders in each scan, as a camera may write there next."""
        _remember(self._recent_files, path, _RECENT_FILES)
        while path := path.rpartition("/")[0]:
            _remember(self._recent_folders, path, _RECENT_FOLDERS)

    def favour_newest(self, files: Iterable[tuple[str, Stamp]]) -> None:
        """Favour the files with the newest times, to find the busy cameras after a restart."""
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
        self._cpu_seconds = self._wall_seconds = 0.0

    @property
    def has_credit(self) -> bool:
        return min(self._cpu_seconds, self._wall_seconds) > 0

    def grant(self, interval_seconds: float) -> None:
        """CPU time that a step has overdrawn is paid back first."""
        self._cpu_seconds = min(self._cpu_seconds, 0) + self._share * interval_seconds
        waiting_share = min(_WAITING_RATIO * self._share, 0.5)
        self._wall_seconds = max(_SLICE_SECONDS, waiting_share * interval_seconds)

    def advance(self) -> None:
        """Take steps for one slice of time, or until the credit or the round ends."""
        until = self._clock() + _SLICE_SECONDS
        while self.has_credit and (started := self._clock()) < until:
            started_cpu = time.thread_time()
            if next(self._steps, self) is self:
                self._steps, self._wall_seconds = self._start(), 0
            self._cpu_seconds -= time.thread_time() - started_cpu
            self._wall_seconds -= self._clock() - started


def _remember(recent: dict[str, None], path: str, limit: int) -> None:
    recent.pop(path, None)
    recent[path] = None
    if len(recent) > limit:
        del recent[next(iter(recent))]
