"""Erases a patient or a file on request.

A run's files go before the record that names them, so a second try finds what a first one left.
"""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from funduswatch.admin.files import Strays, fault_of
from funduswatch.admin.folders import is_away
from funduswatch.admin.misfiled import Outcome, erase_former_patient, runs_of
from funduswatch.admin.removal import Remover
from funduswatch.core.errors import RefusedError
from funduswatch.core.mounts import answer_within
from funduswatch.core.settings import Settings
from funduswatch.delivery.survey import Stray
from funduswatch.ingest.share import name_on_disk
from funduswatch.pipeline.document import Document
from funduswatch.pipeline.naming import PathRules
from funduswatch.store import erasure, unread_headers
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.history import operator, record_event
from funduswatch.store.layout import maintenance
from funduswatch.store.misfiled import Misfiled, find_misfiled
from funduswatch.store.stored_files import RunFiles, read_run_files


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Plan:
    """What a request to forget covers."""

    wanted: RunFilter
    matched: set[int]
    """The runs that the request names itself."""
    runs: list[RunFiles]
    moved: dict[int, list[Stray]]
    """By run id: results and notices that were moved or copied within the outbox."""
    unrecorded: list[Stray]
    """Results and notices of this patient or file that no record knows."""
    not_found: list[RunFiles]
    """The runs whose result is nowhere in the outbox."""
    shared_originals: int
    """Originals that stay, because an arrival outside the plan has the same bytes."""
    files_without_patient: int
    issuers: set[str]
    """Each issuer that has the patient's id. Empty text stands for no issuer."""
    misfiled: list[tuple[Misfiled, list[RunFiles]]]
    """Photographs that a correction has taken from the patient, with their runs. They stay."""

    @property
    def patient_id(self) -> str | None:
        return self.wanted.patient

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.unrecorded or self.misfiled)


class SeveralPatientsError(RefusedError):
    """The id alone names more than one patient."""

    def __init__(self, issuers: set[str]) -> None:
        super().__init__("Several patients have this id. Nothing was erased.")
        self.issuers = issuers


def plan_forgetting(settings: Settings, database: Database, wanted: RunFilter) -> Plan:
    """Find the runs and files of one patient, path or run.

    Raises FolderAwayError if the outbox is away, and SeveralPatientsError for want of an issuer.
    """
    rules = PathRules.from_settings(settings)
    unread_headers.identify_runs(database, rules)
    with database.read() as connection:
        matched = set(matching_ids(connection, wanted))
        chosen = erasure.with_relatives(connection, matched)
        former = find_misfiled(connection, wanted.patient) if wanted.patient else []
        issuers = erasure.issuers_of(connection, wanted.patient) if wanted.patient else set()
    issuers |= {each.issuer for each in former}
    misfiled = [(p, runs_of(database, p)) for p in former if wanted.issuer in (None, p.issuer)]
    staying = [run for _, its_runs in misfiled for run in its_runs]
    with database.read() as connection:
        # An unfinished copy of a misfiled photograph has its path too.
        named = [run.run_id for each, its_runs in misfiled for run in its_runs if each.is_in_source]
        chosen += set(erasure.with_relatives(connection, named)).difference(named)
        runs = read_run_files(connection, chosen)
        shared = len(erasure.needed_by_others(connection, chosen))
        without_patient = erasure.count_without_patient(connection)
    remover = Remover(settings, database)
    remover.check_outbox([*runs, *staying])
    strays = Strays(settings.outbox, database)
    if wanted.patient is None:
        unrecorded = [stray for stray in strays.unknown if stray.source_path == wanted.path]
    else:
        stated = [(stray, *_patient_of(stray, rules)) for stray in strays.unknown]
        theirs = [(stray, issuer) for stray, each, issuer in stated if each == wanted.patient]
        unrecorded = [stray for stray, issuer in theirs if wanted.issuer in (None, issuer)]
        issuers |= {issuer for _, issuer in theirs}
    if wanted.issuer is None and len(issuers) > 1:
        raise SeveralPatientsError(issuers)
    return Plan(
        wanted,
        matched,
        runs,
        {run.run_id: strays.of_run.get(run.run_id, []) for run in (*runs, *staying)},
        unrecorded,
        [run for run in runs if remover.is_absent(run) and not strays.moved_result(run.run_id)],
        shared,
        without_patient,
        issuers,
        misfiled,
    )


def _patient_of(stray: Stray, rules: PathRules) -> tuple[object, str]:
    """The id and issuer that a result states, or else those that its source's path gives."""
    if stray.document and stray.document.get("patient_id"):
        return stray.document["patient_id"], str(stray.document.get("patient_issuer") or "")
    identity = rules.identify(stray.source_path, None)
    return identity.patient_id, identity.patient_issuer or ""


def forget(
    settings: Settings, database: Database, plan: Plan, ticket: str | None, confirm_gone: bool
) -> tuple[list[RunFiles], Outcome]:
    """Erase the plan's runs. Those not found stay, unless `confirm_gone`.

    Returns the erased runs, and what became of the misfiled photographs.
    """
    remover, actor = Remover(settings, database), operator()
    why = f"on request, ticket {ticket}" if ticket else "on request"
    not_found = {run.run_id for run in plan.not_found}
    kept = set() if confirm_gone else not_found
    with maintenance(database.layout):
        remover.check_outbox(plan.runs)
        remover.discard_staged(plan.runs)
        with database.write() as connection:
            if plan.patient_id and plan.matched.difference(matching_ids(connection, plan.wanted)):
                raise RefusedError(
                    "A photograph was corrected or erased meanwhile. Run this command again."
                )
            # Read again: a run may have been reprocessed since it was shown.
            relatives = erasure.with_relatives(connection, [run.run_id for run in plan.runs])
            run_ids = [run_id for run_id in relatives if run_id not in kept]
            runs = read_run_files(connection, run_ids)
            # If this is interrupted, a second try must not ask after what the first has removed.
            erasure.mark_results_gone(connection, [run.run_id for run in runs if run.result_dir])
            for run_id in not_found - kept:
                record_event(connection, "confirmed_gone", actor=actor, run_id=run_id)
        with database.write() as connection:
            remover.remove_strays(plan.unrecorded)
            if plan.unrecorded:
                detail = f"{len(plan.unrecorded)} results and notices, {why}"
                record_event(connection, "unrecorded_erased", actor=actor, detail=detail)
            # And once more, for a run that the service has just published.
            for run in (*runs, *read_run_files(connection, run_ids)):
                if run.run_id in not_found:
                    remover.remove_remains(run)
                else:
                    remover.remove_result(run, plan.moved.get(run.run_id, []))
            erasure.forget_runs(connection, run_ids, actor, why)
            remover.drop_originals(connection, runs)
            hashes = {run.source_sha256 for run in runs if run.source_sha256 and run.size_bytes}
            hashes |= {s.document["source"]["sha256"] for s in plan.unrecorded if s.document}
            erasure.bar_files(connection, hashes, plan.patient_id)
        outcome = Outcome({}, [])
        try:
            if plan.patient_id and (photographs := [each for each, _ in plan.misfiled]):
                outcome = erase_former_patient(
                    settings, database, plan.patient_id, photographs, plan.moved, why
                )
        finally:
            erasure.scrub(database)
    return runs, outcome


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class SourceFile:
    """A file that a camera wrote, as the records describe it."""

    path: str
    sha256: str | None
    size_bytes: int | None
    processed_path: str | None = None

    @classmethod
    def of(cls, document: Document) -> Self:
        """The source of a result that no record knows."""
        source = document["source"]
        return cls(source["path"], source["sha256"], source.get("size_bytes"))

    @classmethod
    def of_runs(cls, runs: Sequence[RunFiles]) -> list[Self]:
        """The sources of recorded runs."""
        return [
            cls(run.source_path, run.source_sha256, run.size_bytes, run.processed_path)
            for run in runs
            if run.source_path
        ]


def find_leftovers(settings: Settings, sources: Sequence[SourceFile]) -> list[tuple[Path, bool]]:
    """Each file that is left, and whether its content proves that it is one of `sources`."""
    found: dict[Path, bool] = {}
    for folder in filter(None, (settings.incoming, settings.processed)):
        is_there = not is_away(folder) and bool(answer_within(settings.stall_seconds, folder.stat))
        is_moved = folder == settings.processed
        for source in sources:
            path = folder / name_on_disk((is_moved and source.processed_path) or source.path)
            is_searched = is_there and is_moved and not source.processed_path
            for file in _numbered(path) if is_searched else [path]:
                if (is_proved := _holds(file, source) if is_there else False) is not None:
                    found[file] = is_proved or found.get(file, False)
    return sorted(found.items())


def _numbered(path: Path) -> list[Path]:
    """Where an original can be whose place in the processed folder was not recorded."""
    return [path, *path.parent.glob(f"{glob.escape(path.stem)}-[0-9]*{glob.escape(path.suffix)}")]


def _holds(file: Path, source: SourceFile) -> bool | None:
    """None if the file is missing or another's, and False if that cannot be told."""
    try:
        if file.lstat().st_size != source.size_bytes:
            return None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return False
    fault = fault_of(file, source.sha256) if source.sha256 else "unreadable"
    return {None: True, "unreadable": False}.get(fault)
