"""A picture of one area in memory, which reports the files that differ from it.

A new name changes its folder's times, so one `stat` tells whether a folder needs listing. Only a
file that is overwritten in place needs a `stat` of its own.
"""

import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from funduswatch.intake.area import Area
from funduswatch.intake.litter import is_litter, is_litter_folder
from funduswatch.intake.share import Stamp, names_in, status_of

# File systems round times by up to two seconds, so a second change can hide behind the first.
_ROUNDING_SECONDS = 2.0
# When a folder with up to this many files changes, each file is checked, not just new names.
_SMALL_FOLDER = 500
_STEP = 200

Change = tuple[str, Stamp | None]


@dataclass(slots=True)
class _Folder:
    times: int | None = None
    trusted_from: float | None = None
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
        self._changes: list[Change] = []
        self.changed_folders: list[str] = []
        # Folders that cannot be listed.
        self.troubled: set[str] = set()
        # Called now and then, so that a long listing is not taken for a hung one.
        self.show_progress: Callable[[], None] = lambda: None

    @property
    def has_unlisted(self) -> bool:
        return bool(self._unlisted)

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def list_next(self) -> None:
        """List one of the folders that have been seen but not yet opened."""
        self.check_folder(self._unlisted.pop())

    def is_troubled(self, path: str) -> bool:
        return any(path.startswith(f"{folder}/") or not folder for folder in list(self.troubled))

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

    def check_folder(self, path: str, relist: bool = False) -> None:
        """List a folder if its times have changed."""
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
                folder.trusted_from = now + _ROUNDING_SECONDS
            elif folder.trusted_from is None and not relist:
                return
            elif now >= (folder.trusted_from or 0):
                folder.trusted_from = None
            self.troubled.discard(path)
            folder.times = times
            self._list(path, folder)
        except (FileNotFoundError, NotADirectoryError):
            self._drop(path)
        except OSError:
            folder.times = None
            self.troubled.add(path)

    def each_folder(self) -> Iterator[None]:
        """One round of the folders' times, in small steps."""
        for number, path in enumerate(list(self._folders)):
            self.check_folder(path)
            if number % _STEP == 0:
                yield

    def each_file(self) -> Iterator[None]:
        """One round of everything, in small steps. It trusts no folder's times."""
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
            self.troubled.add(parent)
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
        if path == self.top:
            self.troubled.add(path)
            return
        self._changes += [(f"{path}/{name}", None) for name in self._folders.pop(path).files]
        self.troubled.discard(path)
