"""The private copy of each original, named by its SHA-256.

Several runs can need one original. A copy is put in place, and removed, only inside a write
transaction, so that nobody removes a copy between another's storing it and recording the need.
"""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from funduswatch.core.durable import create_file, opened, sync_folder
from funduswatch.core.errors import StoreUnavailableError
from funduswatch.store.database import Database
from funduswatch.store.layout import Layout
from funduswatch.store.schema import runs

_NEEDED = (
    select(runs.c.id)
    .where(runs.c.source_sha256 == bindparam("sha256"), runs.c.original_kept)
    .limit(1)
)


def read_verified(path: Path, sha256: str) -> bytes | None:
    """The file's bytes, or None if it is missing or no longer has that hash."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return data if hashlib.sha256(data).hexdigest() == sha256 else None


@dataclass(frozen=True)
class ScratchCopy:
    path: Path
    sha256: str


@contextmanager
def copied(layout: Layout, chunks: Iterable[bytes]) -> Iterator[ScratchCopy]:
    """A synced copy in the scratch folder, which is deleted unless it is given to `keep`."""
    path = _scratch_path(layout, "copy")
    try:
        yield ScratchCopy(path, create_file(path, chunks))
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def linked(layout: Layout, file: Path, sha256: str) -> Iterator[ScratchCopy]:
    """Like `copied`, for a file that is on the state's disk already. That file stays."""
    path = _scratch_path(layout, "copy")
    try:
        os.link(file, path)
        with opened(path, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)
        yield ScratchCopy(path, sha256)
    finally:
        path.unlink(missing_ok=True)


def keep(layout: Layout, copy: ScratchCopy) -> None:
    """Put a copy in place, which also mends an earlier one. Call it in a write transaction."""
    target = layout.original(copy.sha256)
    layout.make_folder(target.parent)
    copy.path.replace(target)
    sync_folder(target.parent)


@contextmanager
def in_doubt(database: Database, *hashes: str | None) -> Iterator[None]:
    """Surround a transaction that may leave these originals unneeded, and delete any that is.

    A marker in the scratch folder lets `tidy` do so after a crash.
    """
    markers = [_scratch_path(database.layout, sha256) for sha256 in set(hashes) if sha256]
    for marker in markers:
        marker.touch(0o600)
    try:
        yield
    finally:
        # A marker that cannot be dealt with now stays for `tidy`.
        with suppress(StoreUnavailableError):
            for marker in markers:
                _resolve(database, marker)


def tidy(database: Database) -> None:
    """Delete the originals that a crash left unneeded, and empty the scratch folder."""
    database.layout.make_folder(database.layout.scratch)
    for marker in database.layout.scratch.iterdir():
        _resolve(database, marker)


def drop_if_unneeded(connection: Connection, layout: Layout, sha256: str) -> bool:
    """Delete an original unless some run keeps it. Call it in a write transaction."""
    if connection.scalar(_NEEDED, {"sha256": sha256}) is not None:
        return False
    layout.original(sha256).unlink(missing_ok=True)
    return True


def _scratch_path(layout: Layout, stem: str) -> Path:
    return layout.scratch / f"{stem}.{uuid.uuid4().hex}"


def _resolve(database: Database, marker: Path) -> None:
    with database.write() as connection:
        drop_if_unneeded(connection, database.layout, marker.stem)
    marker.unlink()
