"""Reading one file of the incoming folder. Paths are relative to it, with "/" between names."""

import errno
import os
import re
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from funduswatch.core.durable import opened, opened_below
from funduswatch.core.mounts import FolderAwayError

_CHUNK_BYTES = 1 << 20
_TAIL_BYTES = 1024
# In characters, each of up to four bytes. The kernel's limit is 4,096 bytes.
_SHORT_PATH = 1000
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
        """The stamp for a file's status. Anything but a regular file has the same one."""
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


def status_of(root: Path | str, path: str) -> os.stat_result:
    """`lstat`, also for a path that is longer than the kernel takes in one piece."""
    if len(whole := f"{root}/{path}") < _SHORT_PATH:
        return os.lstat(whole)
    *folders, name = path.split("/")
    with opened_below(Path(root), folders) as folder:
        return os.lstat(name or ".", dir_fd=folder)


def names_in(root: Path | str, path: str) -> list[str]:
    """`listdir`, for a path of any length."""
    if len(whole := f"{root}/{path}") < _SHORT_PATH:
        return os.listdir(whole)  # noqa: PTH208 (a Path for each is slow)
    with opened_below(Path(root), filter(None, path.split("/"))) as folder:
        return os.listdir(folder)  # noqa: PTH208 (pathlib takes no descriptor)


def stamp_of(root: Path, path: str) -> Stamp | None:
    """The stamp of the file at a path, or None if nothing or a folder is there."""
    try:
        status = status_of(root, path)
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise
    return None if stat.S_ISDIR(status.st_mode) else Stamp.of(status)


def read_chunks(root: Path, path: str, stamp: Stamp) -> Generator[bytes]:
    """The file's bytes, provided that it has this stamp from before the first to after the last."""
    with _reading(root, path, stamp) as file:
        left_bytes = stamp.size_bytes
        while left_bytes and (chunk := os.read(file, min(left_bytes, _CHUNK_BYTES))):
            left_bytes -= len(chunk)
            yield chunk
    if left_bytes:
        raise UnreadableError("it holds less than its size")


def ending_of(root: Path, path: str, stamp: Stamp) -> Literal["data", "zeros", "hole"]:
    """Whether a file ends in data, in zeros, or in a hole that was never written.

    A network share may show a hole as mere zeros.
    """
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
    with opened_file(root, path) as file:
        _expect(stamp, os.fstat(file))
        yield file
        _expect(stamp, os.fstat(file))


@contextmanager
def opened_file(root: Path, path: str) -> Iterator[int]:
    """A descriptor for a regular file. Links are not followed, and other kinds not opened."""
    *folders, name = path.split("/")
    try:
        with opened_below(root, folders) as folder:
            if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
                raise ChangedError
            # The flags cover a link or a pipe that has taken the name since the line above.
            with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, at=folder) as file:
                yield file
    except OSError as error:
        if error.errno in _GONE:
            raise ChangedError from None
        if error.errno in _UNREADABLE:
            raise UnreadableError(os.strerror(error.errno or 0)) from None
        raise FolderAwayError(f"{root} cannot be read: {error.strerror}.") from error


def remove_if_unchanged(root: Path, path: str, stamp: Stamp) -> None:
    """Delete a file. Raises ChangedError if it no longer has this stamp."""
    *folders, name = path.split("/")
    with opened_below(root, folders) as folder:
        _expect(stamp, os.lstat(name, dir_fd=folder))
        os.unlink(name, dir_fd=folder)


def _expect(stamp: Stamp, status: os.stat_result) -> None:
    if Stamp.of(status) != stamp:
        raise ChangedError


def name_on_disk(spelling: str) -> str:
    """The path whose bytes that are not UTF-8 the records spell as \\xNN."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda code: chr(0xDC00 + int(code[1], 16)), spelling)
