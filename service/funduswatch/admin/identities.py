"""Reads the patient, eye and date of recorded photographs again, without analysing them again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from funduswatch.core.errors import RefusedError
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.pipeline.identity import Identity
from funduswatch.pipeline.naming import PathRules
from funduswatch.store import corrections, results
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter
from funduswatch.store.layout import Layout
from funduswatch.store.site import UNDATED_RUNS, read_value, write_value
from funduswatch.store.stored_files import matching_run_files

_BATCH_RUNS = 50


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Rereading:
    """A photograph for which today's settings give another identity than the records."""

    arrival_id: int
    source_path: str
    recorded: Identity
    found: Identity


def find_changes(database: Database, rules: PathRules, wanted: RunFilter) -> Iterator[Rereading]:
    """Each matching photograph whose identity would change, newest first."""
    for batch in matching_run_files(database, replace(wanted, arrivals_only=True)):
        with database.read() as connection:
            found = [reread(connection, rules, run.run_id) for run in reversed(batch)]
        yield from filter(None, found)


def reread(connection: Connection, rules: PathRules, arrival_id: int) -> Rereading | None:
    """What the path gives now. What the file itself or a correction gave stays as it is."""
    if not (runs := corrections.read_runs(connection, arrival_id)):
        return None
    run, recorded = runs[0], results.read_identity(connection, runs[0].id)
    # Release 0.1 did not keep the header's issuer there.
    header = run.dicom and DicomMetadata(**{"patient_issuer": recorded.patient_issuer} | run.dicom)
    found = rules.identify(run.source_path, header)
    if recorded.taken_at_source == "exif":
        found = replace(found, taken_at=recorded.taken_at, taken_at_source="exif")
    anatomy = (results.read_document(connection, run.id) or {}).get("anatomy", {})
    found = found.corrected(recorded.corrections).with_picture(anatomy.get("eye"))
    is_same = not recorded.differences(found)
    return None if is_same else Rereading(arrival_id, run.source_path, recorded, found)


def date_old_runs(database: Database, rules: PathRules) -> bool:
    """Give a batch of an earlier release's photographs their date and issuer, newest first.

    Returns whether any got on, which is not so once all are done, or while one is being worked on.
    """
    with database.read() as connection:
        if not (start := read_value(connection, UNDATED_RUNS)):
            return False
        runs = [
            found[0]
            for arrival_id in corrections.arrivals_up_to(connection, start, _BATCH_RUNS)
            if (found := corrections.read_runs(connection, arrival_id))
        ]
    read = {}
    for run in runs:
        header, exif_time = _read_original(database.layout, run.source_sha256)
        header = header or (run.dicom and DicomMetadata(**run.dicom))
        read[run.arrival_id] = run.id, rules.identify(run.source_path, header, exif_time)
    left = min(read, default=1) - 1
    with database.write() as connection:
        for arrival_id, (run_id, identity) in read.items():
            try:
                _complete(connection, arrival_id, run_id, identity)
            except corrections.BusyError:
                left = arrival_id
                break
            except RefusedError:
                continue  # Its record is altered, which `verify` reports.
        write_value(connection, UNDATED_RUNS, left)
    return bool(left < start)


def _complete(connection: Connection, arrival_id: int, run_id: int, read: Identity) -> None:
    if not corrections.read_runs(connection, arrival_id):
        return
    known = results.read_identity(connection, run_id)
    if known.taken_at_source is None:
        known = replace(known, taken_at=read.taken_at, taken_at_source=read.taken_at_source)
    if known.patient_issuer is None and known.patient_id_source != "correction":
        known = replace(known, patient_issuer=read.patient_issuer)
    corrections.complete(connection, arrival_id, known)


def _read_original(layout: Layout, sha256: str | None) -> tuple[DicomMetadata | None, str | None]:
    """A stored original's DICOM header or EXIF time, as far as it is still kept."""
    # Imported here, so that a service with nothing to date does without pydicom and Pillow.
    from funduswatch.imaging.dicom.source import read_metadata
    from funduswatch.imaging.formats.exif import read_exif_time

    if sha256:
        with suppress(FileNotFoundError), layout.original(sha256).open("rb") as file:
            header = read_metadata(file)
            return header, None if header else read_exif_time(file)
    return None, None
