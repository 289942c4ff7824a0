"""A patient's photographs, and what puts one of them in doubt.

A patient is an id together with its issuer, which may be None.
"""

import json
from collections.abc import Sequence

from sqlalchemy import Connection

from funduswatch.core.errors import RefusedError
from funduswatch.store.records import ViewRow, rows

MOST_RUNS = 5000


class PlaceholderError(RefusedError):
    """An id has too many runs to show as one patient, as a camera's default id may."""


def read_photographs(
    connection: Connection, patient_id: str, issuer: str | None, keys: Sequence[str] = ()
) -> list[ViewRow]:
    """A patient's rows of `photographs`, latest taken first, then those without a date.

    Each also has `models`, as text, and `measurements`, a dict of just these `keys`.
    Raises PlaceholderError past `MOST_RUNS`.
    """
    beyond = (
        "SELECT 1 FROM identifiers WHERE patient_id = ? AND patient_issuer IS ? LIMIT 1 OFFSET ?"
    )
    if rows(connection, beyond, patient_id, issuer, MOST_RUNS):
        raise PlaceholderError(
            f"Over {MOST_RUNS:,} runs have this id, so it is hardly one patient's. "
            "Search for it instead."
        )
    # With several paths, json_extract parses the text once and gives an array.
    paths = ", ".join(["'$.none'"] * 2 + ["?"] * len(keys))
    query = f"""
        SELECT p.*, json_extract(x.measurements, {paths}) AS measurements,
               (SELECT group_concat(model, ', ') FROM result_models WHERE run_id = p.run_id)
                   AS models
        FROM photographs p LEFT JOIN results x ON x.run_id = p.run_id AND p.status = 'done'
        WHERE p.patient_id = ? AND p.patient_issuer IS ?
        ORDER BY p.taken_at DESC, p.arrival_id DESC
    """
    found = rows(connection, query, *(f"$.{key}" for key in keys), patient_id, issuer)
    for row in found:
        values = json.loads(row["measurements"] or "[]")[2:]
        row["measurements"] = dict(zip(keys, values, strict=False))
    return found


def read_twins(connection: Connection, run: ViewRow) -> list[ViewRow]:
    """Rows of `photographs` that have the bytes of this row of `audit`, under another patient."""
    query = """
        SELECT * FROM photographs
        WHERE source_sha256 = ? AND patient_id IS NOT NULL
            AND (patient_id IS NOT ? OR patient_issuer IS NOT ?)
        ORDER BY arrival_id
    """
    return rows(connection, query, run["source_sha256"], run["patient_id"], run["patient_issuer"])


def read_mismatches(connection: Connection, run: ViewRow) -> list[ViewRow]:
    """Rows of `photographs` that were found to show another eye than this row of `audit`."""
    query = """
        SELECT p.* FROM (
            SELECT other_run_id AS id FROM comparisons WHERE run_id = ?1 AND NOT same_eye
            UNION SELECT run_id FROM comparisons WHERE other_run_id = ?1 AND NOT same_eye
        ) other CROSS JOIN photographs p ON p.arrival_id = other.id
        WHERE p.patient_id = ?2 AND p.patient_issuer IS ?3 AND p.eye IS ?4
        ORDER BY p.taken_at DESC
    """
    keys = ("arrival_id", "patient_id", "patient_issuer", "eye")
    return rows(connection, query, *(run[key] for key in keys))


def read_pair(connection: Connection, *run_ids: int) -> list[ViewRow] | None:
    """These runs' rows of `photographs`, or None unless all are results of one stated patient."""
    query = "SELECT * FROM photographs WHERE run_id = ? AND status = 'done' AND patient_id NOT NULL"
    found = [row for id_ in run_ids if id_ < 2**63 for row in rows(connection, query, id_)]
    owners = {(row["patient_id"], row["patient_issuer"]) for row in found}
    return found if len(found) == len(run_ids) and len(owners) == 1 else None


def read_eye_source(connection: Connection, run_id: int) -> str | None:
    """How a run's side is known: `dicom`, `path`, `picture` or `correction`."""
    query = "SELECT eye_source FROM identifiers WHERE run_id = ?"
    source: str | None = connection.exec_driver_sql(query, (run_id,)).scalar()
    return source


def read_corrections(connection: Connection, arrival_id: int) -> list[ViewRow]:
    """A photograph's corrections, oldest first: rows of `history`, with `earlier` as a dict."""
    query = "SELECT * FROM history WHERE run_id = ? AND reason NOT NULL ORDER BY event_id"
    found = rows(connection, query, arrival_id)
    return [row | {"earlier": json.loads(row["earlier"])} for row in found]
