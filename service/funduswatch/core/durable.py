"""Writing files so that they survive a power cut."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def opened(path: Path | str, flags: int, mode: int = 0o600, at: int | None = None) -> Iterator[int]:
    """A file descriptor for `path`, which is relative to the open folder `at` if that is given."""
    descriptor = os.open(path, flags, mode, dir_fd=at)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_synced(path: Path | str, data: bytes, mode: int = 0o600, at: int | None = None) -> None:
    """Create a file that must not exist yet, and return once its bytes are on the disk."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, at) as descriptor:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        os.fsync(descriptor)


def create_file(path: Path, chunks: Iterable[bytes], sync: bool = True) -> str:
    """Create a private file from `chunks`, and return its SHA-256."""
    digest = hashlib.sha256()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        if sync:
            file.flush()
            os.fsync(file)
    return digest.hexdigest()


def sync_folder(folder: Path | int) -> None:
    """Return once the list of names in a folder, or in an open one, is on the disk."""
    if isinstance(folder, Path):
        with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
            return sync_folder(descriptor)
    try:
        os.fsync(folder)
    except OSError as error:
        # Some network file systems cannot sync a folder: their server does so by itself.
        if error.errno != errno.EINVAL:
            raise
    return None


@contextmanager
def opened_below(
    root: Path, names: Iterable[str], make: Callable[[str, int], None] | None = None
) -> Iterator[int]:
    """Open a folder below `root` without following a link. `make` creates one that is missing."""
    flags = os.O_RDONLY | os.O_DIRECTORY
    descriptor = os.open(root, flags)
    try:
        for name in names:
            try:
                inner = os.open(name, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            except FileNotFoundError:
                if make is None:
                    raise
                make(name, descriptor)
                inner = os.open(name, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)
