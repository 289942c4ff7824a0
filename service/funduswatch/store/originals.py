"""The private copy of each original, named by its SHA-256.

Several runs can need one original. A copy is put in place, and removed, only inside a write
transaction, so that nobody removes a copy between another's storing it and recording the need.
"""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, select

from funduswatch.durable import sync_folder, write_synced
from funduswatch.store.database import Database
from funduswatch.store.layout import Layout
from funduswatch.store.schema import runs


def read_verified(path: Path, sha256: str) -> bytes | None:
    """The file's bytes, or None if it is missing or no longer has that hash."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return data if hashlib.sha256(data).hexdigest() == sha256 else None


@contextmanager
def copied(layout: Layout, sha256: str, data: bytes) -> Iterator[Path]:
    """A synced copy in the scratch folder, for `keep`."""
    path = _scratch_path(layout, sha256)
    try:
        write_synced(path, data)
        yield path
    finally:
        path.unlink(missing_ok=True)


def keep(layout: Layout, sha256: str, copy: Path) -> None:
    """Put a copy in place, which also mends an earlier one. Call it in a write transaction."""
    target = layout.original(sha256)
    layout.make_folder(target.parent)
    copy.replace(target)
    sync_folder(target.parent)


@contextmanager
def in_doubt(database: Database, sha256: str | None) -> Iterator[None]:
    """Surrounds a transaction after which, or after a crash in which, no run may need the copy."""
    if sha256 is None:
        yield
        return
    marker = _scratch_path(database.layout, sha256)
    marker.touch(0o600)
    yield
    _resolve(database, marker)


def tidy(database: Database) -> None:
    """Finish what a crash left in doubt."""
    database.layout.make_folder(database.layout.scratch)
    for marker in database.layout.scratch.iterdir():
        _resolve(database, marker)


def drop_if_unneeded(connection: Connection, layout: Layout, sha256: str) -> bool:
    """Delete an original unless some run keeps it. Call it in a write transaction."""
    needed = select(runs.c.id).where(runs.c.source_sha256 == sha256, runs.c.original_kept).limit(1)
    if connection.scalar(needed) is not None:
        return False
    layout.original(sha256).unlink(missing_ok=True)
    return True


def _scratch_path(layout: Layout, sha256: str) -> Path:
    return layout.scratch / f"{sha256}.{uuid.uuid4().hex}"


def _resolve(database: Database, marker: Path) -> None:
    with database.write() as connection:
        drop_if_unneeded(connection, database.layout, marker.stem)
    marker.unlink()
