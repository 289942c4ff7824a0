"""Rebuilds missing result folders from the stored originals, with their models and settings."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum

from sqlalchemy import Connection

from funduswatch.admin.files import Strays, fault_of, result_folder
from funduswatch.admin.folders import check_present
from funduswatch.core.clock import utc_now
from funduswatch.core.errors import ModelError
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import REPUBLISHED, PathRefusedError
from funduswatch.delivery.naming import result_paths
from funduswatch.delivery.publisher import destinations
from funduswatch.pipeline.document import (
    RESULT_FILE,
    Document,
    complete_folder,
    model_hashes,
    reconciled,
)
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.store import erasure, registry, results, transitions
from funduswatch.store.corrections import is_as_recorded
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter
from funduswatch.store.history import operator, record_event
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.layout import Layout, maintenance, unpublished_path
from funduswatch.store.originals import read_verified
from funduswatch.store.stored_files import RunFiles, matching_run_files, read_run_files
from funduswatch.workers.protocol import JobFailedError, Workers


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
    """Finds and rebuilds the missing results of one site."""

    def __init__(self, settings: Settings, database: Database, group_id: int | None) -> None:
        """Raises FolderAwayError if the outbox is unmounted or cannot be written to."""
        self._settings, self._database = settings, database
        self._outbox, self._private = destinations(settings, database, group_id)
        check_present(settings.outbox)
        KnownFolder(database, settings.outbox).accept_replacement()
        database.layout.make_folder(self._private.root)
        for destination in (self._outbox, self._private):
            destination.prepare()

    def find_missing(self, wanted: RunFilter) -> list[RunFiles]:
        """The matching results that lack files, and were not merely moved within the outbox."""
        strays = Strays(self._settings.outbox, self._database)
        return [
            run
            for batch in matching_run_files(self._database, wanted)
            for run in batch
            if run.has_result and self._lacks_files(run) and not strays.moved_result(run.run_id)
        ]

    def rebuild(self, runs: list[RunFiles], workers: Workers) -> Iterator[tuple[int, Outcome]]:
        """Yield each run's id and outcome. One that is erased meanwhile is left out."""
        pool = ThreadPoolExecutor(max(1, workers.capacity))
        try:
            outcomes = pool.map(lambda run: self._rebuild(run, workers), runs)
            yield from ((run.run_id, o) for run, o in zip(runs, outcomes, strict=True) if o)
        finally:
            pool.shutdown(cancel_futures=True)

    def _lacks_files(self, run: RunFiles) -> bool:
        folder = result_folder(self._settings, run)
        return not all((folder / name).exists() for name in run.outputs)

    def _rebuild(self, run: RunFiles, workers: Workers) -> Outcome | None:
        with self._database.read() as connection:
            recorded = results.read_document(connection, run.run_id)
            if recorded is None:
                return None
            # A new result.json would make an altered record look sound.
            if not is_as_recorded(connection, run.run_id):
                return Outcome.RECORD_ALTERED
        if not run.original_kept:
            with self._database.write() as connection:
                erasure.mark_results_gone(connection, [run.run_id])
                record_event(connection, "result_lost", actor=operator(), run_id=run.run_id)
            return Outcome.NO_ORIGINAL
        try:
            if isinstance(result := recompute(self._database.layout, workers, recorded), Reason):
                is_lost = result is Reason.ORIGINAL_LOST
                return Outcome.ORIGINAL_LOST if is_lost else Outcome.NOT_COMPUTED
            # `forget` takes the same turn, so it cannot erase the run and miss the new folder.
            with maintenance(self._database.layout):
                return self._publish(run, recorded, result)
        except ModelError:
            return Outcome.MODEL_LOST
        except PathRefusedError:
            return Outcome.IN_THE_WAY

    def _publish(self, run: RunFiles, recorded: Document, result: Result) -> Outcome | None:
        """Stage, record, then rename. After a crash the folder is still missing, and is redone."""
        destination = self._private if run.has_private_result else self._outbox
        folder = result_folder(self._settings, run)
        path = folder.relative_to(destination.root).as_posix()
        with self._database.read() as connection:
            if read_run_files(connection, [run.run_id]) != [run]:
                return None
        if any(fault_of(folder / n, run.outputs.get(n, "")) for n in destination.names_in(path)):
            return Outcome.IN_THE_WAY
        metadata = result.metadata.model_dump(mode="json") | {"camera": recorded["camera"]}
        again = reconciled(recorded | metadata)
        is_same = _findings(recorded, recorded) == _findings(again, recorded)
        with self._database.write() as connection:
            if is_same:
                files, new_path = self._renew(connection, recorded, again, result), path
            else:
                files, new_path = self._replace(connection, run, again, result)
        try:
            destination.withdraw(path)
            destination.stage(REPUBLISHED, files)
            destination.publish(REPUBLISHED, new_path)
        finally:
            with suppress(PathRefusedError):
                destination.discard(REPUBLISHED)
        return Outcome.REBUILT if is_same else Outcome.REPLACED

    def _renew(
        self, connection: Connection, recorded: Document, metadata: Document, result: Result
    ) -> dict[str, bytes]:
        """Record that a result was rebuilt, and return its files."""
        document = recorded
        if is_changed := metadata["outputs"] != recorded["outputs"]:
            new = {key: metadata[key] for key in ("software", "outputs")}
            document = reconciled(recorded | new)
        files, outputs = complete_folder(result.files, document)
        if is_changed:
            results.replace_outputs(connection, document, outputs)
        about = {"run_id": recorded["run_id"], "result_sha256": outputs[RESULT_FILE].sha256}
        record_event(connection, "republished", actor=operator(), **about)
        return files

    def _replace(
        self, connection: Connection, run: RunFiles, document: Document, result: Result
    ) -> tuple[dict[str, bytes], str]:
        """Record a new run in the place of `run`, and return its files and path."""
        old_id, is_public = run.run_id, not run.has_private_result
        model_id = transitions.read_run(connection, old_id).model_id
        new_id = transitions.queue_again(connection, old_id, model_id, model_id, is_public)
        # In the order in which the records give the keys back, with the attempts last.
        dated = results.read_document(connection, old_id, with_date=True) or {}
        document = dated | document | {"run_id": new_id, "finished_at": utc_now()}
        del document["attempts"]
        document["attempts"] = []
        files, outputs = complete_folder(result.files, document)
        folder = next(result_paths(document)) if is_public else None
        new = results.NewResult(document, outputs, vessel_map=result.vessel_map)
        transitions.adopt(connection, new, folder, operator())
        erasure.mark_results_gone(connection, [old_id])
        detail = f"as run {new_id}"
        record_event(connection, "republished", actor=operator(), run_id=old_id, detail=detail)
        return files, folder or unpublished_path(new_id)


def recompute(layout: Layout, workers: Workers, recorded: Document) -> Result | Reason:
    """Analyse a result's original again, with its models and settings. Raises ModelError."""
    sha256 = recorded["source"]["sha256"]
    if (data := read_verified(layout.original(sha256), sha256)) is None:
        return Reason.ORIGINAL_LOST
    models = registry.open_models(layout, model_hashes(recorded))
    try:
        again = workers.submit(data, models, Options(**recorded["settings"])).result()
    except JobFailedError as error:
        return error.reason
    return again.reason if isinstance(again, Refusal) else again


def _findings(metadata: Document, recorded: Document) -> list[object]:
    """What a clinic relies on: the mask, the flags, and the measurements that were recorded."""
    measured = [metadata["measurements"].get(key) for key in recorded["measurements"]]
    return [metadata["outputs"]["mask.png"], metadata["quality"]["flags"], measured]
