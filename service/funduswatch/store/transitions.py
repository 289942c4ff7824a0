"""Every change of a run's state. docs/architecture.md draws them.

Each is made in the caller's write transaction, with its event. `forget` can end a run at any
moment, so a transition does nothing, and returns False, unless the run has the status it starts in.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from funduswatch.core.clock import utc_now
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.pipeline.document import RESULT_FILE
from funduswatch.pipeline.identity import Identity
from funduswatch.pipeline.metadata import Refusal
from funduswatch.store import attempts, photographs, results
from funduswatch.store.history import SERVICE, record_event
from funduswatch.store.schema import UNFINISHED, Priority, Status, Step, identifiers, runs
from funduswatch.store.site import FIRST_RUN_ID, read_value

RETRIABLE = (Status.FAILED, Status.REJECTED, Status.SKIPPED)

_WAITING, _QUEUED, _RUNNING = ((status,) for status in UNFINISHED)
# Each statement is built once, because building it costs more than running it.
_READ = select(runs).where(runs.c.id == bindparam("key"))
_MOVE = update(runs).where(
    runs.c.id == bindparam("key"), runs.c.status.in_(bindparam("before", expanding=True))
)
_NEW_RUN, _NEW_IDENTIFIERS = insert(runs), insert(identifiers)
_LAST_ID = select(func.max(runs.c.id))


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class NewArrival:
    """A file as it was read, and the status and reason that this gives its run."""

    path: str
    identity: Identity
    dicom: DicomMetadata | None
    size_bytes: int
    sha256: str | None
    is_kept: bool
    seen_at: str
    priority: Priority
    status: Status
    refusal: Refusal | None = None
    camera: str | None = None
    """The name that its folder gives the camera."""


def read_run(connection: Connection, run_id: int) -> Row[Any]:
    """A run's row of `runs`."""
    return connection.execute(_READ, {"key": run_id}).one()


def next_run_id(connection: Connection) -> int:
    """An id that no run has had, not even one that was lost with a database that was restored."""
    last = connection.scalar(_LAST_ID) or 0
    return int(max(last + 1, read_value(connection, FIRST_RUN_ID) or 0))


def arrive(
    connection: Connection, file: NewArrival, run_id: int = 0, arrival_id: int | None = None
) -> int:
    """Open a run for a file, and return its id. A `forgotten` one gets no identifiers."""
    run_id = run_id or next_run_id(connection)
    _insert(connection, id=run_id, arrival_id=arrival_id or run_id, received_at=file.seen_at)
    if file.status is not Status.FORGOTTEN:
        raw = os.fsencode(file.path)
        text = raw.decode(errors="backslashreplace")
        spelling = {"source_path": text, "source_raw": None if text.encode() == raw else raw}
        connection.execute(_NEW_IDENTIFIERS, {"run_id": run_id, **spelling})
    record_event(connection, "arrived", run_id=run_id)
    _take_file(connection, run_id, file)
    return run_id


def renew(connection: Connection, run_id: int, file: NewArrival) -> None:
    """Give a run that has published nothing its file as it is now."""
    run = read_run(connection, run_id)
    if run.status == file.status == Status.SKIPPED and file.refusal == Refusal(run.reason):
        # A camera's log grows for ever, so this leaves no event.
        _move(connection, run_id, source_sha256=file.sha256, source_bytes=file.size_bytes)
    else:
        record_event(connection, "changed", run_id=run_id)
        _take_file(connection, run_id, file)


def supersede(connection: Connection, run_id: int, successor_id: int) -> None:
    """End the run of half a file. Its successor withdraws any notice when it has an outcome."""
    notice = select(identifiers.c.notice_path).where(identifiers.c.run_id == run_id)
    results.set_identifiers(connection, successor_id, notice_path=connection.scalar(notice))
    results.set_identifiers(connection, run_id, notice_path=None)
    attempts.end_attempt(connection, run_id, Status.SUPERSEDED)
    _end(connection, run_id, tuple(Status), Status.SUPERSEDED, read_run(connection, run_id).reason)


def stop_waiting(connection: Connection, run_id: int) -> bool:
    """Queue the notice of a run whose file will not be finished, or cannot be fetched again."""
    lost = {"reason": Reason.ORIGINAL_LOST, "original_kept": False}
    values = lost if read_run(connection, run_id).step == Step.FETCH else {}
    return _move(connection, run_id, _WAITING, status=Status.QUEUED, step=Step.NOTIFY, **values)


def lose_file(connection: Connection, run_id: int) -> bool:
    """Skip a waiting run whose unfinished file has been removed."""
    if is_ended := _end(connection, run_id, _WAITING, Status.SKIPPED, Reason.REMOVED):
        results.set_identifiers(connection, run_id, detail=None)
    return is_ended


def start(connection: Connection, run_id: int) -> bool:
    """Mark a queued run as running. Its attempt is on record before any worker sees the bytes."""
    if is_started := _move(connection, run_id, _QUEUED, status=Status.RUNNING, not_before=None):
        run = read_run(connection, run_id)
        if run.step == Step.COMPUTE and run.staged_status is None:
            attempts.begin_attempt(connection, run_id)
    return is_started


def put_back(connection: Connection, run_id: int, outcome: str = "postponed") -> bool:
    """Queue a running run again at no cost to it. What it has staged stays staged."""
    attempts.end_attempt(connection, run_id, outcome)
    return _move(connection, run_id, _RUNNING, status=Status.QUEUED)


def fail_attempt(
    connection: Connection, run_id: int, reason: Reason, detail: str, pause_seconds: float | None
) -> None:
    """Count a failed attempt. The run is tried again after the pause or, without one, given up."""
    attempts.end_attempt(connection, run_id, reason, detail)
    run = read_run(connection, run_id)
    counted = {"failure_count": run.failure_count + 1, "status": Status.QUEUED}
    if _move(connection, run_id, _RUNNING, **counted):
        record_event(connection, "attempt_failed", run_id=run_id, detail=reason)
        if pause_seconds is None:
            give_up(connection, run_id, reason, detail)
        elif run.step == Step.COMPUTE:
            _move(connection, run_id, not_before=utc_now(pause_seconds))


def give_up(connection: Connection, run_id: int, reason: Reason, detail: str) -> bool:
    """Give a queued or running run a reason in place of a result, unless it has one already."""
    if is_new := read_run(connection, run_id).step == Step.COMPUTE and _move(
        connection, run_id, _QUEUED + _RUNNING, step=Step.NOTIFY, reason=reason
    ):
        attempts.end_attempt(connection, run_id, reason)
        results.set_identifiers(connection, run_id, detail=detail)
    return is_new


def await_copy(connection: Connection, run_id: int) -> None:
    """Let a run whose file a worker has found unfinished wait for the rest."""
    if _move(connection, run_id, _RUNNING, status=Status.WAITING, step=Step.FINISH_COPY):
        record_event(
            connection, "waiting", run_id=run_id, detail=read_run(connection, run_id).reason
        )


def stage_result(connection: Connection, result: results.NewResult, result_dir: str | None) -> bool:
    """Record a result that is staged for `result_dir`: the first of its two commits.

    After a crash, this is enough to finish the rename, or to see that it has happened.
    """
    run_id = result.document["run_id"]
    if is_staged := _move(connection, run_id, _RUNNING, staged_status=Status.DONE):
        attempts.end_attempt(connection, run_id, Status.DONE, at=result.document["finished_at"])
        results.write_result(connection, result, result_dir)
        if result.vessel_map and result_dir:
            photographs.keep_map(
                connection, read_run(connection, run_id).arrival_id, result.vessel_map
            )
    return is_staged


def stage_notice(connection: Connection, run_id: int, reason: Reason, path: str) -> bool:
    """Like `stage_result`, for the notice at `path`."""
    staged = {"staged_status": reason.status, "finished_at": utc_now()}
    if is_staged := _move(connection, run_id, _RUNNING, **staged):
        results.set_identifiers(connection, run_id, notice_path=path)
    return is_staged


def unstage(connection: Connection, run_id: int) -> None:
    """Take back the first commit, because what was staged will never reach the outbox."""
    if _move(connection, run_id, _RUNNING, staged_status=None, finished_at=None):
        results.delete_result(connection, run_id)


def commit(connection: Connection, run_id: int, actor: str = SERVICE) -> Status | None:
    """The second commit: give a run the status that it staged. None if it has been forgotten."""
    run = read_run(connection, run_id)
    if not _move(connection, run_id, _RUNNING, status=run.staged_status, staged_status=None):
        return None
    file = results.read_outputs(connection, run_id).get(RESULT_FILE)
    about = {"model_id": run.model_id, "detail": run.reason, "result_sha256": file and file.sha256}
    record_event(connection, run.staged_status, actor=actor, run_id=run_id, **about)
    if run.staged_status == Status.DONE:
        photographs.take_result(connection, run)
    return Status(run.staged_status)


def end_without_notice(connection: Connection, run_id: int, reason: Reason) -> None:
    """End a run that is skipped, was reprocessed, or whose notice cannot be written."""
    if _end(connection, run_id, _RUNNING, Status(reason.status), reason):
        results.set_identifiers(connection, run_id, notice_path=None)


def retry(connection: Connection, run_id: int, step: Step, actor: str) -> None:
    """Take up a run that ended without a result. `step` is COMPUTE or FETCH."""
    reason = read_run(connection, run_id).reason
    status = Status.WAITING if step is Step.FETCH else Status.QUEUED
    fresh = {"reason": None, "failure_count": 0, "finished_at": None}
    if _move(connection, run_id, RETRIABLE, status=status, step=step, **fresh):
        results.set_identifiers(connection, run_id, detail=None)
        connection.exec_driver_sql("DELETE FROM expired_results WHERE run_id = ?", (run_id,))
        record_event(connection, "retried", actor=actor, run_id=run_id, detail=reason)


def queue_again(
    connection: Connection, like_id: int, requested_id: int, model_id: int | None, publish: bool
) -> int:
    """Queue one more run of an arrival for the model `requested_id`, and return its id.

    `model_id` is the vessel model, if that is known already.
    """
    like, run_id = read_run(connection, like_id), next_run_id(connection)
    inherited = ("arrival_id", "source_sha256", "source_bytes", "received_at", "camera")
    values = {name: getattr(like, name) for name in (*inherited, "eye", "taken_at")}
    values |= {"status": Status.QUEUED, "priority": Priority.REPROCESS, "original_kept": True}
    values |= {"requested_model_id": requested_id, "model_id": model_id, "publish": publish}
    _insert(connection, id=run_id, **values)
    named = connection.execute(select(identifiers).where(identifiers.c.run_id == like_id)).one()
    connection.execute(_NEW_IDENTIFIERS, named._asdict() | {"run_id": run_id, "result_dir": None})
    return run_id


def publish_queued(connection: Connection, run_id: int) -> bool:
    """Have a queued trial go to the outbox after all."""
    return _move(connection, run_id, _QUEUED, publish=True)


def cancel(connection: Connection, run_id: int, actor: str) -> None:
    """Skip a queued run of `reprocess`."""
    record_event(connection, "reprocess_cancelled", actor=actor, run_id=run_id)
    _end(connection, run_id, _QUEUED, Status.SKIPPED, Reason.CANCELLED)


def adopt(
    connection: Connection, result: results.NewResult, folder: str | None, actor: str
) -> None:
    """Finish an unfinished run with a result that was made outside the queue."""
    run_id, publish = result.document["run_id"], folder is not None
    results.delete_result(connection, run_id)
    _move(connection, run_id, UNFINISHED, status=Status.RUNNING, reason=None, publish=publish)
    attempts.replace_attempts(connection, run_id, result.document["attempts"])
    stage_result(connection, result, folder)
    commit(connection, run_id, actor)


def catch_up(connection: Connection, later: Row[Any]) -> None:
    """In a backup, give a run that keeps its original the end that it has reached since."""
    if connection.scalar(select(runs.c.original_kept).where(runs.c.id == later.id)):
        _end(connection, later.id, tuple(Status), Status(later.status), later.reason)
        _move(connection, later.id, finished_at=later.finished_at, original_kept=False)


def drop_original(connection: Connection, run_id: int, actor: str) -> None:
    """Record that retention has taken a run's original."""
    _move(connection, run_id, original_kept=False)
    record_event(connection, "original_expired", actor=actor, run_id=run_id)


def forget(connection: Connection, run_id: int, actor: str, why: str) -> None:
    """End any run as forgotten. `erasure.forget_runs` erases what it held."""
    finished_at = read_run(connection, run_id).finished_at or utc_now()
    _move(connection, run_id, status=Status.FORGOTTEN, original_kept=False, finished_at=finished_at)
    record_event(connection, Status.FORGOTTEN, actor=actor, run_id=run_id, detail=why)


def _move(
    connection: Connection, run_id: int, before: Sequence[Status] = tuple(Status), **values: object
) -> bool:
    return bool(connection.execute(_MOVE, {"key": run_id, "before": before, **values}).rowcount)


def _end(
    connection: Connection,
    run_id: int,
    before: Sequence[Status],
    status: Status,
    reason: str | None,
) -> bool:
    """A skipped run keeps no original."""
    values = {"finished_at": utc_now(), "staged_status": None, "not_before": None}
    dropped = {"original_kept": False} if status is Status.SKIPPED else {}
    if is_ended := _move(
        connection, run_id, before, status=status, reason=reason, **values, **dropped
    ):
        record_event(connection, status, run_id=run_id, detail=reason)
    return is_ended


def _insert(connection: Connection, **values: object) -> None:
    usual: dict[str, object] = {
        "status": Status.WAITING,
        "step": Step.COMPUTE,
        "priority": Priority.CAPTURE,
    }
    unused = {"publish": True, "failure_count": 0, "original_kept": False}
    usual["is_current"] = values["id"] == values["arrival_id"]
    connection.execute(_NEW_RUN, usual | unused | values)


def _take_file(connection: Connection, run_id: int, file: NewArrival) -> None:
    reason = file.refusal.reason if file.refusal else None
    is_waiting = file.status is Status.WAITING
    _move(
        connection,
        run_id,
        status=file.status,
        step=Step.FINISH_COPY if is_waiting else Step.NOTIFY if reason else Step.COMPUTE,
        reason=reason,
        not_before=None,
        finished_at=None,
        priority=file.priority,
        received_at=file.seen_at,
        source_sha256=file.sha256,
        source_bytes=file.size_bytes,
        original_kept=file.is_kept,
        camera=file.camera,
    )
    if file.status is not Status.FORGOTTEN:
        results.identify_file(connection, run_id, file.identity, file.dicom)
        results.set_identifiers(
            connection, run_id, detail=file.refusal.detail if file.refusal else None
        )
    if file.status not in UNFINISHED:
        _end(connection, run_id, tuple(Status), file.status, reason)
