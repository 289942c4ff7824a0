"""Finds what is to be forgotten or has expired, and erases it from the database."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from datetime import datetime
from enum import StrEnum

from sqlalchemy import Connection

from funduswatch.clock import to_timestamp
from funduswatch.store.clock_jumps import Jump, gained_since
from funduswatch.store.database import BUSY_SECONDS, Database, StoreUnavailableError
from funduswatch.store.history import record_event
from funduswatch.store.site import read_value, write_value

_AMONG = "IN (SELECT value FROM json_each(:ids))"
_SCRUB_DUE = "scrub_due"


class Part(StrEnum):
    """What a retention period removes."""

    IDENTITY = "identity"
    RESULT = "result"
    ORIGINAL = "original"


_STILL_THERE = {
    Part.IDENTITY: "1",
    Part.RESULT: "status IN ('done', 'rejected', 'failed') "
    "AND id NOT IN (SELECT run_id FROM expired_results)",
    Part.ORIGINAL: "original_kept",
}


def with_relatives(connection: Connection, run_ids: Iterable[int]) -> list[int]:
    """The runs, the other runs of their arrivals, and their unfinished copies. None forgotten."""
    # A copy that was cut short before its header has no patient. Only the next run at its path
    # ties it to a file.
    query = f"""
        WITH arrivals AS (SELECT arrival_id FROM runs WHERE id {_AMONG})
        SELECT id FROM runs WHERE status != 'forgotten' AND arrival_id IN arrivals
        UNION
        SELECT r.id FROM runs r CROSS JOIN names n ON n.run_id = r.id
        WHERE r.status = 'superseded' AND n.patient_id IS NULL
            AND n.source_path IN (SELECT source_path FROM names WHERE run_id {_AMONG})
            AND (
                SELECT later.id FROM names l CROSS JOIN runs later ON later.id = l.run_id
                WHERE l.run_id > r.id AND l.source_path = n.source_path
                    AND later.status != 'superseded'
                ORDER BY l.run_id LIMIT 1
            ) IN arrivals
        ORDER BY 1
    """
    return list(connection.exec_driver_sql(query, _ids(run_ids)).scalars())


def count_without_patient(connection: Connection) -> int:
    query = """
        SELECT count(*) FROM names n INDEXED BY names_listing CROSS JOIN runs r ON r.id = n.run_id
        WHERE n.patient_id IS NULL AND r.id = r.arrival_id AND r.status != 'superseded'
    """
    return int(connection.exec_driver_sql(query).scalar_one())


def needed_by_others(connection: Connection, run_ids: Sequence[int]) -> set[str]:
    """The hashes of these runs' originals that some other run keeps."""
    query = f"""
        SELECT source_sha256 FROM runs WHERE original_kept AND id NOT {_AMONG}
            AND source_sha256 IN (SELECT source_sha256 FROM runs WHERE id {_AMONG})
    """
    return set(connection.exec_driver_sql(query, _ids(run_ids)).scalars())


def expired(
    connection: Connection,
    part: Part,
    before: datetime,
    jumps: list[Jump] | None = None,
    among: Sequence[int] | None = None,
) -> list[int]:
    """Runs that ended before that time and still have the part, lowest id first.

    With `jumps`, the time that the clock has gained since a run ended is not counted.
    """
    ending = "(SELECT max(id) FROM events WHERE run_id = r.id AND kind = r.status)"
    query = f"""
        SELECT id, finished_at, {ending if jumps else "0"} FROM runs r NOT INDEXED
        WHERE finished_at < :before AND {_STILL_THERE[part]} AND {f"id {_AMONG}" if among else "1"}
            AND status NOT IN ('waiting', 'queued', 'running', 'forgotten')
        ORDER BY id
    """
    found = connection.exec_driver_sql(query, {"before": to_timestamp(before), **_ids(among or ())})
    return [
        run_id
        for run_id, finished_at, event_id in found
        if not jumps
        or datetime.fromisoformat(finished_at) + gained_since(jumps, event_id or 0) < before
    ]


def forget_runs(connection: Connection, run_ids: Sequence[int], actor: str, why: str) -> None:
    """Keep only that each file came, when, from which camera, and its hashes."""
    if not run_ids:
        return
    ids = _ids(run_ids)
    for table in ("names", "results", "outputs"):
        connection.exec_driver_sql(f"DELETE FROM {table} WHERE run_id {_AMONG}", ids)
    connection.exec_driver_sql(
        f"""
        UPDATE runs SET status = 'forgotten', reason = NULL, staged_status = NULL, eye = NULL,
            original_kept = 0, finished_at = coalesce(finished_at, strftime('%Y-%m-%dT%H:%M:%fZ'))
        WHERE id {_AMONG}
        """,
        ids,
    )
    write_value(connection, _SCRUB_DUE, True)
    _record(connection, "forgotten", run_ids, actor, why)


def mark_results_gone(connection: Connection, run_ids: Sequence[int]) -> None:
    query = "INSERT OR IGNORE INTO expired_results SELECT value FROM json_each(:ids)"
    connection.exec_driver_sql(query, _ids(run_ids))


def expire(connection: Connection, part: Part, run_ids: Sequence[int], actor: str) -> None:
    """Record that retention has removed a part of these runs."""
    match part:
        case Part.IDENTITY:
            forget_runs(connection, run_ids, actor, "retention")
        case Part.RESULT:
            mark_results_gone(connection, run_ids)
            _record(connection, "result_expired", run_ids, actor)
        case Part.ORIGINAL:
            query = f"UPDATE runs SET original_kept = 0 WHERE id {_AMONG}"
            connection.exec_driver_sql(query, _ids(run_ids))
            _record(connection, "original_expired", run_ids, actor)


def scrub(database: Database) -> None:
    """Leave no trace of deleted names on the disk. Does nothing unless `forget_runs` made it due.

    `secure_delete` zeroes a deleted row, but not the stale copies that splitting a page leaves in
    its unused part. Emptying the table frees, and so zeroes, every page that ever held a name.
    """
    with database.write() as connection:
        if not read_value(connection, _SCRUB_DUE):
            return
        for statement in (
            "CREATE TABLE names_kept AS SELECT * FROM names",
            "DELETE FROM names",
            "INSERT INTO names SELECT * FROM names_kept",
            "DROP TABLE names_kept",
        ):
            connection.exec_driver_sql(statement)
    with suppress(FileNotFoundError):
        shutil.rmtree(database.layout.backups)
    _empty_log(database)
    with database.write() as connection:
        write_value(connection, _SCRUB_DUE, False)


def _empty_log(database: Database) -> None:
    """The write-ahead log still holds the old pages. Short tries keep the service from waiting."""
    deadline = time.monotonic() + BUSY_SECONDS
    with closing(sqlite3.connect(database.layout.database, timeout=1)) as connection:
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise StoreUnavailableError(
                    "The records are erased, but a program that is reading the database keeps old "
                    "pages on the disk. Close it, then run this command again."
                )
            time.sleep(0.5)


def _record(
    connection: Connection, kind: str, run_ids: Sequence[int], actor: str, why: str | None = None
) -> None:
    for run_id in run_ids:
        record_event(connection, kind, actor=actor, run_id=run_id, detail=why)


def _ids(run_ids: Iterable[int]) -> dict[str, str]:
    return {"ids": json.dumps(list(run_ids))}
