"""The queue: choosing the next run, claiming it, and recovering from a crash."""

from collections.abc import Collection
from typing import Any

from pydantic.dataclasses import dataclass
from sqlalchemy import Connection, Row, bindparam, func, literal_column, or_, select

from funduswatch.core.clock import utc_now
from funduswatch.core.reasons import Reason
from funduswatch.store import transitions
from funduswatch.store.attempts import read_attempts
from funduswatch.store.erasure import lift_bar
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import Priority, Status, Step, identifiers, runs
from funduswatch.store.seen_files import look_again

# A crash of the service is rarely an image's fault, so only this many in a row count.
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
_CLAIMED = (
    select(
        runs,
        identifiers,
        runs.c.source_sha256.label("sha256"),
        func.coalesce(runs.c.source_bytes, 0).label("size_bytes"),
    )
    .join(identifiers, identifiers.c.run_id == runs.c.id)
    .where(runs.c.id == bindparam("key"))
)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class ClaimedRun:
    """A run that has just been marked as running."""

    run_id: int
    arrival_id: int
    source_path: str
    sha256: str | None
    size_bytes: int
    received_at: str
    camera: str | None
    publish: bool
    failure_count: int
    # The model that `reprocess` asked for. Other tasks get their active one.
    requested_model_id: int | None
    step: Step
    reason: Reason | None
    detail: str | None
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


def claim(connection: Connection, run_id: int) -> ClaimedRun | None:
    """Start a run. None if it is no longer queued."""
    if not transitions.start(connection, run_id):
        return None
    row = connection.execute(_CLAIMED, {"key": run_id}).mappings().one()
    return ClaimedRun(**row, attempts=tuple(read_attempts(connection, run_id)))


def recover(connection: Connection) -> int:
    """Queue the runs that a crash left running, and return how many there were."""
    running = connection.execute(select(runs).where(runs.c.status == Status.RUNNING)).all()
    for run in running:
        transitions.put_back(connection, run.id, "interrupted")
        record_event(connection, "interrupted", run_id=run.id)
        outcomes = [each["outcome"] for each in read_attempts(connection, run.id)]
        is_hopeless = outcomes[-_MAX_INTERRUPTIONS:] == ["interrupted"] * _MAX_INTERRUPTIONS
        if is_hopeless and not run.staged_status:
            detail = "the whole service stopped each time"
            transitions.give_up(connection, run.id, Reason.WORKER_CRASHED, detail)
    return len(running)


def count_queued(connection: Connection, priorities: Collection[Priority], limit: int) -> int:
    """The number of queued runs, counted up to `limit` so that a huge queue costs nothing."""
    queued = select(runs.c.id).where(
        runs.c.status == literal_column("'queued'"), runs.c.priority.in_(priorities)
    )
    return connection.scalar(select(func.count()).select_from(queued.limit(limit).subquery())) or 0


def is_staged(connection: Connection, run_id: int) -> bool:
    """Whether a run is between its two commits."""
    return connection.scalar(select(runs.c.staged_status).where(runs.c.id == run_id)) is not None


def retry(connection: Connection, layout: Layout, run_id: int, actor: str) -> bool:
    """Queue a run again or, without its original, have its file read again.

    False if neither can be done, or if the run has not ended in one of the `RETRIABLE` ways.
    """
    run = transitions.read_run(connection, run_id)
    if run.status not in transitions.RETRIABLE:
        return False
    sha256 = run.source_sha256
    if run.reason == Reason.ERASED_BEFORE:
        lift_bar(connection, sha256)
    is_stored = run.original_kept and read_verified(layout.original(sha256), sha256) is not None
    if not (is_stored or look_again(connection, run_id, utc_now())):
        return False
    transitions.retry(connection, run_id, Step.COMPUTE if is_stored else Step.FETCH, actor)
    return True
