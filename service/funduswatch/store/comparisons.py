"""Comparisons between a patient's photographs: reading them, and what the daemon needs to add one.

A photograph is named by its arrival's id. A pair is stored with the lower id first. Its `detail` is
what `workers/comparing.py` returns. The readers import the numerical libraries only when called.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, insert

from funduswatch.measures.flags import Flag
from funduswatch.store.photographs import read_map
from funduswatch.store.schema import comparisons

if TYPE_CHECKING:
    from funduswatch.pipeline.comparison import Comparison

Pair = tuple[int, int]
"""Two arrivals' ids, the lower first."""
Verdicts = dict[Pair, bool | None]
"""Whether each compared pair shows the same eye."""

_IDS = "(SELECT value FROM json_each(?1))"
# The plus sign keeps SQLite from looking up each of the N * N possible pairs.
_AMONG = f"FROM comparisons WHERE run_id IN {_IDS} AND +other_run_id IN {_IDS}"
_OF_PATIENT = """
    SELECT r.arrival_id, r.id AS run_id, r.eye, r.taken_at, r.source_sha256, m.sha256 AS map_sha256,
           coalesce(r.flags, '') AS flags, q.run_id NOT NULL AS is_queued,
           EXISTS (
               SELECT 1 FROM runs INDEXED BY runs_by_arrival
               WHERE arrival_id = r.arrival_id AND original_kept
           ) AS has_original,
           coalesce((
               SELECT max(e.at) FROM corrections c CROSS JOIN events e ON e.id = c.event_id
               WHERE c.run_id = n.run_id AND (
                   json_extract(c.earlier, '$.patient_id'),
                   json_extract(c.earlier, '$.patient_issuer'), json_extract(c.earlier, '$.eye')
               ) IS NOT (n.patient_id, n.patient_issuer, r.eye)
           ), r.received_at) AS filed_at
    FROM identifiers own
    CROSS JOIN identifiers n
        ON n.patient_id = own.patient_id AND n.patient_issuer IS own.patient_issuer
    CROSS JOIN runs r INDEXED BY runs_by_arrival
        ON r.arrival_id = n.run_id AND r.is_current AND r.status = 'done'
    LEFT JOIN vessel_maps m ON m.run_id = n.run_id
    LEFT JOIN comparison_queue q ON q.run_id = n.run_id
    WHERE own.run_id = ? LIMIT ?
"""


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot hold a date.
class Photograph:
    """A photograph that has a result. It equals itself for as long as its comparisons hold."""

    arrival_id: int
    eye: str | None
    taken_at: str | None
    source_sha256: str
    map_sha256: str | None
    filed_at: str
    """When it came to this patient and side: on arrival, or by a correction."""
    looks_like_other_side: bool
    run_id: int = field(compare=False)
    """Its current run."""
    has_original: bool = field(compare=False)
    is_queued: bool = field(compare=False)
    is_flagged: bool = field(compare=False)


def pair_of(one: int, other: int) -> Pair:
    """Two arrivals' ids in the order in which they are stored."""
    return min(one, other), max(one, other)


def read_comparison(connection: Connection, arrival_a: int, arrival_b: int) -> "Comparison | None":
    """b against a. A pair that is not stored is compared now. None if that lacks a sound map."""
    from funduswatch.pipeline.comparison import VesselMap, VesselMapError, compare_maps

    pair = pair_of(arrival_a, arrival_b)
    if stored := comparisons_of(connection, pair).get(pair):
        return stored if pair[0] == arrival_a else stored.reversed()
    first, second = read_map(connection, arrival_a), read_map(connection, arrival_b)
    if not (first and second):
        return None
    try:
        return compare_maps(VesselMap.decode(first), VesselMap.decode(second))
    except VesselMapError:
        return None


def comparisons_of(connection: Connection, arrival_ids: Iterable[int]) -> "dict[Pair, Comparison]":
    """The stored comparisons among some photographs, each of its second against its first.

    One that cannot be read is left out. `verify` reports it.
    """
    query = f"SELECT run_id, other_run_id, detail {_AMONG}"
    rows = connection.exec_driver_sql(query, (json.dumps(list(arrival_ids)),))
    return {(a, b): found for a, b, detail in rows if (found := _parse(detail))}


def next_queued(connection: Connection) -> tuple[int, bool] | None:
    """The newest urgent photograph in the queue, or else the newest, and whether it is urgent."""
    query = "SELECT run_id, is_urgent FROM comparison_queue ORDER BY is_urgent DESC, run_id DESC"
    row = connection.exec_driver_sql(f"{query} LIMIT 1").first()
    return (row.run_id, bool(row.is_urgent)) if row else None


def dequeue(connection: Connection, arrival_id: int) -> None:
    """Take a photograph out of the queue for comparisons."""
    connection.exec_driver_sql("DELETE FROM comparison_queue WHERE run_id = ?", (arrival_id,))


def patients_photographs(
    connection: Connection, arrival_id: int, limit: int
) -> dict[int, Photograph]:
    """Up to `limit` photographs of an arrival's patient, by id. Empty if it has no patient."""
    found = {}
    for row in connection.exec_driver_sql(_OF_PATIENT, (arrival_id, limit)).mappings():
        values = dict(row)
        flags = values.pop("flags").split(",")
        found[row["arrival_id"]] = Photograph(
            **values,
            looks_like_other_side=Flag.EYE_MISMATCH in flags,
            is_flagged=Flag.NOT_SAME_EYE in flags,
        )
    return found


def read_verdicts(connection: Connection, arrival_ids: Iterable[int]) -> Verdicts:
    """Those of the stored comparisons among some photographs."""
    query = f"SELECT run_id, other_run_id, same_eye {_AMONG}"
    rows = connection.exec_driver_sql(query, (json.dumps(list(arrival_ids)),))
    return {(a, b): None if same is None else bool(same) for a, b, same in rows}


def add_comparisons(connection: Connection, details: Mapping[Pair, dict[str, Any]]) -> None:
    """Store pairs that are not stored yet."""
    for (a, b), detail in details.items():
        row = {"run_id": a, "other_run_id": b, "same_eye": detail["same_eye"], "detail": detail}
        connection.execute(insert(comparisons), row)


def find_faults(connection: Connection, arrival_id: int) -> Iterator[str]:
    """Name each part of what is kept for comparing a photograph that has been altered."""
    ask = connection.exec_driver_sql
    has_map = ask("SELECT 1 FROM vessel_maps WHERE run_id = ?", (arrival_id,)).first()
    if has_map and read_map(connection, arrival_id) is None:
        yield "the vessel map"
    query = """
        SELECT c.other_run_id, c.same_eye, c.detail,
               a.patient_id = b.patient_id AND a.patient_issuer IS b.patient_issuer AS is_allowed
        FROM comparisons c
        LEFT JOIN identifiers a ON a.run_id = c.run_id
        LEFT JOIN identifiers b ON b.run_id = c.other_run_id
        WHERE c.run_id = ?
    """
    for row in ask(query, (arrival_id,)).all():
        found = _parse(row.detail)
        if not (row.is_allowed and found and found.same_eye == row.same_eye):
            yield f"the comparison with run {row.other_run_id}"


def _parse(detail: str) -> "Comparison | None":
    from funduswatch.pipeline.comparison import Comparison

    try:
        stored = json.loads(detail)
        if stored["same_eye"] is None:
            return Comparison(None, stored["reason"])
        return Comparison.from_dict(stored)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
