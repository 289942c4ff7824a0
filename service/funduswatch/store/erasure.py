"""Finds what is to be forgotten or has expired, erases it, and keeps it from coming back."""

import hashlib
import json
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from sqlalchemy import Connection, bindparam, delete, select

from funduswatch.core.clock import to_timestamp
from funduswatch.core.errors import StoreUnavailableError
from funduswatch.pipeline.identity import Identity
from funduswatch.store import photographs, transitions
from funduswatch.store.database import BUSY_SECONDS, Database
from funduswatch.store.history import Jump, gained_since, record_event
from funduswatch.store.schema import Erasure, forgotten_hashes, metadata
from funduswatch.store.site import read_value, write_value
from funduswatch.store.unused_space import zero_unused_space

_AMONG = "IN (SELECT value FROM json_each(:ids))"
_SCRUB_DUE = "scrub_due"
_CHECK = select(forgotten_hashes.c.patient_check).where(
    forgotten_hashes.c.sha256 == bindparam("sha256")
)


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
        SELECT r.id FROM runs r CROSS JOIN identifiers n ON n.run_id = r.id
        WHERE r.status = 'superseded' AND n.patient_id IS NULL
            AND n.source_path IN (SELECT source_path FROM identifiers WHERE run_id {_AMONG})
            AND (
                SELECT later.id FROM identifiers l CROSS JOIN runs later ON later.id = l.run_id
                WHERE l.run_id > r.id AND l.source_path = n.source_path
                    AND later.status != 'superseded'
                ORDER BY l.run_id LIMIT 1
            ) IN arrivals
        ORDER BY 1
    """
    return list(connection.exec_driver_sql(query, _ids(run_ids)).scalars())


def issuers_of(connection: Connection, patient_id: str) -> set[str]:
    """Each issuer under which the records have this id. Empty text stands for no issuer."""
    query = "SELECT coalesce(patient_issuer, '') FROM identifiers WHERE patient_id = ?"
    return set(connection.exec_driver_sql(query, (patient_id,)).scalars())


def count_without_patient(connection: Connection) -> int:
    query = """
        SELECT count(*) FROM identifiers n INDEXED BY names_without_patient
        CROSS JOIN runs r ON r.id = n.run_id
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
    """Erase each column that the schema says is erasable. Call `scrub` after the commit."""
    if not run_ids:
        return
    ask = connection.exec_driver_sql
    # A photograph's rows go by its first run, which retention may have forgotten before these.
    query = f"""
        SELECT id FROM runs NOT INDEXED
        WHERE id IN (SELECT arrival_id FROM runs WHERE id {_AMONG}) AND status = 'forgotten'
    """
    keys = [*run_ids, *ask(query, _ids(run_ids)).scalars()]
    photographs.drop_comparisons(connection, keys)
    ask(f"DELETE FROM comparison_queue WHERE run_id {_AMONG}", _ids(keys))
    for table in metadata.tables.values():
        erased = [column.name for column in table.c if column.info["erasure"] is not Erasure.KEEP]
        if not erased:
            continue
        rows = f"WHERE {'run_id' if 'run_id' in table.c else 'id'} {_AMONG}"
        cleared = ", ".join(f"{name} = NULL" for name in erased)
        is_whole = len(erased) == len(table.c) - 1
        change = f"DELETE FROM {table.name}" if is_whole else f"UPDATE {table.name} SET {cleared}"
        ask(f"{change} {rows}", _ids(keys))
    require_scrub(connection)
    for run_id in run_ids:
        transitions.forget(connection, run_id, actor, why)
    query = f"SELECT DISTINCT source_sha256 FROM runs WHERE id {_AMONG}"
    for sha256 in ask(query, _ids(run_ids)).scalars().all():
        photographs.check_copies(connection, sha256)


def require_scrub(connection: Connection) -> None:
    """Note that names have been deleted, so that the next `scrub` does its work."""
    write_value(connection, _SCRUB_DUE, (read_value(connection, _SCRUB_DUE) or 0) + 1)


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
            for run_id in run_ids:
                record_event(connection, "result_expired", actor=actor, run_id=run_id)
        case Part.ORIGINAL:
            for run_id in run_ids:
                transitions.drop_original(connection, run_id, actor)


def scrub(database: Database) -> None:
    """Leave no trace of deleted names on the disk. Does nothing unless that is required.

    `secure_delete` has zeroed the rows. Left are their stale copies in other pages, the
    write-ahead log, and the copies of the database from before a migration.
    """
    with database.read() as connection:
        if not (requests := read_value(connection, _SCRUB_DUE)):
            return
    path = database.layout.database
    naming = [
        name
        for name, table in metadata.tables.items()
        if any(column.info["erasure"] is Erasure.SCRUB for column in table.c)
    ]
    with suppress(FileNotFoundError):
        shutil.rmtree(database.layout.backups)
    _between_readers(lambda: zero_unused_space(path, naming, BUSY_SECONDS))
    _between_readers(lambda: empty_log(path))
    with database.write() as connection:
        # A request that came meanwhile still stands.
        write_value(connection, _SCRUB_DUE, read_value(connection, _SCRUB_DUE) - requests)


def empty_log(database: Path) -> bool:
    """Try once to empty the write-ahead log of its old pages. False if a reader is in the way."""
    with closing(sqlite3.connect(database, timeout=1)) as connection:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _between_readers(attempt: Callable[[], bool]) -> None:
    """Short tries with pauses keep the service from waiting."""
    deadline = time.monotonic() + BUSY_SECONDS
    try:
        while not attempt():
            if time.monotonic() > deadline:
                raise StoreUnavailableError(
                    "The records are erased, but a program that is reading the database keeps old "
                    "pages on the disk. Close it, then run this command again."
                )
            time.sleep(0.5)
    except sqlite3.OperationalError as error:
        raise StoreUnavailableError(
            f"The records are erased, but old pages stay on the disk ({error}). "
            "Run this command again."
        ) from error


def _ids(run_ids: Iterable[int]) -> dict[str, str]:
    return {"ids": json.dumps(list(run_ids))}


def bar_files(connection: Connection, hashes: Iterable[str], patient_id: str | None) -> None:
    """Refuse these bytes under any name, unless a run that is not forgotten has them too.

    `patient_id` is given if a whole patient was erased, rather than single files.
    """
    query = """
        INSERT OR REPLACE INTO forgotten_hashes SELECT ?1, ?2 WHERE NOT EXISTS (
            SELECT 1 FROM runs WHERE source_sha256 = ?1 AND status != 'forgotten'
                AND reason IS NOT 'erased_before'
        )
    """
    for sha256 in hashes:
        connection.exec_driver_sql(query, (sha256, _check(sha256, patient_id)))


def lift_bar(connection: Connection, sha256: str) -> None:
    connection.execute(delete(forgotten_hashes).where(forgotten_hashes.c.sha256 == sha256))


def is_barred(connection: Connection, sha256: str | None) -> bool:
    return connection.execute(_CHECK, {"sha256": sha256}).first() is not None


def is_erased_patient(connection: Connection, sha256: str, identity: Identity) -> bool:
    """Whether barred bytes have come back under the patient who was erased with them.

    Then their name must not be recorded again. Under any other, staff expect a result.
    """
    check = connection.scalar(_CHECK, {"sha256": sha256})
    if check is None:
        return identity.patient_id_source == "dicom"
    return bool(check) and check == _check(sha256, identity.patient_id)


def _check(sha256: str, patient_id: str | None) -> str:
    return hashlib.sha256(f"{sha256} {patient_id}".encode()).hexdigest()[:3] if patient_id else ""
