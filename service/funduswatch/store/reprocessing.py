"""Runs of stored originals through another model, and what they found."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from sqlalchemy import Connection, Row, bindparam, func, select

from funduswatch.retina.tasks import VESSELS
from funduswatch.store import transitions
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.history import record_event
from funduswatch.store.registry import StoredModel
from funduswatch.store.results import used_model
from funduswatch.store.schema import UNFINISHED, Status, results, runs

Plan = Literal["queued", "already", "no_original"]

_CHUNK = 500
_OF_ARRIVAL = select(runs).where(runs.c.arrival_id == bindparam("key")).order_by(runs.c.id)
_RESULT = select(results).where(results.c.run_id == bindparam("key"))


@dataclass(frozen=True)
class Pair:
    """A new result beside the one that staff have."""

    run_id: int
    baseline_model: str
    """The label of the earlier result's model for the same task."""
    dice: float | None
    before: dict[str, Any]
    after: dict[str, Any]
    has_other_flags: bool


def select_arrivals(connection: Connection, wanted: RunFilter, limit: int | None) -> list[int]:
    """The newest arrivals that have a result which meets the filter."""
    arrivals: dict[int, None] = {}
    ids = matching_ids(connection, wanted)
    while chunk := list(itertools.islice(ids, _CHUNK)):
        found = select(runs.c.arrival_id, runs.c.status).where(runs.c.id.in_(chunk))
        arrivals |= {row[0]: None for row in connection.execute(found) if row[1] == Status.DONE}
    return sorted(arrivals, reverse=True)[:limit]


def enqueue(
    connection: Connection, arrival_id: int, model: StoredModel, publish: bool, actor: str
) -> Plan:
    """Queue an arrival for a model, unless that has been done, so that asking again resumes."""
    with_model = _OF_ARRIVAL.where((runs.c.requested_model_id == model.id) | used_model(model.id))
    detail = "publish" if publish else None
    queued = partial(record_event, connection, "reprocess_queued", actor=actor, detail=detail)
    for run in connection.execute(with_model, {"key": arrival_id}).all():
        if run.status in (*UNFINISHED, Status.DONE) and (run.publish or not publish):
            return "already"
        if not run.staged_status and transitions.publish_queued(connection, run.id):
            queued(run_id=run.id)
            return "already"
    first = transitions.read_run(connection, arrival_id)
    if first.status != Status.DONE or not first.original_kept:
        return "no_original"
    vessel_id = model.id if model.task == VESSELS else None
    run_id = transitions.queue_again(connection, arrival_id, model.id, vessel_id, publish)
    queued(run_id=run_id, model_id=model.id)
    return "queued"


def cancel(connection: Connection, arrival_id: int, model_id: int, actor: str) -> int:
    """End an arrival's runs for this model that have not started, and count them."""
    run_ids = [
        run.id
        for run in connection.execute(_OF_ARRIVAL, {"key": arrival_id})
        if (run.requested_model_id, run.status, run.staged_status)
        == (model_id, Status.QUEUED, None)
    ]
    for run_id in run_ids:
        transitions.cancel(connection, run_id, actor)
    return len(run_ids)


def count_unfinished(connection: Connection, model_id: int) -> int:
    """How many runs that were queued for this model have not ended."""
    query = select(func.count()).where(
        runs.c.status.in_(UNFINISHED), runs.c.requested_model_id == model_id
    )
    return connection.scalar(query) or 0


def pairs(
    connection: Connection, arrival_ids: Sequence[int], model: StoredModel, statuses: Counter[str]
) -> Iterator[Pair]:
    """Each arrival's latest run with the model, if it has a result. All go into `statuses`."""
    for arrival_id in arrival_ids:
        by_id = {run.id: run for run in connection.execute(_OF_ARRIVAL, {"key": arrival_id})}
        latest = [run for run in by_id.values() if run.requested_model_id == model.id]
        for run in latest[-1:]:
            statuses[run.status] += 1
            if run.status == Status.DONE and (pair := _pair(connection, run, by_id, model.task)):
                yield pair


def _pair(
    connection: Connection, run: Row[Any], by_id: dict[int, Row[Any]], task: str
) -> Pair | None:
    after = connection.execute(_RESULT, {"key": run.id}).one()
    before = connection.execute(_RESULT, {"key": after.baseline_run_id}).first()
    if before is None:
        return None
    query = "SELECT model FROM result_models WHERE run_id = ? AND task = ?"
    label = connection.exec_driver_sql(query, (before.run_id, task)).scalar() or "no model"
    measured = before.measurements, after.measurements
    return Pair(
        run.id, label, after.baseline_dice, *measured, by_id[before.run_id].flags != run.flags
    )
