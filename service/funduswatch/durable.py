"""Writing files so that they survive a power cut."""

import os
from collections.abc import Iterator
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


def sync_folder(folder: Path) -> None:
    """Return once the folder's list of names is on the disk."""
    with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
        os.fsync(descriptor)
