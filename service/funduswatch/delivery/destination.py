"""A folder that things are published to: first staged and synced inside it, then renamed."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from funduswatch.core.durable import opened, opened_below, sync_folder, write_synced
from funduswatch.core.errors import TransientError
from funduswatch.core.mounts import MARKER, FolderAwayError

# Errors that one name or subfolder can cause while the rest of the destination is well.
_OF_ONE_PATH = frozenset(
    {errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.EILSEQ}
    | {errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTEMPTY, errno.EXDEV, errno.EMLINK}
)
# NFSv4 answers EINVAL for an id that it cannot map.
_NO_OWNERS = frozenset({errno.EPERM, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS})

# The key under which `republish` stages its one folder at a time.
REPUBLISHED = "republished"
_REPLACEMENT = "replacement"

Content = bytes | Mapping[str, bytes]


class PathRefusedError(TransientError):
    """The destination works, but not for this name. The text does not hold the name."""


class Destination:
    """Paths are relative to `root`. A key names one staged thing: a file, or a folder of files.

    Everything is written by way of the staging folder, and only `prepare` creates that. So nothing
    lands beneath a mount point whose share has gone. Links inside `root` are never followed.
    """

    def __init__(
        self,
        root: Path,
        tag: str,
        group_id: int | None = None,
        private: bool = False,
        staging: str = MARKER,
        owner_id: int | None = None,
    ):
        """`owner_id` is for root, who must leave what it writes to the service's user."""
        self.root = root
        # Sets this service's staged things apart, should two services share a destination.
        self._prefix = f"{tag}-"
        self._owners = tuple(-1 if each is None else each for each in (owner_id, group_id))
        self._staging_name = staging
        self._folder_mode, self._file_mode = (0o700, 0o600) if private else (0o750, 0o640)
        self._unmet_bytes = 0

    def prepare(self) -> None:
        """Prove that it can be written to. Call it only when `root` is known to be the real one."""
        try:
            (self.root / MARKER).mkdir(0o700, exist_ok=True)
            self._check_writable()
            self._write("probe", bytes(self._unmet_bytes + 1))
            self._discard("probe")
        except OSError as error:
            raise self._away(error) from error
        self._unmet_bytes = 0

    def check(self) -> None:
        """Raise FolderAwayError if it is plainly away or read-only. Nothing is written."""
        try:
            self._check_writable()
        except OSError as error:
            raise self._away(error) from error

    def free_path(self, paths: Iterator[str]) -> str:
        """The first of the paths at which nothing exists."""
        return next(path for path in paths if not self.has(path))

    def has(self, path: str) -> bool:
        """Whether anything exists at the path."""
        *folders, name = path.split("/")
        with self._explained(), self._staging(), suppress(FileNotFoundError):
            with opened_below(self.root, folders) as folder:
                os.lstat(name, dir_fd=folder)
            return True
        return False

    def names_in(self, path: str) -> list[str]:
        """What a published folder holds: nothing if it is missing. A link is refused."""
        with (
            self._explained(),
            self._staging(),
            suppress(FileNotFoundError),
            opened_below(self.root, path.split("/")) as folder,
        ):
            return os.listdir(folder)  # noqa: PTH208 (pathlib takes no descriptor)
        return []

    def read(self, path: str, size_bytes: int) -> bytes | None:
        """A published file, or None unless it is still a readable file of that size."""
        *folders, name = path.split("/")
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), opened_below(self.root, folders) as folder:
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISREG(status.st_mode) and status.st_size == size_bytes:
                with os.fdopen(os.open(name, flags, dir_fd=folder), "rb") as file:
                    return file.read(size_bytes)
        return None

    def stage(self, key: str, content: Content, mtime_ns: int | None = None) -> None:
        """Write and sync a file, or a folder of files by name, under `key`."""
        try:
            self._write(key, content, mtime_ns)
        except OSError as error:
            files = [content] if isinstance(content, bytes) else content.values()
            self._unmet_bytes = sum(map(len, files))
            raise self._away(error) from error

    def staged_keys(self) -> list[str]:
        """The keys of all that is staged."""
        with self._explained(), self._staging() as staging:
            names = os.listdir(staging)  # noqa: PTH208 (pathlib takes no descriptor)
        return [name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)]

    def publish(self, key: str, path: str) -> None:
        """Give a staged thing its path, unless something has that path already."""
        with self._explained(), self._staging() as staging:
            self._rename(self._prefix + key, staging, path)

    def move(self, path: str, new_path: str) -> None:
        """Give something that was published another path, unless that is taken."""
        *folders, name = path.split("/")
        with self._explained(), self._staging(), opened_below(self.root, folders) as folder:
            self._rename(name, folder, new_path)
            sync_folder(folder)

    def replace(self, path: str, data: bytes) -> None:
        """Put a file in the place of a published one, in one step."""
        try:
            self.stage(_REPLACEMENT, data)
            with self._explained(), self._staging() as staging:
                self._rename(self._prefix + _REPLACEMENT, staging, path, may_replace=True)
        finally:
            self.discard(_REPLACEMENT)

    def put(self, path: str, content: Content) -> None:
        """Stage and publish in one go, where nothing has to be recorded between the two."""
        try:
            self.stage("result", content)
            self.publish("result", path)
        finally:
            self.discard("result")

    def discard(self, key: str) -> None:
        """Remove what is staged under `key`, if anything is."""
        with self._explained():
            self._discard(key)

    def withdraw(self, path: str) -> None:
        """Remove something that was published, if it is still there."""
        *folders, name = path.split("/")
        with (
            self._explained(),
            self._staging(),
            suppress(FileNotFoundError),
            opened_below(self.root, folders) as folder,
        ):
            _remove(name, folder)

    def remove_empty_folders(self, path: str) -> None:
        """Remove each folder above `path` that is empty, since it may be named after a patient."""
        folders = path.split("/")[:-1]
        while True:
            with suppress(FileNotFoundError), opened_below(self.root, folders) as folder:
                if not folders or os.listdir(folder):  # noqa: PTH208 (as above)
                    sync_folder(folder)
                    return
            if not folders:
                return
            name = folders.pop()
            # The service may just have put a new result there.
            with suppress(OSError), opened_below(self.root, folders) as parent:
                os.rmdir(name, dir_fd=parent)

    def _rename(self, old_name: str, old_folder: int, path: str, may_replace: bool = False) -> None:
        *folders, name = path.split("/")
        with opened_below(self.root, folders, self._make_folder) as folder:
            with suppress(FileNotFoundError):
                if os.lstat(name, dir_fd=folder) and not may_replace:
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            os.rename(old_name, name, src_dir_fd=old_folder, dst_dir_fd=folder)
            sync_folder(folder)

    def _write(self, key: str, content: Content, mtime_ns: int | None = None) -> None:
        name = self._prefix + key
        with self._staging() as staging:
            _remove(name, staging)
            try:
                if isinstance(content, bytes):
                    self._write_file(name, content, staging)
                else:
                    self._write_folder(name, content, staging)
                if mtime_ns is not None:
                    os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=staging)
            except OSError:
                _remove(name, staging)
                raise

    def _write_folder(self, name: str, files: Mapping[str, bytes], parent: int) -> None:
        os.mkdir(name, self._folder_mode, dir_fd=parent)
        self._share(name, parent)
        with opened(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, at=parent) as folder:
            for file_name, data in files.items():
                self._write_file(file_name, data, folder)
            sync_folder(folder)

    def _write_file(self, name: str, data: bytes, folder: int) -> None:
        write_synced(name, data, self._file_mode, folder)
        self._share(name, folder)

    def _make_folder(self, name: str, parent: int) -> None:
        with suppress(FileExistsError):
            os.mkdir(name, self._folder_mode, dir_fd=parent)
            self._share(name, parent)
        sync_folder(parent)

    def _share(self, name: str, folder: int) -> None:
        if self._owners != (-1, -1):
            try:
                os.chown(
                    name, self._owners[0], self._owners[1], dir_fd=folder, follow_symlinks=False
                )
            except OSError as error:
                # On a share that cannot do this, its mount options decide who may read.
                if error.errno not in _NO_OWNERS:
                    raise

    def _discard(self, key: str) -> None:
        with self._staging() as staging:
            _remove(self._prefix + key, staging)

    def _staging(self) -> AbstractContextManager[int]:
        return opened_below(self.root, [self._staging_name])

    def _check_writable(self) -> None:
        with self._staging() as staging:
            if os.statvfs(staging).f_flag & os.ST_RDONLY:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        if not os.access(self.root, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _OF_ONE_PATH:
                raise self._away(error) from error
            self.check()
            raise PathRefusedError(error.strerror) from error

    def _away(self, error: OSError) -> FolderAwayError:
        return FolderAwayError(f"{self.root} cannot be written to: {error.strerror}.")


def _remove(name: str, folder: int) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            shutil.rmtree(name, dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)
