"""Changes a photograph's patient, eye or date in all of its runs, with the history to show for it.

Each result's rows stay the content of its `result.json`. Where that content changes, the run is
marked as outdated, and `admin/amendments.py` then brings its folder into line.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from funduswatch.core.errors import RefusedError
from funduswatch.measures.flags import Flag
from funduswatch.pipeline.document import RESULT_FILE, hash_document, reconciled
from funduswatch.pipeline.identity import Changes, Identity
from funduswatch.store import photographs, results
from funduswatch.store.history import record_event
from funduswatch.store.integrity import differences_from_history
from funduswatch.store.schema import Status, corrections, identifiers, outdated_results, runs

MAX_REASON_CHARACTERS = 500
_RUNS: Any = (
    select(runs, identifiers.c.source_path, identifiers.c.dicom)
    .join(identifiers, identifiers.c.run_id == runs.c.id)
    .where(runs.c.arrival_id == bindparam("key"))
    .order_by(runs.c.is_current.desc(), runs.c.id)
)


class BusyError(RefusedError):
    """The photograph is being worked on, and can be changed in a moment."""


def read_runs(connection: Connection, arrival_id: int) -> Sequence[Row[Any]]:
    """A photograph's runs with their path and header, the current one first. None if forgotten."""
    return connection.execute(_RUNS, {"key": arrival_id}).all()


def arrival_of(connection: Connection, run_id: int) -> int:
    """The photograph that a run belongs to. Raises RefusedError if it is unknown or forgotten."""
    query = select(runs.c.arrival_id).where(runs.c.id == run_id, runs.c.status != Status.FORGOTTEN)
    if not (arrival_id := 0 < run_id < 2**63 and connection.scalar(query)):
        raise RefusedError(f"There is no run {run_id}, or it has been erased.")
    return int(arrival_id)


def arrivals_up_to(connection: Connection, last_id: int, limit: int) -> list[int]:
    """The newest photographs up to an id that have been judged, and not forgotten."""
    query = """
        SELECT id FROM runs NOT INDEXED
        WHERE id <= ? AND id = arrival_id AND status IN ('done', 'rejected', 'failed')
        ORDER BY id DESC LIMIT ?
    """
    return list(connection.exec_driver_sql(query, (last_id, limit)).scalars())


def correct(
    connection: Connection, arrival_id: int, changes: Changes, actor: str, reason: str
) -> None:
    """Set values as staff have given them. Raises RefusedError, with a message for staff."""
    if not 0 < len(reason := " ".join(reason.split())) <= MAX_REASON_CHARACTERS:
        raise RefusedError(f"Say why, in at most {MAX_REASON_CHARACTERS} characters.")
    if not (found := read_runs(connection, arrival_id)):
        raise RefusedError("There is no such photograph, or it has been erased.")
    known = results.read_identity(connection, found[0].id)
    # A side that only the picture gave can be confirmed.
    confirmable = ("eye",) if known.eye_source == "picture" else ()
    new = {k: v for k, v in changes.items() if v != getattr(known, k) or k in confirmable}
    if not new:
        raise RefusedError("Nothing would change: the records already say so.")
    restate(connection, arrival_id, known.corrected(new), actor, reason)


def restate(
    connection: Connection, arrival_id: int, identity: Identity, actor: str, reason: str
) -> None:
    """Give a photograph another identity. Its sign-off and comparisons no longer hold."""
    found = runs_at_rest(connection, arrival_id)
    earlier = results.read_identity(connection, found[0].id)
    detail = ", ".join(earlier.differences(identity)) or "confirmed"
    for run in found:
        about = {"run_id": run.id, "result_sha256": _apply(connection, run, identity)}
        record_event(connection, "corrected", actor=actor, detail=detail, **about)
        event_id = connection.exec_driver_sql("SELECT max(id) FROM events").scalar_one()
        why = {"earlier": asdict(earlier), "reason": reason}
        connection.execute(insert(corrections), {"event_id": event_id, "run_id": run.id, **why})
    connection.execute(update(runs).where(runs.c.arrival_id == arrival_id), {"sign_off_id": None})
    photographs.set_flag(connection, arrival_id, Flag.NOT_SAME_EYE, False)
    photographs.drop_comparisons(connection, [arrival_id])
    if found[0].status == Status.DONE:
        photographs.queue_comparison(connection, [arrival_id])
        photographs.check_copies(connection, found[0].source_sha256)


def complete(connection: Connection, arrival_id: int, identity: Identity) -> None:
    """Fill in the date and issuer that an earlier release did not read. It is no correction."""
    found = runs_at_rest(connection, arrival_id)
    if results.read_identity(connection, found[0].id) != identity:
        for run in found:
            if sha256 := _apply(connection, run, identity):
                record_event(connection, "dated", run_id=run.id, result_sha256=sha256)
        photographs.drop_comparisons(connection, [arrival_id], is_urgent=False)
    if identity.patient_id:
        photographs.check_copies(connection, found[0].source_sha256)


def outdated_ids(connection: Connection, limit: int = -1) -> list[int]:
    """The runs whose folders are still to be brought into line, lowest id first."""
    query = select(outdated_results.c.run_id).order_by(outdated_results.c.run_id).limit(limit)
    return list(connection.scalars(query))


def mark_amended(
    connection: Connection, run_id: int, sha256: str | None, result_dir: str | None
) -> None:
    """Record that a folder has the `result.json` with this hash, and is at `result_dir` if given.

    A run that has been corrected again meanwhile stays outdated.
    """
    if result_dir:
        results.set_identifiers(connection, run_id, result_dir=result_dir)
    recorded = results.read_outputs(connection, run_id).get(RESULT_FILE)
    if sha256 is None or recorded is None or recorded.sha256 == sha256:
        connection.execute(delete(outdated_results).where(outdated_results.c.run_id == run_id))


def runs_at_rest(connection: Connection, arrival_id: int) -> Sequence[Row[Any]]:
    """A job under way would overwrite the change, and a new hash would hide a falsified record."""
    found = read_runs(connection, arrival_id)
    for run in found:
        if run.status in (Status.WAITING, Status.RUNNING) or run.staged_status:
            raise BusyError("The photograph is being worked on. Try again in a moment.")
        if run.status == Status.DONE and not is_as_recorded(connection, run.id):
            raise RefusedError(f"The record of run {run.id} is altered. Run `funduswatch verify`.")
    return found


def is_as_recorded(connection: Connection, run_id: int) -> bool:
    """Whether a result's rows give the `result.json` whose hash the history has."""
    document = results.read_document(connection, run_id)
    file = results.read_outputs(connection, run_id).get(RESULT_FILE)
    is_as_hashed = document and file and hash_document(document) == file.sha256
    return bool(is_as_hashed) and not differences_from_history(connection, run_id)


def _apply(connection: Connection, run: Row[Any], identity: Identity) -> str | None:
    """Change one run. Returns the hash of its `result.json` if that is now another."""
    before = results.read_document(connection, run.id)
    header = run.dicom and identity.without_other_patient(run.dicom)
    results.identify(connection, run.id, identity, header)
    if before is None:
        return None
    # A result of release 0.1 states no date, and stays as it is unless staff correct it.
    states_date = "taken_at" in before or bool(identity.corrections)
    after = reconciled(results.read_document(connection, run.id, states_date) or {})
    return None if after == before else results.amend_result(connection, after)
