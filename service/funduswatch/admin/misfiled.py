"""What `forget` does to the files of photographs that a correction has taken from the patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from funduswatch.admin.amendments import amend_results
from funduswatch.admin.folders import staff_group_id
from funduswatch.admin.removal import Remover
from funduswatch.core.errors import RefusedError
from funduswatch.core.settings import Settings
from funduswatch.delivery.naming import result_paths
from funduswatch.delivery.survey import Stray
from funduswatch.pipeline.naming import PathRules
from funduswatch.store import corrections, misfiled, results
from funduswatch.store.database import Database
from funduswatch.store.history import operator
from funduswatch.store.misfiled import Misfiled
from funduswatch.store.stored_files import RunFiles, read_run_files


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Outcome:
    """What could not be done, for the operator."""

    refused: dict[int, str]
    """By arrival: why a photograph still names the patient."""
    gone: list[int]
    """Runs whose result is nowhere in the outbox, and so could not be rewritten."""


def erase_former_patient(
    settings: Settings,
    database: Database,
    patient_id: str,
    photographs: Sequence[Misfiled],
    strays: Mapping[int, Sequence[Stray]],
    why: str,
) -> Outcome:
    """Take a patient out of these photographs' records and results.

    `strays` has their moved and copied results by run. The caller holds the `maintenance` lock.
    """
    remover, rules, refused = Remover(settings, database), PathRules.from_settings(settings), {}
    for photograph in photographs:
        try:
            _clear_files(database, remover, rules, patient_id, photograph, strays)
        except RefusedError as error:
            refused[photograph.arrival_id] = str(error)
    amend_results(settings, database, staff_group_id(settings))
    cleared = [each for each in photographs if each.arrival_id not in refused]
    gone = [r.run_id for each in cleared for r in runs_of(database, each) if remover.is_absent(r)]
    with database.write() as connection:
        for run_id in gone:
            # Its last path can name the patient. `republish` makes it again at this one.
            if document := results.read_document(connection, run_id):
                results.set_identifiers(connection, run_id, result_dir=next(result_paths(document)))
        for photograph in cleared:
            misfiled.erase_corrections(connection, photograph, patient_id, operator(), why)
    return Outcome(refused, gone)


def runs_of(database: Database, photograph: Misfiled) -> list[RunFiles]:
    """The photograph's runs, lowest id first."""
    with database.read() as connection:
        found = corrections.read_runs(connection, photograph.arrival_id)
        return read_run_files(connection, [run.id for run in found])


def _clear_files(
    database: Database,
    remover: Remover,
    rules: PathRules,
    patient_id: str,
    photograph: Misfiled,
    strays: Mapping[int, Sequence[Stray]],
) -> None:
    """Remove the copies and notices that name the patient, and then the path."""
    runs, moved_to = runs_of(database, photograph), {}
    for run in runs:
        copies = list(strays.get(run.run_id, ()))
        only = [stray for stray in copies if stray.document and stray.path != "."][:1]
        if only and remover.is_absent(run):
            moved_to[run.run_id] = only[0].path
            copies.remove(only[0])
        if not photograph.is_in_source:
            copies = [s for s in copies if (s.document or {}).get("patient_id") == patient_id]
        remover.remove_strays(copies)
        if photograph.is_in_source and run.notice_path:
            remover.remove_remains(run)
    if photograph.is_in_source and runs:
        path = _camera_folder(rules, str(runs[0].source_path)) + f"erased-{photograph.arrival_id}"
        with database.write() as connection:
            misfiled.replace_path(connection, photograph.arrival_id, path, moved_to, operator())


def _camera_folder(rules: PathRules, path: str) -> str:
    """The start of a path that chooses the camera's settings, which `reprocess` still needs."""
    starts = ["", *(path[: at + 1] for at, letter in enumerate(path) if letter == "/")]
    return next(start for start in starts if rules.of(start) is rules.of(path))
