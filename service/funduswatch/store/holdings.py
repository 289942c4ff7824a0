"""The files that the records say exist, and the database's own soundness."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

_GUARDED_TABLES = ("activations", "events", "models")


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class Holding:
    """One run's files. Paths are relative to the outbox, and None once retention removed them."""

    run_id: int
    status: str
    source_path: str | None
    source_sha256: str | None
    original_kept: bool
    model_sha256: str | None
    mask_sha256: str | None
    result_dir: str | None
    notice_path: str | None
    has_private_result: bool
    """The result lies in the state folder, because `reprocess` did not publish it."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file in the result, by name."""

    @property
    def has_result(self) -> bool:
        return self.status == "done" and bool(self.result_dir or self.has_private_result)


def read_holdings(connection: Connection, run_ids: Sequence[int]) -> list[Holding]:
    query = """
        SELECT r.id, r.status, n.source_path, r.source_sha256, r.original_kept, m.sha256,
               r.mask_sha256,
               CASE WHEN e.run_id IS NULL THEN n.result_dir END,
               CASE WHEN e.run_id IS NULL THEN n.notice_path END,
               e.run_id IS NULL AND NOT r.publish AND r.status = 'done',
               (SELECT json_group_object(name, sha256) FROM outputs WHERE run_id = r.id)
        FROM runs r
        LEFT JOIN names n ON n.run_id = r.id
        LEFT JOIN models m ON m.id = r.model_id
        LEFT JOIN expired_results e ON e.run_id = r.id
        WHERE r.id IN (SELECT value FROM json_each(?)) ORDER BY r.id
    """
    found = connection.exec_driver_sql(query, (json.dumps(list(run_ids)),))
    return [Holding(*row[:-1], outputs=json.loads(row[-1])) for row in found]  # type: ignore[misc]  # The row has one column for each field.


def stored_models(connection: Connection) -> dict[str, str]:
    """Each model's name@version, by the SHA-256 of its file."""
    found = connection.exec_driver_sql("SELECT model_sha256, model FROM model_versions")
    return {row.model_sha256: row.model for row in found}


def kept_originals(connection: Connection) -> Iterator[str]:
    query = "SELECT DISTINCT source_sha256 FROM runs WHERE original_kept ORDER BY 1"
    yield from connection.exec_driver_sql(query).scalars()


def private_results(connection: Connection) -> Iterator[Holding]:
    query = "SELECT id FROM runs WHERE NOT publish AND status = 'done'"
    for run_ids in connection.exec_driver_sql(query).scalars().partitions(1000):
        yield from (run for run in read_holdings(connection, run_ids) if run.has_private_result)


def database_faults(connection: Connection) -> Iterator[str]:
    """What SQLite finds wrong, and signs that the history has been tampered with."""
    ask = connection.exec_driver_sql
    yield from (line for line in ask("PRAGMA integrity_check(20)").scalars() if line != "ok")
    for table in sorted(set(ask("PRAGMA foreign_key_check").scalars())):
        yield f"rows of {table} refer to records that are gone"
    triggers = set(ask("SELECT name FROM sqlite_master WHERE type = 'trigger'").scalars())
    for table in _GUARDED_TABLES:
        if not {f"{table}_no_update", f"{table}_no_delete"} <= triggers:
            yield f"{table} is no longer append-only"
    if gaps := ask("SELECT max(id) - count(*) FROM events").scalar():
        yield f"{gaps} events are missing from the history"
