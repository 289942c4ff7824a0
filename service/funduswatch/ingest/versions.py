"""Tells a file that has been written further from another file that has taken its name."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from funduswatch.ingest.share import opened_file

_CHUNK_BYTES = 1 << 20
_BLOCK_BYTES = 4096


def is_unfinished_copy(old: Path, new: Path) -> bool:
    """Whether the local file `old` is `new` itself, or `new` with parts not yet written."""
    with old.open("rb") as before, new.open("rb") as after:
        while chunk := before.read(_CHUNK_BYTES):
            if not _agrees(chunk, after.read(len(chunk))):
                return False
    return True


@dataclass(frozen=True, repr=False)
class Sample:
    """Three small blocks of a file in the incoming folder, by offset."""

    blocks: dict[int, bytes]

    @classmethod
    def take(cls, root: Path, path: str, size_bytes: int) -> Self:
        """Read the start, the middle and the end of a file of that size."""
        offsets = {0, size_bytes // 2, max(0, size_bytes - _BLOCK_BYTES)}
        with opened_file(root, path) as file:
            return cls({offset: os.pread(file, _BLOCK_BYTES, offset) for offset in offsets})

    def is_still_in(self, root: Path, path: str) -> bool:
        """Whether the file now at the path has all that the sample has."""
        with opened_file(root, path) as file:
            blocks = self.blocks.items()
            return all(_agrees(old, os.pread(file, len(old), offset)) for offset, old in blocks)


def _agrees(old: bytes, new: bytes) -> bool:
    """A zero may be space that was set aside. Every other byte must be the same."""
    if old == new or len(old) != len(new):
        return old == new
    before, after = np.frombuffer(old, np.uint8), np.frombuffer(new, np.uint8)
    return not before[before != after].any()
