"""Changes to one run. Each statement is built once: building it costs more than running it."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from funduswatch.analysis.naming import Identity
from funduswatch.clock import utc_now
from funduswatch.imaging.dicom.facts import DicomFacts
from funduswatch.reasons import Reason
from funduswatch.store.history import record_event
from funduswatch.store.schema import Status, names, runs, sightings
from funduswatch.store.site import read_value

FIRST_RUN_ID = "first_run_id"

_RUN = update(runs).where(runs.c.id == bindparam("key"))
_NAMES = update(names).where(names.c.run_id == bindparam("key"))
_SIGHTING = update(sightings).where(sightings.c.run_id == bindparam("key"))
_STATUS = select(runs.c.status).where(runs.c.id == bindparam("key"))


def change_run(connection: Connection, run_id: int, **values: Any) -> None:
    connection.execute(_RUN, {"key": run_id, **values})


def change_names(connection: Connection, run_id: int, **values: Any) -> None:
    connection.execute(_NAMES, {"key": run_id, **values})


def look_again(connection: Connection, run_id: int, at: str | None) -> bool:
    """Have intake read the run's file then. False if a later file has taken its path."""
    return bool(connection.execute(_SIGHTING, {"key": run_id, "look_at": at}).rowcount)


def has_status(connection: Connection, run_id: int, status: Status) -> bool:
    """`forget` can take a run away at any moment, so each of the service's changes asks first."""
    return bool(connection.scalar(_STATUS, {"key": run_id}) == status)


def identify(
    connection: Connection, run_id: int, identity: Identity, dicom: DicomFacts | None
) -> None:
    change_run(connection, run_id, eye=identity.eye)
    change_names(
        connection,
        run_id,
        patient_id=identity.patient_id,
        patient_id_source=identity.patient_id_source,
        eye_source=identity.eye_source,
        patient_name=dicom.patient_name if dicom else None,
        dicom=asdict(dicom) if dicom else None,
    )


def end_run(
    connection: Connection, run_id: int, status: Status, reason: Reason | None, **values: Any
) -> None:
    """Give a run its last status, with the entry in the history."""
    values = {"finished_at": utc_now(), "staged_status": None, "not_before": None} | values
    change_run(connection, run_id, status=status, reason=reason, **values)
    record_event(connection, status, run_id=run_id, detail=reason)


def next_run_id(connection: Connection) -> int:
    """An id that no run has had, not even one that was lost with a database that was restored."""
    last = connection.scalar(select(func.max(runs.c.id))) or 0
    return int(max(last + 1, read_value(connection, FIRST_RUN_ID) or 0))
