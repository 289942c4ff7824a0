"""Taking up runs that ended without a result."""

from sqlalchemy import Connection, select

from funduswatch.clock import utc_now
from funduswatch.reasons import Reason
from funduswatch.store.changes import change_names, change_run, look_again
from funduswatch.store.erased_files import lift_bar
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import Status, runs

RETRIABLE = (Status.FAILED, Status.REJECTED, Status.SKIPPED)


def retry(connection: Connection, layout: Layout, run_id: int, actor: str) -> bool:
    """Queue a run again or, without its original, have intake read its file again.

    False if neither can be done, or if the run has not ended in one of the `RETRIABLE` ways.
    """
    run = connection.execute(select(runs).where(runs.c.id == run_id)).one()
    if run.status not in RETRIABLE:
        return False
    sha256 = run.source_sha256
    if run.reason == Reason.ERASED_BEFORE:
        lift_bar(connection, sha256)
    if run.original_kept and read_verified(layout.original(sha256), sha256) is not None:
        status = Status.QUEUED
    elif look_again(connection, run_id, utc_now()):
        status = Status.WAITING
    else:
        return False
    change_run(connection, run_id, status=status, reason=None, strikes=0, finished_at=None)
    change_names(connection, run_id, detail=None)
    connection.exec_driver_sql("DELETE FROM expired_results WHERE run_id = ?", (run_id,))
    record_event(connection, "retried", actor=actor, run_id=run_id, detail=run.reason)
    return True
