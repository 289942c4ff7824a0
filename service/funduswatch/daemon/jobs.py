"""One claimed run, from its stored original to its outcome."""

from collections.abc import Callable
from dataclasses import replace

from funduswatch.admin.site_models import SiteModels
from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.logs import get_logger
from funduswatch.core.reasons import Reason
from funduswatch.delivery.publisher import Publisher
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.document import (
    Arrival,
    Document,
    complete_folder,
    identity_of,
    model_hashes,
    reconciled,
    result_document,
)
from funduswatch.pipeline.metadata import Refusal, Result, ResultMetadata, cache_key
from funduswatch.pipeline.naming import PathRules
from funduswatch.store import originals, photographs, results, transitions
from funduswatch.store.queue import ClaimedRun
from funduswatch.store.results import NewResult, StoredResult
from funduswatch.store.schema import Step
from funduswatch.store.seen_files import look_again
from funduswatch.workers.protocol import JobFailedError, Workers

log = get_logger()


class JobRunner:
    """Takes runs to their outcome, from any number of threads. The caller handles faults."""

    def __init__(
        self, context: Context, workers: Workers, models: SiteModels, publisher: Publisher
    ) -> None:
        self._context = context
        self._database = context.database
        self._workers = workers
        self._models = models
        self._publisher = publisher

    def run(self, job: ClaimedRun, computed: Callable[[], None]) -> None:
        """Compute and publish one run. `computed` is called once it needs no worker any more."""
        if job.staged_status:
            self._publisher.resume(job)
            return
        if job.step is Step.NOTIFY and job.reason:
            self._publisher.publish_reason(job, job.reason, job.detail or "")
            return
        models = self._models.choose(job.requested_model_id)
        key = cache_key(models, self._rules(job).options)
        outcome, reused_run_id = self._reuse(job, key) or (self._compute(job, models), None)
        baseline = self._baseline_mask(job) if isinstance(outcome, Result) else None
        computed()
        if isinstance(outcome, Refusal):
            self._refuse(job, self._context.rules.explain(job.source_path, outcome))
            return
        document = self._document(job, outcome.metadata)
        files, outputs = complete_folder(outcome.files, document)
        compared = (baseline[0], _dice(baseline[1], files["mask.png"])) if baseline else ()
        # A result that a correction has altered cannot stand for its bytes alone.
        reusable_key = None if identity_of(document).corrections else key
        result = NewResult(document, outputs, reusable_key, reused_run_id, *compared)
        result = replace(result, vessel_map=outcome.vessel_map)
        self._publisher.publish_result(job, files, result)

    def _rules(self, job: ClaimedRun) -> PathRules:
        return self._context.rules.of(job.source_path)

    def _reuse(self, job: ClaimedRun, key: str) -> tuple[Result, int] | None:
        with self._database.read() as connection:
            candidates = results.same_results(connection, str(job.sha256), key)
        for earlier in candidates:
            if files := self._read_files(earlier):
                with self._database.read() as connection:
                    arrival_id = transitions.read_run(connection, earlier.run_id).arrival_id
                    vessel_map = photographs.read_map(connection, arrival_id) or b""
                unnamed = earlier.metadata | {"camera": earlier.metadata["camera_model"]}
                return Result(files, ResultMetadata(**unnamed), vessel_map), earlier.run_id
        return None

    def _read_files(self, earlier: StoredResult) -> dict[str, bytes] | None:
        # Never result.json, which names the other arrival.
        files = {
            name: self._publisher.read_output(earlier, name) for name in earlier.metadata["outputs"]
        }
        return files if all(files.values()) else None

    def _compute(self, job: ClaimedRun, models: ModelSet) -> Result | Refusal:
        assert job.sha256 is not None
        data = originals.read_verified(self._database.layout.original(job.sha256), job.sha256)
        if data is None:
            raise JobFailedError(Reason.ORIGINAL_LOST, "")
        return self._workers.submit(data, models, self._rules(job).options).result()

    def _baseline_mask(self, job: ClaimedRun) -> tuple[int, bytes] | None:
        """The mask to compare a reprocessed one with, made again if it has left the outbox."""
        if job.requested_model_id is None:
            return None
        with self._database.read() as connection:
            earlier = results.baseline(connection, job.arrival_id, job.requested_model_id)
        if earlier is None:
            return None
        if mask := self._publisher.read_output(earlier, "mask.png"):
            return earlier.run_id, mask
        again = self._compute(job, self._models.open(model_hashes(earlier.metadata)))
        return (earlier.run_id, again.files["mask.png"]) if isinstance(again, Result) else None

    def _document(self, job: ClaimedRun, metadata: ResultMetadata) -> Document:
        """Add what belongs to this arrival rather than to its bytes."""
        assert job.sha256 is not None
        finished_at = utc_now()
        with self._database.read() as connection:
            identity = results.read_identity(connection, job.run_id)
        if not job.is_reprocess:
            read = self._rules(job).identify(job.source_path, metadata.dicom, metadata.exif_time)
            identity = read.corrected(identity.corrections)
        *failed, last = job.attempts
        attempts = [*failed, last | {"finished_at": finished_at, "outcome": "done", "error": None}]
        arrival = Arrival(
            job.source_path,
            job.size_bytes,
            job.sha256,
            identity,
            job.received_at,
            finished_at,
            job.run_id,
            attempts,
            job.camera if job.is_reprocess else self._rules(job).camera_name,
        )
        return reconciled(result_document(metadata.model_dump(mode="json"), arrival))

    def _refuse(self, job: ClaimedRun, refusal: Refusal) -> None:
        with self._database.write() as connection:
            if not transitions.give_up(connection, job.run_id, refusal.reason, refusal.detail):
                return
            if not job.is_reprocess and (
                refusal.dicom or refusal.camera_model or refusal.exif_time
            ):
                rules = self._rules(job)
                identity = rules.identify(job.source_path, refusal.dicom, refusal.exif_time)
                camera = rules.camera_name or refusal.camera_model
                results.identify_file(connection, job.run_id, identity, refusal.dicom, camera)
            # Once another file has taken its path, an unfinished one can never be finished.
            is_unfinished = (
                refusal.reason.may_be_unfinished
                and not job.is_reprocess
                and look_again(connection, job.run_id, utc_now(1))
            )
            if is_unfinished:
                transitions.await_copy(connection, job.run_id)
        if is_unfinished:
            log.info("incomplete", run_id=job.run_id)
        else:
            job = replace(job, step=Step.NOTIFY, reason=refusal.reason)
            self._publisher.publish_reason(job, refusal.reason, refusal.detail)


def _dice(first_png: bytes, second_png: bytes) -> float | None:
    # Imported here, so that a supervisor that never reprocesses does without the decoders.
    import numpy as np

    from funduswatch.imaging.masks import decode_mask

    first, second = decode_mask(first_png), decode_mask(second_png)
    if first.shape != second.shape:
        return None
    total = int(np.count_nonzero(first)) + int(np.count_nonzero(second))
    return 2 * int(np.count_nonzero(first & second)) / total if total else 1.0
