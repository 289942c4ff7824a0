"""The files that the records say exist."""

import json
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row

from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter, matching_ids

_BATCH_RUNS = 200


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class RunFiles:
    """One run's files. Paths are relative to the outbox, and None once retention removed them."""

    run_id: int
    status: str
    source_path: str | None
    source_sha256: str | None
    original_kept: bool
    mask_sha256: str | None
    result_dir: str | None
    notice_path: str | None
    patient_id: str | None
    processed_path: str | None
    size_bytes: int | None
    has_private_result: bool
    """The result lies in the state folder, because `reprocess` did not publish it."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file in the result, by name."""

    @property
    def has_result(self) -> bool:
        return self.status == "done" and bool(self.result_dir or self.has_private_result)


def read_run_files(connection: Connection, run_ids: Sequence[int]) -> list[RunFiles]:
    """The files of each of these runs, lowest id first."""
    query = """
        SELECT r.id, r.status, n.source_path, r.source_sha256, r.original_kept, r.mask_sha256,
               CASE WHEN e.run_id IS NULL THEN n.result_dir END,
               CASE WHEN e.run_id IS NULL THEN n.notice_path END,
               n.patient_id, n.processed_path, r.source_bytes,
               e.run_id IS NULL AND NOT r.publish AND r.status = 'done',
               (SELECT json_group_object(name, sha256) FROM outputs WHERE run_id = r.id)
        FROM runs r
        LEFT JOIN identifiers n ON n.run_id = r.id
        LEFT JOIN expired_results e ON e.run_id = r.id
        WHERE r.id IN (SELECT value FROM json_each(?)) ORDER BY r.id
    """
    found = connection.exec_driver_sql(query, (json.dumps(list(run_ids)),))
    return [RunFiles(*row[:-1], outputs=json.loads(row[-1])) for row in found]  # type: ignore[misc]  # The row has one column for each field.


def stored_models(connection: Connection) -> dict[str, str]:
    """Each model's name@version, by the SHA-256 of its file."""
    found = connection.exec_driver_sql("SELECT model_sha256, model FROM model_versions")
    return {row.model_sha256: row.model for row in found}


def kept_originals(connection: Connection) -> Iterator[str]:
    """The hash of each original that some run keeps."""
    query = "SELECT DISTINCT source_sha256 FROM runs WHERE original_kept ORDER BY 1"
    yield from connection.exec_driver_sql(query).scalars()


def private_results(connection: Connection) -> Iterator[RunFiles]:
    """Each run whose result lies in the state folder."""
    query = "SELECT id FROM runs WHERE NOT publish AND status = 'done'"
    for run_ids in connection.exec_driver_sql(query).scalars().partitions(1000):
        yield from (run for run in read_run_files(connection, run_ids) if run.has_private_result)


def matching_run_files(database: Database, wanted: RunFilter) -> Iterator[list[RunFiles]]:
    """Batches, each read in a short transaction, so that a long job lets the log be emptied."""
    with database.read() as connection:
        run_ids = array("q", matching_ids(connection, wanted))
    for start in range(0, len(run_ids), _BATCH_RUNS):
        with database.read() as connection:
            batch = read_run_files(connection, run_ids[start : start + _BATCH_RUNS].tolist())
        yield batch


def outbox_paths(connection: Connection, run_ids: range, staged_too: bool) -> list[str]:
    """The path of these runs' results and notices that should be in the outbox, or on their way."""
    query = """
        SELECT coalesce(result_dir, notice_path) AS path FROM identifiers n
        WHERE run_id >= ? AND run_id < ? AND path IS NOT NULL AND run_id NOT IN expired_results
            AND (? OR (SELECT staged_status IS NULL FROM runs WHERE id = n.run_id))
    """
    found = connection.exec_driver_sql(query, (run_ids.start, run_ids.stop, staged_too))
    return list(found.scalars().all())


def is_own_output(connection: Connection, sha256: str) -> bool:
    """Whether these bytes are a file of some recorded result."""
    query = """
        SELECT 1 FROM outputs INDEXED BY outputs_by_hash
        WHERE substr(sha256, 1, 8) = substr(?1, 1, 8) AND sha256 = ?1 AND name != 'result.json'
    """
    return connection.exec_driver_sql(query, (sha256,)).first() is not None


def runs_with_original(connection: Connection, sha256: str) -> Sequence[Row[Any]]:
    """The rows of `runs` for the files with this hash."""
    return connection.exec_driver_sql("SELECT * FROM runs WHERE source_sha256 = ?", (sha256,)).all()
