"""Reads the public views, for the `audit` command and the review page."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from funduswatch.measures.catalogue import VERSION_KEY, version_of
from funduswatch.store.filters import RunFilter, matching_ids

ViewRow = dict[str, Any]
"""One row of a view, by the column names that docs/audit.md lists."""

_BATCH_ROWS = 1000
_MEASURED = """
    SELECT measurements, json_extract(metadata, '$.unmeasured') AS unmeasured
    FROM results WHERE run_id = ?
"""
_JSON_COLUMNS = ("quality_scores", "software", "settings", "timings_ms", "dicom")


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class RunDetail:
    """All that is recorded of one run."""

    run: ViewRow
    measurements: ViewRow
    unmeasured: dict[str, str]
    """Why each null measurement is null, by its name without a unit."""
    provenance: ViewRow
    models: list[str]
    outputs: list[ViewRow]
    attempts: list[ViewRow]
    history: list[ViewRow]
    other_runs: list[ViewRow]
    """The same arrival through other models."""


def find_runs(connection: Connection, wanted: RunFilter, limit: int = -1) -> Iterator[ViewRow]:
    """Rows of `audit`, newest first, in constant memory."""
    yield from _in_batches(connection, "SELECT * FROM audit a", wanted, limit)


def export_runs(connection: Connection, wanted: RunFilter, limit: int = -1) -> Iterator[ViewRow]:
    """The same with `measurements`, a dict that is empty unless the run is done."""
    query = """
        SELECT a.*, x.measurements FROM audit a
        LEFT JOIN results x ON x.run_id = a.run_id AND a.status = 'done'
    """
    for run in _in_batches(connection, query, wanted, limit):
        run["measurements"] = _measurements(run["measurements"])
        yield run


def _measurements(stored: str | None) -> ViewRow:
    """Stored measurements with their version, which old ones lack. Erased ones stay empty."""
    values = json.loads(stored or "{}") or {}
    return values | {VERSION_KEY: version_of(values)} if values else {}


def audit_columns(connection: Connection) -> list[str]:
    """The names of the columns of the view `audit`."""
    with connection.exec_driver_sql("SELECT * FROM audit LIMIT 0") as found:
        return list(found.keys())


def read_detail(connection: Connection, run_id: int) -> RunDetail | None:
    """All that is recorded of a run, or None if there is no such run."""

    def about_run(query: str) -> list[ViewRow]:
        return rows(connection, query, run_id)

    if not 0 < run_id < 2**63 or not (runs := about_run("SELECT * FROM audit WHERE run_id = ?")):
        return None
    measured = next(iter(about_run(_MEASURED)), {})
    provenance = next(iter(about_run("SELECT * FROM provenance WHERE run_id = ?")), {})
    for column in _JSON_COLUMNS if provenance else ():
        provenance[column] = json.loads(provenance[column] or "{}")
    others = "SELECT * FROM audit WHERE arrival_id = ? AND run_id != ? ORDER BY run_id"
    return RunDetail(
        run=runs[0],
        measurements=_measurements(measured.get("measurements")),
        unmeasured=json.loads(measured.get("unmeasured") or "{}"),
        provenance=provenance,
        models=[
            row["model"] for row in about_run("SELECT model FROM result_models WHERE run_id = ?")
        ],
        outputs=about_run("SELECT name, sha256, size_bytes FROM output_files WHERE run_id = ?"),
        attempts=about_run("SELECT * FROM attempts WHERE run_id = ? ORDER BY number"),
        history=about_run("SELECT * FROM history WHERE run_id = ? ORDER BY event_id"),
        other_runs=rows(connection, others, runs[0]["arrival_id"], run_id),
    )


def neighbours(
    connection: Connection, run_id: int, statuses: Sequence[str]
) -> tuple[int | None, int | None]:
    """The nearest older and newer arrival with one of the statuses."""
    nearest = """
        SELECT id FROM runs INDEXED BY runs_listing
        WHERE id = arrival_id AND status IN (SELECT value FROM json_each(?2))
    """
    query = f"""
        SELECT ({nearest} AND id < ?1 ORDER BY id DESC LIMIT 1),
               ({nearest} AND id > ?1 ORDER BY id LIMIT 1)
    """
    older, newer = connection.exec_driver_sql(query, (run_id, json.dumps(statuses))).one()
    return older, newer


def rows(connection: Connection, query: str, *values: object) -> list[ViewRow]:
    """A query's rows as dicts."""
    found = connection.exec_driver_sql(query, values)
    columns = tuple(found.keys())
    return [dict(zip(columns, row, strict=True)) for row in found.fetchall()]


def _in_batches(
    connection: Connection, query: str, wanted: RunFilter, limit: int
) -> Iterator[ViewRow]:
    ids = matching_ids(connection, wanted, limit)
    query += " WHERE a.run_id IN (SELECT value FROM json_each(?)) ORDER BY a.run_id DESC"
    while batch := list(islice(ids, _BATCH_ROWS)):
        yield from rows(connection, query, json.dumps(batch))
