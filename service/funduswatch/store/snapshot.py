"""A copy of the database as it was at one moment, taken while others write."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import select, update

from funduswatch.durable import opened, write_synced
from funduswatch.store.database import Database, StoreUnavailableError
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.schema import runs


@contextmanager
def maintenance(layout: Layout) -> Iterator[None]:
    """Makes `backup` and `forget` take turns, so that no new backup holds a forgotten patient."""
    with opened(layout.state, os.O_RDONLY | os.O_DIRECTORY) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def copy_database(source: Path, target: Path, mode: int = 0o600) -> None:
    write_synced(target, b"", mode)
    try:
        with (
            closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as reader,
            closing(sqlite3.connect(target)) as copy,
        ):
            reader.backup(copy)
    except sqlite3.Error as error:
        target.unlink()
        raise StoreUnavailableError(f"Cannot copy {source} to {target.parent}: {error}.") from error


def catch_up(live: Database, copy: Database, sha256: str) -> bool:
    """Give the copy the outcome of runs whose original the service has rightly dropped since.

    That happens when a queued file turns out to be no image. False if the original is truly lost.
    """
    outcome = select(
        runs.c.id, runs.c.status, runs.c.reason, runs.c.finished_at, runs.c.original_kept
    )
    with live.read() as connection:
        now = connection.execute(outcome.where(runs.c.source_sha256 == sha256)).all()
    if any(run.original_kept for run in now):
        return False
    with copy.write() as connection:
        for run in now:
            stale = update(runs).where(runs.c.id == run.id, runs.c.original_kept)
            if connection.execute(stale.values(staged_status=None, **run._asdict())).rowcount:
                record_event(connection, run.status, run_id=run.id, detail=run.reason)
    return True
