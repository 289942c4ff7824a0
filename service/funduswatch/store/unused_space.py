"""Zeroes the unused bytes in some tables' pages, where SQLite leaves stale copies of rows.

`secure_delete` zeroes a deleted row and a freed page. But when SQLite shares rows out among
neighbouring pages, a row that moves can leave a copy in the unused middle of its old page, where
no SQL reaches it short of rewriting the table. So this module reads those pages from the file
(https://sqlite.org/fileformat2.html) and writes zeros over such bytes. It changes no byte that
SQLite gives a meaning to, so a crash at any point leaves the database as it was.
"""

import os
import sqlite3
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from funduswatch.core.errors import RefusedError

# A page's kind, its first free block, its number of cells, and where its cells begin.
_PAGE_HEADER = struct.Struct(">BHHH")
_INTERIOR, _LEAF = (2, 5), (10, 13)
_HEADER_BYTES = dict.fromkeys(_INTERIOR, 12) | dict.fromkeys(_LEAF, 8)
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
# How long other writers are held up while readers of older versions finish.
_PATIENCE_SECONDS = 1.0


def zero_unused_space(database: Path, tables: Collection[str], busy_seconds: float) -> bool:
    """Clear these tables' pages and their indexes' in the main file. The log is not emptied.

    Returns False if a long reader is in the way. Other writers go on while the pages are read.
    """

    def connect() -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(database, timeout=busy_seconds, isolation_level=None))

    with connect() as writer, connect() as reader:
        file = _File(database)
        writer.execute("BEGIN IMMEDIATE")
        if not _copy_log(reader):
            return False
        # As long as this reader lasts, no checkpoint changes the main file.
        reader.execute("BEGIN")
        roots = _roots(reader, tables)
        writer.rollback()
        file.clear(file.pages_below(roots))

        # What was written meanwhile may have been based on pages that were not yet cleared.
        writer.execute("BEGIN IMMEDIATE")
        logged = file.pages_in_log()
        reader.rollback()
        if not _copy_log(reader):
            return False
        file.clear(logged.intersection(file.pages_below(_roots(writer, tables))))
        # Any commit makes every other connection drop the pages that it has cached.
        (version,) = writer.execute("PRAGMA user_version").fetchone()
        writer.execute(f"PRAGMA user_version = {version:d}")
        writer.commit()
    return True


def _copy_log(connection: sqlite3.Connection) -> bool:
    """Bring the main file wholly up to date, while another connection holds the write lock."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        is_busy, frames, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not is_busy and frames == copied:
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)


def _roots(connection: sqlite3.Connection, tables: Collection[str]) -> list[int]:
    trees = connection.execute("SELECT tbl_name, rootpage FROM sqlite_master WHERE rootpage > 0")
    return [root for table, root in trees if table in tables]


@cache
def _descriptor(path: Path, _inode: int) -> int:
    """Never closed: closing any descriptor of a file drops all of SQLite's locks on it."""
    return os.open(path, os.O_RDWR)


class _File:
    """The main file, while nothing else changes it. Pages are numbered from 1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _descriptor(path, path.stat().st_ino)
        size = int.from_bytes(os.pread(self._file, 2, 16))
        self._page_bytes = 65536 if size == 1 else size

    def pages_below(self, roots: Collection[int]) -> list[int]:
        """Every page of these b-trees, but for overflow pages, which hold nothing stale."""
        found: set[int] = set()
        for root in roots:
            level = [root]
            while level:
                if not found.isdisjoint(level):
                    raise self._damaged()
                found.update(level)
                # All leaves lie at the same depth.
                if self._read(level[0])[0] in _LEAF:
                    break
                level = [child for number in level for child in self._children(number)]
        return sorted(found)

    def pages_in_log(self) -> set[int]:
        """The pages that the write-ahead log holds or has held."""
        with Path(f"{self._path}-wal").open("rb", buffering=0) as log:
            step = _FRAME_HEADER_BYTES + self._page_bytes
            frames = range(_LOG_HEADER_BYTES, os.fstat(log.fileno()).st_size, step)
            return {int.from_bytes(os.pread(log.fileno(), 4, start)) for start in frames}

    def clear(self, numbers: Collection[int]) -> None:
        """Write zeros between each page's list of cells and its cells, and sync the file."""
        zeros = bytes(self._page_bytes)
        for number in numbers:
            page = self._read(number)
            kind, _, count, end = _PAGE_HEADER.unpack_from(page)
            start = _HEADER_BYTES[kind] + 2 * count
            unused = page[start : end or None]
            if not zeros.startswith(unused):
                if min(_cells(page), default=len(page)) < start + len(unused):
                    raise self._damaged()
                offset = (number - 1) * self._page_bytes + start
                os.pwrite(self._file, zeros[: len(unused)], offset)
        os.fsync(self._file)

    def _children(self, number: int) -> Iterator[int]:
        page = self._read(number)
        if page[0] not in _INTERIOR:
            raise self._damaged()
        # The last child is named in the header.
        return (int.from_bytes(page[at : at + 4]) for at in (*_cells(page), 8))

    def _read(self, number: int) -> bytes:
        size = self._page_bytes
        page = os.pread(self._file, size, (number - 1) * size) if number > 1 else b""
        if len(page) < size or page[0] not in _HEADER_BYTES:
            raise self._damaged()
        return page

    def _damaged(self) -> RefusedError:
        return RefusedError(f"{self._path} is damaged. `funduswatch verify` tells more.")


def _cells(page: bytes) -> tuple[int, ...]:
    """Where each cell of a page begins."""
    kind, _, count, _ = _PAGE_HEADER.unpack_from(page)
    return struct.unpack_from(f">{count}H", page, _HEADER_BYTES[kind])
