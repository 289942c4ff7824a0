"""One claimed run, from its stored original to its outcome."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace

from funduswatch.analysis.facts import Facts, Options, Refusal, Result
from funduswatch.analysis.record import Arrival, complete_folder, result_document
from funduswatch.build import software_versions
from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.daemon.publisher import Publisher
from funduswatch.daemon.site_models import SiteModels
from funduswatch.logs import get_logger
from funduswatch.reasons import Reason
from funduswatch.store import changes, conclusions, originals
from funduswatch.store.conclusions import Earlier
from funduswatch.store.history import record_event
from funduswatch.store.queue import Job
from funduswatch.store.results import NewResult
from funduswatch.store.schema import Status
from funduswatch.workers.seam import JobFailedError, Workers

log = get_logger()


class JobRunner:
    """Any number of threads may run jobs. Faults are the caller's to deal with."""

    def __init__(
        self, context: Context, workers: Workers, models: SiteModels, publisher: Publisher
    ) -> None:
        self._context = context
        self._database = context.database
        self._workers = workers
        self._models = models
        self._publisher = publisher
        self._options = Options.from_settings(context.settings)

    def run(self, job: Job, computed: Callable[[], None]) -> None:
        """`computed` is called as soon as the job needs no worker any more."""
        if job.staged_status:
            self._publisher.resume(job)
            return
        if job.reason:
            self._publisher.publish_reason(job, job.reason, job.detail)
            return
        model_id = job.model_id or self._models.active_id()
        outcome, reused_run_id = self._reuse(job, model_id) or (self._compute(job, model_id), None)
        baseline = self._baseline_mask(job, model_id) if isinstance(outcome, Result) else None
        computed()
        if isinstance(outcome, Refusal):
            self._refuse(job, self._context.rules.explain(job.source_path, outcome))
            return
        files, finding = self._complete(job, outcome, model_id)
        finding = replace(finding, reused_run_id=reused_run_id)
        if baseline:
            dice = _dice(baseline[1], files["mask.png"])
            finding = replace(finding, baseline_run_id=baseline[0], baseline_dice=dice)
        self._publisher.publish_result(job, files, finding)

    def _recipe(self, model_id: int) -> str:
        parts = [software_versions(), self._models.open(model_id).sha256, self._options.to_dict()]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def _reuse(self, job: Job, model_id: int) -> tuple[Result, int] | None:
        assert job.sha256 is not None
        recipe = self._recipe(model_id)
        with self._database.read() as connection:
            candidates = conclusions.same_results(connection, job.sha256, recipe)
        for earlier in candidates:
            if files := self._read_files(earlier):
                return Result(files, Facts.from_dict(earlier.plain_facts)), earlier.run_id
        return None

    def _read_files(self, earlier: Earlier) -> dict[str, bytes] | None:
        files = {}
        # Never result.json, which names the other arrival.
        for name in earlier.plain_facts["outputs"]:
            if name not in earlier.outputs or not (
                data := self._publisher.read_output(earlier, name)
            ):
                return None
            files[name] = data
        return files

    def _compute(self, job: Job, model_id: int) -> Result | Refusal:
        assert job.sha256 is not None
        data = originals.read_verified(self._database.layout.original(job.sha256), job.sha256)
        if data is None:
            raise JobFailedError(Reason.ORIGINAL_LOST, "")
        return self._workers.submit(data, self._models.open(model_id), self._options).result()

    def _baseline_mask(self, job: Job, model_id: int) -> tuple[int, bytes] | None:
        """The mask to compare a reprocessed one with, made again if it has left the outbox."""
        if not job.is_reprocess:
            return None
        with self._database.read() as connection:
            earlier = conclusions.baseline(connection, job.arrival_id, model_id)
        if earlier is None:
            return None
        if "mask.png" in earlier.outputs and (
            mask := self._publisher.read_output(earlier, "mask.png")
        ):
            return earlier.run_id, mask
        again = self._compute(job, earlier.model_id)
        return (earlier.run_id, again.files["mask.png"]) if isinstance(again, Result) else None

    def _complete(
        self, job: Job, result: Result, model_id: int
    ) -> tuple[dict[str, bytes], NewResult]:
        """Add what belongs to this arrival rather than to its bytes."""
        assert job.sha256 is not None
        facts, finished_at = result.facts, utc_now()
        identity = self._context.rules.identify(job.source_path, facts.dicom)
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
        )
        document = result_document(facts.to_dict(), arrival)
        files, outputs = complete_folder(result.files, document)
        return files, NewResult(document, outputs, model_id, self._recipe(model_id))

    def _refuse(self, job: Job, refusal: Refusal) -> None:
        identity = self._context.rules.identify(job.source_path, refusal.dicom)
        with self._database.write() as connection:
            if not changes.has_status(connection, job.run_id, Status.RUNNING):
                return
            conclusions.note_refusal(connection, job.run_id, refusal, identity)
            # Once another file has taken its path, an unfinished one can never be finished.
            is_unfinished = (
                refusal.reason.may_be_unfinished
                and not job.is_reprocess
                and changes.look_again(connection, job.run_id, utc_now(1))
            )
            if is_unfinished:
                changes.change_run(connection, job.run_id, status=Status.WAITING)
                record_event(connection, "waiting", run_id=job.run_id, detail=refusal.reason)
        if is_unfinished:
            log.info("incomplete", run_id=job.run_id)
        else:
            job = replace(job, reason=refusal.reason)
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
