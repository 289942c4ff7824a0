"""The queue: taking a run, and putting it back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, literal_column, or_, select, update

from funduswatch.clock import utc_now
from funduswatch.reasons import Reason
from funduswatch.store.changes import change_names, change_run, has_status
from funduswatch.store.history import record_event
from funduswatch.store.schema import Priority, Status, attempts, names, runs

# A crash of the service is rarely an image's fault, so it is no strike. But it must have an end.
_MAX_INTERRUPTIONS = 20

_READY = (
    select(runs.c.id, runs.c.received_at)
    .where(
        # Spelled out, or SQLite would not use the index that holds only the queue.
        runs.c.status == literal_column("'queued'"),
        runs.c.priority == bindparam("priority"),
        or_(runs.c.not_before.is_(None), runs.c.not_before <= bindparam("now")),
        func.coalesce(runs.c.source_sha256, "").not_in(bindparam("busy", expanding=True)),
    )
    .limit(1)
)
_OLDEST = _READY.order_by(runs.c.received_at)
_NEWEST = _READY.order_by(runs.c.received_at.desc())
_JOB = (
    select(runs, names.c.source_path, names.c.result_dir, names.c.notice_path, names.c.detail)
    .join(names, names.c.run_id == runs.c.id)
    .where(runs.c.id == bindparam("key"))
)
_ATTEMPTS = (
    select(*(column for column in attempts.c if column.name != "run_id"))
    .where(attempts.c.run_id == bindparam("key"))
    .order_by(attempts.c.number)
)
_NEW_ATTEMPT = insert(attempts)
_END_ATTEMPT = update(attempts).where(
    attempts.c.run_id == bindparam("key"), attempts.c.finished_at.is_(None)
)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Job:
    run_id: int
    arrival_id: int
    source_path: str
    sha256: str | None
    size_bytes: int
    received_at: str
    publish: bool
    strikes: int
    # The model that `reprocess` asked for. Other runs get the active one.
    model_id: int | None
    # Set if only the notice is still to be written.
    reason: Reason | None
    detail: str
    # Set if an earlier attempt got as far as staging, with the path that it chose.
    staged_status: Status | None
    result_dir: str | None
    notice_path: str | None
    attempts: tuple[dict[str, Any], ...]

    @property
    def is_reprocess(self) -> bool:
        return self.run_id != self.arrival_id


def choose(
    connection: Connection, newest: bool, busy: Collection[str], priorities: Collection[Priority]
) -> int | None:
    """The newest capture, or the oldest arrival of any kind. Reprocessing comes after both.

    Alternating the two lets a capture overtake any backlog, and still drains the backlog. Bytes
    that are `busy` wait, so that they are computed once.
    """
    values = {"now": utc_now(), "busy": list(busy)}
    heads: list[Row[Any, Any]] = []
    for priority in sorted(priorities):
        if heads and (newest or priority is Priority.REPROCESS):
            break
        query = _NEWEST if newest else _OLDEST
        heads += connection.execute(query, {"priority": priority, **values}).all()
    return min(heads, key=lambda head: head.received_at).id if heads else None


def claim(connection: Connection, run_id: int) -> Job | None:
    """Mark a run as running. Its attempt is on record before any worker sees the bytes."""
    row = connection.execute(_JOB, {"key": run_id}).first()
    if row is None or row.status != Status.QUEUED:
        return None
    change_run(connection, run_id, status=Status.RUNNING, not_before=None)
    tried = read_attempts(connection, run_id)
    if row.reason is None and row.staged_status is None:
        tried.append({"number": len(tried) + 1, "started_at": utc_now()})
        connection.execute(_NEW_ATTEMPT, {"run_id": run_id, **tried[-1]})
    return Job(
        run_id=run_id,
        arrival_id=row.arrival_id,
        source_path=row.source_path,
        sha256=row.source_sha256,
        size_bytes=row.source_bytes,
        received_at=row.received_at,
        publish=row.publish,
        strikes=row.strikes,
        model_id=row.model_id if row.arrival_id != run_id else None,
        reason=Reason(row.reason) if row.reason else None,  # type: ignore[call-arg]  # A look-up.
        detail=row.detail or "",
        staged_status=Status(row.staged_status) if row.staged_status else None,
        result_dir=row.result_dir,
        notice_path=row.notice_path,
        attempts=tuple(tried),
    )


def read_attempts(connection: Connection, run_id: int) -> list[dict[str, Any]]:
    return [dict(each) for each in connection.execute(_ATTEMPTS, {"key": run_id}).mappings()]


def end_attempt(
    connection: Connection,
    run_id: int,
    outcome: str,
    error: str | None = None,
    at: str | None = None,
) -> None:
    values = {"finished_at": at or utc_now(), "outcome": outcome, "error": error}
    connection.execute(_END_ATTEMPT, {"key": run_id, **values})


def put_back(connection: Connection, run_id: int, outcome: str = "postponed") -> None:
    """Queue a run again at no cost to it. What it has staged stays staged."""
    end_attempt(connection, run_id, outcome)
    if has_status(connection, run_id, Status.RUNNING):
        change_run(connection, run_id, status=Status.QUEUED)


def strike(
    connection: Connection, job: Job, reason: Reason, detail: str, pause_seconds: float | None
) -> None:
    """Count a failed attempt. The run is tried again after the pause or, without one, fails."""
    end_attempt(connection, job.run_id, reason, detail)
    if not has_status(connection, job.run_id, Status.RUNNING):
        return
    record_event(connection, "attempt_failed", run_id=job.run_id, detail=reason)
    change_run(connection, job.run_id, status=Status.QUEUED, strikes=job.strikes + 1)
    if connection.scalar(select(runs.c.reason).where(runs.c.id == job.run_id)):
        # The file has its own reason already, and only the notice went wrong.
        return
    if pause_seconds is None:
        change_run(connection, job.run_id, reason=reason)
        change_names(connection, job.run_id, detail=detail)
    else:
        change_run(connection, job.run_id, not_before=utc_now(pause_seconds))


def recover(connection: Connection) -> int:
    """Queue the runs that a crash left running, and return how many there were."""
    running = connection.execute(select(runs).where(runs.c.status == Status.RUNNING)).all()
    for run in running:
        put_back(connection, run.id, "interrupted")
        record_event(connection, "interrupted", run_id=run.id)
        outcomes = [each.outcome for each in connection.execute(_ATTEMPTS, {"key": run.id})]
        is_hopeless = outcomes[-_MAX_INTERRUPTIONS:] == ["interrupted"] * _MAX_INTERRUPTIONS
        if is_hopeless and not run.reason and not run.staged_status:
            change_run(connection, run.id, reason=Reason.WORKER_CRASHED)
            change_names(connection, run.id, detail="the whole service stopped each time")
    return len(running)


def count_queued(connection: Connection, priorities: Collection[Priority], limit: int) -> int:
    """Counts no further than `limit`, so that a huge queue costs nothing to report."""
    queued = select(runs.c.id).where(
        runs.c.status == literal_column("'queued'"), runs.c.priority.in_(priorities)
    )
    return connection.scalar(select(func.count()).select_from(queued.limit(limit).subquery())) or 0
