"""Rebuilds missing result folders from the stored originals, with their models and settings."""

import functools
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum

from funduswatch.analysis.facts import Options, Refusal, Result
from funduswatch.analysis.record import RESULT_FILE, Document, complete_folder, encode_document
from funduswatch.clock import utc_now
from funduswatch.errors import ModelError
from funduswatch.forest.model import Model
from funduswatch.operations.files import fault_of, result_folder
from funduswatch.operations.folders import check_present
from funduswatch.operations.strays import Strays
from funduswatch.outbox.destination import REPUBLISHED, Destination, PathRefusedError
from funduswatch.outbox.paths import outbox_paths
from funduswatch.settings import Settings
from funduswatch.store import conclusions, erasure, registry, reprocessing, results
from funduswatch.store.arrivals import Sightings
from funduswatch.store.changes import change_run
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter
from funduswatch.store.history import operator, record_event
from funduswatch.store.holdings import Holding, matching_holdings, read_holdings
from funduswatch.store.integrity import differences_from_history
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import Status
from funduswatch.store.snapshot import maintenance
from funduswatch.workers.seam import JobFailedError, Workers


class Outcome(StrEnum):
    """What became of a missing result, in words for the operator."""

    REBUILT = "rebuilt"
    REPLACED = "replaced by a new run, because this release finds another mask or other values"
    NO_ORIGINAL = "recorded as gone, because its original is no longer kept"
    ORIGINAL_LOST = "not rebuilt: its stored original is missing or altered"
    MODEL_LOST = "not rebuilt: its model is missing or altered"
    RECORD_ALTERED = "not rebuilt: its record has been altered"
    NOT_COMPUTED = "not rebuilt: its photograph gives no result now"
    IN_THE_WAY = "not rebuilt: altered files, other files or a link are in its place"


class Republisher:
    def __init__(self, settings: Settings, database: Database, group_id: int | None) -> None:
        """Raises FolderAwayError if the outbox is unmounted or cannot be written to."""
        self._settings, self._database = settings, database
        with database.read() as connection:
            tag = Sightings(connection).site_tag
        self._outbox = Destination(settings.outbox, tag, group_id)
        self._private = Destination(database.layout.results, tag, private=True)
        self._open_model = functools.cache(self._read_model)
        check_present(settings.outbox)
        KnownFolder(database, settings.outbox).accept_replacement()
        database.layout.make_folder(self._private.root)
        for destination in (self._outbox, self._private):
            destination.prepare()

    def find_missing(self, wanted: RunFilter) -> list[Holding]:
        """The matching results that lack files, and were not merely moved within the outbox."""
        strays = Strays(self._settings.outbox, self._database)
        return [
            run
            for batch in matching_holdings(self._database, wanted)
            for run in batch
            if run.has_result and self._lacks_files(run) and not strays.moved_result(run.run_id)
        ]

    def rebuild(self, runs: list[Holding], workers: Workers) -> Iterator[tuple[int, Outcome]]:
        """Yield each run's id and outcome. One that is erased meanwhile is left out."""
        pool = ThreadPoolExecutor(max(1, workers.capacity))
        try:
            outcomes = pool.map(lambda run: self._rebuild(run, workers), runs)
            yield from ((run.run_id, o) for run, o in zip(runs, outcomes, strict=True) if o)
        finally:
            pool.shutdown(cancel_futures=True)

    def _lacks_files(self, run: Holding) -> bool:
        folder = result_folder(self._settings, run)
        return not all((folder / name).exists() for name in run.outputs)

    def _rebuild(self, run: Holding, workers: Workers) -> Outcome | None:
        sha256 = str(run.source_sha256)
        with self._database.read() as connection:
            recorded = results.read_document(connection, run.run_id)
            if recorded is None:
                return None
            # A new result.json would make an altered record look sound.
            sha256_of_record = hashlib.sha256(encode_document(recorded)).hexdigest()
            if sha256_of_record != run.outputs.get(RESULT_FILE) or differences_from_history(
                connection, run.run_id
            ):
                return Outcome.RECORD_ALTERED
        if not run.original_kept:
            with self._database.write() as connection:
                erasure.mark_results_gone(connection, [run.run_id])
                record_event(connection, "result_lost", actor=operator(), run_id=run.run_id)
            return Outcome.NO_ORIGINAL
        if (data := read_verified(self._database.layout.original(sha256), sha256)) is None:
            return Outcome.ORIGINAL_LOST
        try:
            model_id, model = self._open_model(recorded["model"]["sha256"])
            result = workers.submit(data, model, Options(**recorded["settings"])).result()
            if isinstance(result, Refusal):
                return Outcome.NOT_COMPUTED
            # `forget` takes the same turn, so it cannot erase the run and miss the new folder.
            with maintenance(self._database.layout):
                return self._publish(run, recorded, result, model_id)
        except ModelError:
            return Outcome.MODEL_LOST
        except JobFailedError:
            return Outcome.NOT_COMPUTED
        except PathRefusedError:
            return Outcome.IN_THE_WAY

    def _publish(
        self, run: Holding, recorded: Document, result: Result, model_id: int
    ) -> Outcome | None:
        """Stage, record, then rename. After a crash the folder is still missing, and is redone."""
        destination = self._private if run.has_private_result else self._outbox
        folder = result_folder(self._settings, run)
        path = folder.relative_to(destination.root).as_posix()
        with self._database.read() as connection:
            if read_holdings(connection, [run.run_id]) != [run]:
                return None
        if any(fault_of(folder / n, run.outputs.get(n, "")) for n in destination.names_in(path)):
            return Outcome.IN_THE_WAY
        facts = result.facts.to_dict()
        is_same = _findings(recorded, recorded) == _findings(facts, recorded)
        with self._database.write() as connection:
            if is_same:
                document = recorded
                if facts["outputs"] != recorded["outputs"]:
                    document = recorded | {key: facts[key] for key in ("software", "outputs")}
                files, outputs = complete_folder(result.files, document)
                if document is not recorded:
                    results.replace_outputs(connection, document, outputs)
                new_path, detail = path, None
            else:
                is_public = not run.has_private_result
                new_id = reprocessing.add_run(connection, run.run_id, model_id, is_public)
                own = {"run_id": new_id, "finished_at": utc_now(), "attempts": []}
                files, outputs = complete_folder(result.files, document := recorded | facts | own)
                new_path = self._new_path(document, is_public)
                change_run(connection, new_id, status=Status.RUNNING)
                new = results.NewResult(document, outputs, model_id)
                conclusions.stage_result(connection, new_id, new, new_path if is_public else None)
                conclusions.commit_staged(connection, new_id)
                erasure.mark_results_gone(connection, [run.run_id])
                detail = f"as run {new_id}"
            record_event(
                connection,
                "republished",
                actor=operator(),
                run_id=run.run_id,
                detail=detail,
                result_sha256=outputs[RESULT_FILE].sha256 if is_same else None,
            )
        try:
            destination.withdraw(path)
            destination.stage(REPUBLISHED, files)
            destination.publish(REPUBLISHED, new_path)
        finally:
            with suppress(PathRefusedError):
                destination.discard(REPUBLISHED)
        return Outcome.REBUILT if is_same else Outcome.REPLACED

    def _new_path(self, document: Document, is_public: bool) -> str:
        run_id, layout = document["run_id"], self._database.layout
        if is_public:
            return next(outbox_paths(document["source"]["path"], document["received_at"], run_id))
        return layout.unpublished_result(run_id).relative_to(layout.results).as_posix()

    def _read_model(self, sha256: str) -> tuple[int, Model]:
        with self._database.read() as connection:
            known = {each.sha256: each for each in registry.list_models(connection)}
        if sha256 not in known:
            raise ModelError("The site does not have this model.")
        return known[sha256].id, registry.open_model(self._database.layout, known[sha256])


def _findings(facts: Document, recorded: Document) -> list[object]:
    """What a clinic relies on: the mask, the flags, and the measurements that were recorded."""
    measured = [facts["measurements"].get(key) for key in recorded["measurements"]]
    return [facts["outputs"]["mask.png"], facts["quality"]["flags"], measured]
