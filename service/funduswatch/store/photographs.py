"""What belongs to a photograph rather than to one of its runs.

A photograph is an arrival, and is named by the id of its first run. It has one current run, the
flags that only the records can give, and a place in the queue for comparisons.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Row

from funduswatch.measures.flags import RECORD_FLAGS, Flag
from funduswatch.store.history import record_event
from funduswatch.store.schema import Priority

_AMONG = "IN (SELECT value FROM json_each(?1))"
_DONE_RUNS = """
    SELECT id, flags, publish, is_current FROM runs INDEXED BY runs_by_arrival
    WHERE arrival_id = ? AND status = 'done' ORDER BY id
"""
_COPIES = """
    SELECT r.arrival_id, r.flags, n.patient_issuer, n.patient_id
    FROM runs r INDEXED BY runs_by_source CROSS JOIN identifiers n ON n.run_id = r.id
    WHERE r.source_sha256 = ? AND r.is_current AND r.status = 'done'
"""


def own_flags(flags: str | None) -> list[str]:
    """Those of a run's flags that its `result.json` has too."""
    return [flag for flag in _split(flags) if flag not in RECORD_FLAGS]


def set_own_flags(connection: Connection, run_id: int, own: Iterable[str]) -> None:
    """Give a run other flags of its own. Its `RECORD_FLAGS` stay."""
    flags = connection.exec_driver_sql("SELECT flags FROM runs WHERE id = ?", (run_id,)).scalar()
    _write_flags(connection, run_id, own, {*_split(flags)})


def set_flag(connection: Connection, arrival_id: int, flag: Flag, is_set: bool) -> None:
    """Set or clear one of the `RECORD_FLAGS` on each of a photograph's results."""
    for run in connection.exec_driver_sql(_DONE_RUNS, (arrival_id,)).all():
        if (flag in _split(run.flags)) != is_set:
            _write_flags(connection, run.id, own_flags(run.flags), {*_split(run.flags)} ^ {flag})
            if run.is_current:
                kind = "flagged" if is_set else "flag_cleared"
                record_event(connection, kind, run_id=run.id, detail=flag)


def take_result(connection: Connection, run: Row[Any]) -> None:
    """Give a run that has just become `done` its place among the photograph's runs."""
    run_id, arrival_id = run.id, run.arrival_id
    if run_id != arrival_id:
        done = connection.exec_driver_sql(_DONE_RUNS, (arrival_id,)).all()
        new = next(each for each in done if each.id == run_id)
        known = {flag for each in done for flag in _split(each.flags)}
        _write_flags(connection, run_id, own_flags(new.flags), known)
        if run_id != max((each.id for each in done if each.publish), default=None):
            return
        query = "UPDATE runs SET is_current = (id = ?) WHERE arrival_id = ?"
        connection.exec_driver_sql(query, (run_id, arrival_id))
    if queue_comparison(connection, [arrival_id], run.priority == Priority.CAPTURE):
        check_copies(connection, run.source_sha256)


def check_copies(connection: Connection, sha256: str) -> None:
    """Flag the photographs with these bytes if, and only if, they are under several patients."""
    copies = connection.exec_driver_sql(_COPIES, (sha256,)).all()
    patients = {(copy.patient_issuer, copy.patient_id) for copy in copies if copy.patient_id}
    for copy in copies:
        is_disputed = len(patients) > 1 and copy.patient_id is not None
        if is_disputed != (Flag.TWO_PATIENTS in _split(copy.flags)):
            set_flag(connection, copy.arrival_id, Flag.TWO_PATIENTS, is_disputed)


def queue_comparison(
    connection: Connection, arrival_ids: Iterable[int], is_urgent: bool = True
) -> int:
    """Have those of the photographs that have a patient compared, and return how many do."""
    query = f"""
        INSERT INTO comparison_queue (run_id, is_urgent)
        SELECT run_id, ?2 FROM identifiers WHERE run_id {_AMONG} AND patient_id NOT NULL
        ON CONFLICT (run_id) DO UPDATE SET is_urgent = is_urgent OR ?2
    """
    return connection.exec_driver_sql(query, (json.dumps(list(arrival_ids)), is_urgent)).rowcount


def drop_comparisons(
    connection: Connection, arrival_ids: Iterable[int], is_urgent: bool = True
) -> None:
    """Delete the photographs' comparisons, and have their partners in those judged again."""
    ask, ids = connection.exec_driver_sql, (json.dumps(list(arrival_ids)),)
    among = f"FROM comparisons WHERE run_id {_AMONG} OR other_run_id {_AMONG}"
    pairs = ask(f"SELECT run_id, other_run_id {among}", ids).all()
    if involved := {each for pair in pairs for each in pair}:
        ask(f"DELETE {among}", ids)
        queue_comparison(connection, involved, is_urgent)


def keep_map(connection: Connection, arrival_id: int, data: bytes) -> None:
    """Store a photograph's encoded vessel map. What was found with another one is dropped."""
    if read_map(connection, arrival_id) != data:
        drop_comparisons(connection, [arrival_id], is_urgent=False)
        query = "INSERT OR REPLACE INTO vessel_maps (run_id, sha256, data) VALUES (?, ?, ?)"
        connection.exec_driver_sql(query, (arrival_id, hashlib.sha256(data).hexdigest(), data))


def read_map(connection: Connection, arrival_id: int) -> bytes | None:
    """A photograph's encoded vessel map. None if it has none, or if that has been altered."""
    query = "SELECT sha256, data FROM vessel_maps WHERE run_id = ?"
    kept = connection.exec_driver_sql(query, (arrival_id,)).first()
    return kept.data if kept and hashlib.sha256(kept.data).hexdigest() == kept.sha256 else None


def _split(flags: str | None) -> list[str]:
    return flags.split(",") if flags else []


def _write_flags(connection: Connection, run_id: int, own: Iterable[str], wanted: set[str]) -> None:
    """Give a run its own flags, and then the `RECORD_FLAGS` that are in `wanted`."""
    joined = ",".join([*own, *(flag for flag in RECORD_FLAGS if flag in wanted)])
    connection.exec_driver_sql("UPDATE runs SET flags = ? WHERE id = ?", (joined, run_id))
