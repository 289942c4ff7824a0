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


@dataclass(frozen=True, repr=False)
class Export:
    """Rows of a view, newest first, in constant memory."""

    columns: list[str]
    rows: Iterator[Sequence[Any]]
    """A value for each column, and then the measurements as a JSON object, still encoded."""


def find_runs(connection: Connection, wanted: RunFilter, limit: int = -1) -> Iterator[ViewRow]:
    """Rows of `audit`, newest first."""
    query = f"SELECT * FROM audit a {_among_ids(wanted)}"
    for batch in _batches(connection, wanted, limit):
        yield from rows(connection, query, batch)


def export_runs(connection: Connection, wanted: RunFilter, limit: int = -1) -> Export:
    """The same with the measurements, which are empty unless the run is done."""
    query = f"""
        SELECT a.*, x.measurements FROM audit a
        LEFT JOIN results x ON x.run_id = a.run_id AND a.status = 'done' {_among_ids(wanted)}
    """

    def found() -> Iterator[Sequence[Any]]:
        for batch in _batches(connection, wanted, limit):
            for *values, stored in connection.exec_driver_sql(query, (batch,)).fetchall():
                # Nearly all state their version, and decoding them would be most of the work.
                is_whole = stored and f'"{VERSION_KEY}"' in stored
                values.append(stored if is_whole else json.dumps(_measurements(stored)))
                yield values

    with connection.exec_driver_sql(query, ("[]",)) as nothing:
        return Export(list(nothing.keys())[:-1], found())


def _measurements(stored: str | None) -> ViewRow:
    """Stored measurements with their version, which old ones lack. Erased ones stay empty."""
    values = json.loads(stored or "{}") or {}
    return values | {VERSION_KEY: version_of(values)} if values else {}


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


def rows(connection: Connection, query: str, *values: object) -> list[ViewRow]:
    """A query's rows as dicts."""
    found = connection.exec_driver_sql(query, values)
    columns = tuple(found.keys())
    return [dict(zip(columns, row, strict=True)) for row in found.fetchall()]


def _among_ids(wanted: RunFilter) -> str:
    key, current = f"a.{wanted.id_column}", "+a.is_current AND" if wanted.photographs else ""
    return f"WHERE {current} {key} IN (SELECT value FROM json_each(?)) ORDER BY {key} DESC"


def _batches(connection: Connection, wanted: RunFilter, limit: int) -> Iterator[str]:
    """The matching ids, as JSON arrays."""
    ids = matching_ids(connection, wanted, limit)
    while batch := list(islice(ids, _BATCH_ROWS)):
        yield json.dumps(batch)
