"""Runs that are recorded from their `result.json`, because a restored database is older."""

from collections.abc import Mapping

from sqlalchemy import Connection, delete, func, insert, select

from funduswatch.analysis.naming import Identity
from funduswatch.analysis.record import RESULT_FILE, Document, Output
from funduswatch.clock import utc_now
from funduswatch.store import arrivals, changes
from funduswatch.store.history import record_event
from funduswatch.store.results import NewResult, write_result
from funduswatch.store.schema import (
    UNFINISHED,
    Priority,
    Status,
    attempts,
    events,
    models,
    names,
    outputs,
    results,
    runs,
)
from funduswatch.store.site import write_value


def end_of_records(connection: Connection) -> tuple[str, int]:
    """The time of the last event, and the highest run id that has been given out or skipped."""
    at = connection.scalar(select(events.c.at).order_by(events.c.id.desc()).limit(1))
    return at or utc_now(), changes.next_run_id(connection) - 1


def skip_ids(connection: Connection, last_id: int) -> None:
    write_value(connection, changes.FIRST_RUN_ID, last_id + 1)


def can_adopt(connection: Connection, document: Document, since: str) -> bool:
    """Whether a model of this site made the result, after `since` or for an unfinished run."""
    run = connection.execute(select(runs).where(runs.c.id == document["run_id"])).first()
    if run is None:
        is_newer = document["finished_at"] >= since
    else:
        is_same_file = run.source_sha256 == document["source"]["sha256"]
        is_newer = run.status in UNFINISHED and (is_same_file or run.status == Status.WAITING)
    return bool(is_newer and _model_id(connection, document))


def adopt(
    connection: Connection,
    document: Document,
    identity: Identity,
    files: Mapping[str, Output],
    result_dir: str,
    is_kept: bool,
    actor: str,
) -> None:
    """Record a run as done, as its document describes it."""
    run_id, source, received_at = document["run_id"], document["source"], document["received_at"]
    arrived = arrivals.Source(
        source["path"],
        identity,
        None,
        source["size_bytes"],
        source["sha256"],
        is_kept,
        received_at,
        Priority.BULK,
    )
    if connection.scalar(select(runs.c.id).where(runs.c.id == run_id)) is None:
        # A result of `reprocess` has the bytes and the time of its arrival's first run.
        first = select(func.min(runs.c.id)).where(
            runs.c.source_sha256 == arrived.sha256, runs.c.received_at == received_at
        )
        first = first.join(names, names.c.run_id == runs.c.id)
        arrival_id = connection.scalar(first.where(names.c.source_path == arrived.path))
        arrivals.open_run(connection, arrived, run_id=run_id)
        if arrival_id:
            changes.change_run(connection, run_id, arrival_id=arrival_id)
        else:
            arrivals.Sightings(connection).note(connection, arrived.path, None, run_id)
    for table in (attempts, outputs, results):
        connection.execute(delete(table).where(table.c.run_id == run_id))
    arrivals.fill_run(connection, run_id, arrived, Status.DONE, None)
    changes.change_run(connection, run_id, staged_status=None, publish=True)
    model_id = _model_id(connection, document)
    write_result(connection, NewResult(document, files, model_id), result_dir)
    for attempt in document["attempts"]:
        connection.execute(insert(attempts), {**attempt, "run_id": run_id})
    record_event(
        connection,
        Status.DONE,
        actor=actor,
        run_id=run_id,
        model_id=model_id,
        detail="read from the outbox after a restore",
        result_sha256=files[RESULT_FILE].sha256,
    )


def _model_id(connection: Connection, document: Document) -> int:
    """Zero if the site does not have the document's model."""
    query = select(models.c.id).where(models.c.sha256 == document["model"]["sha256"])
    return connection.scalar(query) or 0
