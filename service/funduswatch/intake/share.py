"""Reading one file of the incoming folder. Paths are relative to it, with "/" between names."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from funduswatch.durable import opened, opened_below
from funduswatch.mounts import FolderAwayError

_CHUNK_BYTES = 1 << 20
_TAIL_BYTES = 1024
_GONE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP}
# These can be the fault of one file. Any other error means that the share itself is in trouble.
_UNREADABLE = {errno.EACCES, errno.EPERM, errno.EBUSY, errno.ETXTBSY, errno.EAGAIN, errno.EIO}


class Stamp(NamedTuple):
    """What changes when a file does. A copy can keep the size and mtime, but not the ctime."""

    size_bytes: int
    mtime_ns: int
    ctime_ns: int
    is_regular: bool

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        if not stat.S_ISREG(status.st_mode):
            return cls(0, 0, 0, False)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, True)

    @property
    def signature(self) -> str:
        return f"{self.size_bytes} {self.mtime_ns} {self.ctime_ns}"


class ChangedError(Exception):
    """The file is gone, or is not as it was when it settled."""


class UnreadableError(Exception):
    """The file is locked or forbidden. The text is the system's own, without the name."""


def stamp_of(root: Path, path: str) -> Stamp | None:
    """None if nothing, or a folder, has that name."""
    try:
        status = os.lstat(f"{root}/{path}")
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise
    return None if stat.S_ISDIR(status.st_mode) else Stamp.of(status)


def read_chunks(root: Path, path: str, stamp: Stamp) -> Iterator[bytes]:
    """The file's bytes, provided that it has this stamp from before the first to after the last."""
    with _reading(root, path, stamp) as file:
        left_bytes = stamp.size_bytes
        while left_bytes and (chunk := os.read(file, min(left_bytes, _CHUNK_BYTES))):
            left_bytes -= len(chunk)
            yield chunk
    if left_bytes:
        raise UnreadableError("it holds less than its size")


def ending_of(root: Path, path: str, stamp: Stamp) -> Literal["data", "zeros", "hole"]:
    """A hole is space that was set aside and never written. A share may show it as mere zeros."""
    start = stamp.size_bytes - _TAIL_BYTES
    if start < 0:
        return "data"
    with _reading(root, path, stamp) as file:
        if os.pread(file, _TAIL_BYTES, start) != bytes(_TAIL_BYTES):
            return "data"
        try:
            os.lseek(file, stamp.size_bytes - 1, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return "hole"
        return "zeros"


@contextmanager
def _reading(root: Path, path: str, stamp: Stamp) -> Iterator[int]:
    *folders, name = path.split("/")
    try:
        with opened_below(root, folders) as folder:
            _expect(stamp, os.lstat(name, dir_fd=folder))
            # The flags cover a link or a pipe that has taken the name since the line above.
            with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, at=folder) as file:
                _expect(stamp, os.fstat(file))
                yield file
                _expect(stamp, os.fstat(file))
    except OSError as error:
        if error.errno in _GONE:
            raise ChangedError from None
        if error.errno in _UNREADABLE:
            raise UnreadableError(os.strerror(error.errno or 0)) from None
        raise FolderAwayError(f"{root} cannot be read: {error.strerror}.") from error


def remove_if_unchanged(root: Path, path: str, stamp: Stamp) -> None:
    *folders, name = path.split("/")
    with opened_below(root, folders) as folder:
        _expect(stamp, os.lstat(name, dir_fd=folder))
        os.unlink(name, dir_fd=folder)


def _expect(stamp: Stamp, status: os.stat_result) -> None:
    if Stamp.of(status) != stamp:
        raise ChangedError
