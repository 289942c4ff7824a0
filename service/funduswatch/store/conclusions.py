"""Recording a run's outcome, in two commits with the rename into the outbox between them.

The first says what is staged and where it will go. After a crash, that is enough to finish the
rename, or to see that it has happened. The second commit only changes the status.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, select

from funduswatch.analysis.facts import Refusal
from funduswatch.analysis.naming import Identity
from funduswatch.analysis.record import RESULT_FILE, Output
from funduswatch.reasons import Reason
from funduswatch.store.changes import change_names, change_run, has_status, identify
from funduswatch.store.history import record_event
from funduswatch.store.queue import end_attempt
from funduswatch.store.results import NewResult, read_outputs, write_result
from funduswatch.store.schema import Status, names, outputs, results, runs

_STAGED = (
    select(runs.c.staged_status, runs.c.reason, runs.c.model_id, outputs.c.sha256)
    .outerjoin(outputs, (outputs.c.run_id == runs.c.id) & (outputs.c.name == RESULT_FILE))
    .where(runs.c.id == bindparam("key"), runs.c.status == Status.RUNNING)
)
_DONE = (
    select(runs, names.c.result_dir, names.c.dicom, results.c.facts, results.c.measurements)
    .join(names, names.c.run_id == runs.c.id)
    .join(results, results.c.run_id == runs.c.id)
    # An expression, so that SQLite picks the other condition's index, which is far more selective.
    .where(runs.c.status.concat("") == Status.DONE)
)
_SAME = (
    _DONE.where(runs.c.source_sha256 == bindparam("sha256"), runs.c.recipe == bindparam("recipe"))
    .order_by(runs.c.id.desc())
    .limit(3)
)


@dataclass(frozen=True, repr=False)
class Earlier:
    """A result that was recorded before. Its files may have been moved or altered since."""

    run_id: int
    model_id: int
    # None if it was not published.
    result_dir: str | None
    outputs: Mapping[str, Output]
    plain_facts: dict[str, Any]


def stage_result(
    connection: Connection, run_id: int, result: NewResult, result_dir: str | None
) -> None:
    end_attempt(connection, run_id, Status.DONE, at=result.document["finished_at"])
    write_result(connection, result, result_dir)
    change_run(connection, run_id, staged_status=Status.DONE)


def note_refusal(connection: Connection, run_id: int, refusal: Refusal, identity: Identity) -> None:
    """Record a worker's verdict. The run is still `running` afterwards."""
    end_attempt(connection, run_id, refusal.reason)
    if refusal.dicom:
        identify(connection, run_id, identity, refusal.dicom)
    change_names(connection, run_id, detail=refusal.detail)
    change_run(connection, run_id, reason=refusal.reason)


def stage_notice(connection: Connection, run_id: int, reason: Reason, path: str, at: str) -> None:
    change_names(connection, run_id, notice_path=path)
    change_run(connection, run_id, staged_status=reason.status, finished_at=at)


def commit_staged(connection: Connection, run_id: int) -> Status | None:
    """Give a run the status that it staged. None if it has been forgotten meanwhile."""
    if (row := connection.execute(_STAGED, {"key": run_id}).first()) is None:
        return None
    change_run(connection, run_id, status=row.staged_status, staged_status=None)
    record_event(
        connection,
        row.staged_status,
        run_id=run_id,
        model_id=row.model_id,
        detail=row.reason,
        result_sha256=row.sha256,
    )
    return Status(row.staged_status)


def unstage(connection: Connection, run_id: int) -> None:
    """Take back the first commit, because what was staged will never reach the outbox."""
    if not has_status(connection, run_id, Status.RUNNING):
        return
    for table in (results, outputs):
        connection.execute(delete(table).where(table.c.run_id == run_id))
    cleared = dict.fromkeys(["staged_status", "recipe", "mask_sha256", "flags", "finished_at"])
    change_run(connection, run_id, **cleared)
    change_names(connection, run_id, result_dir=None)


def is_staged(connection: Connection, run_id: int) -> bool:
    return connection.scalar(select(runs.c.staged_status).where(runs.c.id == run_id)) is not None


def same_results(connection: Connection, sha256: str, recipe: str) -> list[Earlier]:
    """The latest results from the same bytes, model and settings."""
    rows = connection.execute(_SAME, {"sha256": sha256, "recipe": recipe}).all()
    return [_earlier(connection, row) for row in rows]


def baseline(connection: Connection, arrival_id: int, model_id: int) -> Earlier | None:
    """What staff last got for this arrival from any other model."""
    query = _DONE.where(
        runs.c.arrival_id == arrival_id, runs.c.publish, runs.c.model_id != model_id
    )
    row = connection.execute(query.order_by(runs.c.id.desc()).limit(1)).first()
    return _earlier(connection, row) if row else None


def _earlier(connection: Connection, row: Row[Any]) -> Earlier:
    return Earlier(
        row.id,
        row.model_id,
        row.result_dir,
        read_outputs(connection, row.id),
        row.facts | {"measurements": row.measurements, "dicom": row.dicom},
    )
