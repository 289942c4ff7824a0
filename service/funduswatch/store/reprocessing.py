"""Runs of stored originals through another model, and what they found."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Row, bindparam, func, insert, select

from funduswatch.reasons import Reason
from funduswatch.store.changes import change_run, end_run, next_run_id
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.history import record_event
from funduswatch.store.schema import UNFINISHED, Priority, Status, names, results, runs

Plan = Literal["queued", "already", "no_original"]

_CHUNK = 500
_OF_ARRIVAL = select(runs).where(runs.c.arrival_id == bindparam("key")).order_by(runs.c.id)
_NAMES = select(names).where(names.c.run_id == bindparam("key"))
_RESULT = select(results).where(results.c.run_id == bindparam("key"))
_NEW_RUN, _NEW_NAMES = insert(runs), insert(names)
_INHERITED = ("arrival_id", "source_sha256", "source_bytes", "received_at", "camera", "eye")


@dataclass(frozen=True)
class Pair:
    """A new result beside the one that staff have."""

    run_id: int
    baseline_model_id: int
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
    connection: Connection, arrival_id: int, model_id: int, publish: bool, actor: str
) -> Plan:
    """Queue an arrival for a model, unless that has been done, so that asking again resumes."""
    earlier = connection.execute(_OF_ARRIVAL, {"key": arrival_id}).all()
    for run in earlier:
        if run.model_id != model_id or run.status not in (*UNFINISHED, Status.DONE):
            continue
        if run.publish or not publish:
            return "already"
        if run.status == Status.QUEUED and not run.staged_status:
            change_run(connection, run.id, publish=True)
            record_event(
                connection, "reprocess_queued", actor=actor, run_id=run.id, detail="publish"
            )
            return "already"
    first = earlier[0]
    if first.status != Status.DONE or not first.original_kept:
        return "no_original"
    run_id = add_run(connection, first.id, model_id, publish)
    detail = "publish" if publish else None
    record_event(
        connection, "reprocess_queued", actor=actor, run_id=run_id, model_id=model_id, detail=detail
    )
    return "queued"


def add_run(connection: Connection, like_run_id: int, model_id: int, publish: bool) -> int:
    """Queue one more run of the arrival that `like_run_id` belongs to, and return its id."""
    like = connection.execute(select(runs).where(runs.c.id == like_run_id)).one()
    run_id = next_run_id(connection)
    values = {name: getattr(like, name) for name in _INHERITED}
    values |= {"status": Status.QUEUED, "priority": Priority.REPROCESS, "model_id": model_id}
    values |= {"id": run_id, "publish": publish, "strikes": 0, "original_kept": True}
    connection.execute(_NEW_RUN, values)
    named = connection.execute(_NAMES, {"key": like_run_id}).mappings().one()
    connection.execute(_NEW_NAMES, {**named, "run_id": run_id, "result_dir": None})
    return run_id


def cancel(connection: Connection, arrival_id: int, model_id: int, actor: str) -> int:
    """End an arrival's runs with this model that have not started, and count them."""
    run_ids = [
        run.id
        for run in connection.execute(_OF_ARRIVAL, {"key": arrival_id})
        if run.priority == Priority.REPROCESS
        and (run.model_id, run.status, run.staged_status) == (model_id, Status.QUEUED, None)
    ]
    for run_id in run_ids:
        record_event(connection, "reprocess_cancelled", actor=actor, run_id=run_id)
        end_run(connection, run_id, Status.SKIPPED, Reason.CANCELLED, original_kept=False)
    return len(run_ids)


def count_unfinished(connection: Connection, model_id: int) -> int:
    query = select(func.count()).where(
        runs.c.status.in_(UNFINISHED),
        runs.c.priority == Priority.REPROCESS,
        runs.c.model_id == model_id,
    )
    return connection.scalar(query) or 0


def pairs(
    connection: Connection, arrival_ids: Sequence[int], model_id: int, statuses: Counter[str]
) -> Iterator[Pair]:
    """Each arrival's latest run with the model, if it has a result. All go into `statuses`."""
    for arrival_id in arrival_ids:
        by_id = {run.id: run for run in connection.execute(_OF_ARRIVAL, {"key": arrival_id})}
        latest = [
            run for run in by_id.values() if run.model_id == model_id and run.id != arrival_id
        ]
        for run in latest[-1:]:
            statuses[run.status] += 1
            if run.status == Status.DONE and (pair := _pair(connection, run, by_id)):
                yield pair


def _pair(connection: Connection, run: Row[Any], by_id: dict[int, Row[Any]]) -> Pair | None:
    after = connection.execute(_RESULT, {"key": run.id}).one()
    before = connection.execute(_RESULT, {"key": after.baseline_run_id}).first()
    if before is None:
        return None
    baseline = by_id[before.run_id]
    return Pair(
        run.id,
        baseline.model_id,
        after.baseline_dice,
        before.measurements,
        after.measurements,
        baseline.flags != run.flags,
    )


def published_folder(connection: Connection, run_id: int) -> str | None:
    folder: str | None = connection.execute(_NAMES, {"key": run_id}).one().result_dir
    return folder
