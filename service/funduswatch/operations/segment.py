"""Put files through the worker function and write their results, with no daemon or database."""

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from funduswatch.analysis.facts import Options, Refusal, Result
from funduswatch.analysis.naming import PathRules
from funduswatch.analysis.record import RESULT_FILE, Arrival, result_json
from funduswatch.errors import ImageRefusedError
from funduswatch.forest.model import Model
from funduswatch.imaging.limits import read_file
from funduswatch.measures.values import Flag
from funduswatch.operations.segment_sources import ResultFolders, Source
from funduswatch.reasons import Reason
from funduswatch.settings import Settings
from funduswatch.workers.seam import JobFailedError, Workers, WorkersUnavailableError

# Each try at a cluster waits for it, so these span a scheduler's restart.
_TRIES_WITHOUT_WORKERS = 4


@dataclass(frozen=True)
class Written:
    folder: Path
    flags: tuple[Flag, ...] = ()
    notes: tuple[str, ...] = ()
    is_from_earlier_run: bool = False


@dataclass(frozen=True, repr=False)
class _Running:
    data: bytes
    sha256: str
    received_at: str
    future: Future[Result | Refusal]


class Batch:
    def __init__(self, workers: Workers, model: Model, settings: Settings, out: Path) -> None:
        self._workers = workers
        self._model = model
        self._settings = settings
        self._options = Options.from_settings(settings)
        self._rules = PathRules.from_settings(settings)
        self._folders = ResultFolders(out, model.sha256, self._options)

    def run(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Written | Refusal]]:
        """Outcomes in the order of `sources`, so that colliding stems are numbered repeatably."""
        waiting = deque(sources)
        started: deque[tuple[Source, _Running | Written | Refusal]] = deque()
        while waiting or started:
            # More than the capacity, so that one slow file does not leave the other workers idle.
            while waiting and len(started) <= self._workers.capacity:
                source = waiting.popleft()
                started.append((source, self._start(source)))
            source, state = started.popleft()
            yield source, self._finish(source, state) if isinstance(state, _Running) else state

    def _start(self, source: Source) -> _Running | Written | Refusal:
        if source.is_found_link:
            return Refusal(Reason.NOT_A_REGULAR_FILE)
        if skipped := self._rules.skip(source.relative):
            return skipped
        received_at = _now()
        try:
            data = read_file(source.path)
        except OSError as error:
            return Refusal(Reason.UNREADABLE, error.strerror or "")
        except ImageRefusedError as error:
            return Refusal.from_error(error)
        sha256 = hashlib.sha256(data).hexdigest()
        if folder := self._folders.earlier(source.path, sha256):
            return Written(folder, is_from_earlier_run=True)
        return _Running(data, sha256, received_at, self._submit(data))

    def _submit(self, data: bytes) -> Future[Result | Refusal]:
        return self._workers.submit(data, self._model, self._options)

    def _finish(self, source: Source, job: _Running) -> Written | Refusal:
        outcome, attempts = self._await(job)
        if isinstance(outcome, Refusal):
            return self._rules.explain(source.relative, outcome)
        facts = outcome.facts
        arrival = Arrival(
            str(source.path),
            len(job.data),
            job.sha256,
            self._rules.identify(source.relative, facts.dicom),
            job.received_at,
            _now(),
            attempts=attempts,
        )
        files = outcome.files | {RESULT_FILE: result_json(facts, arrival)}
        return Written(self._folders.publish(source.path, files), facts.quality.flags, facts.notes)

    def _await(self, job: _Running) -> tuple[Result | Refusal, list[dict[str, Any]]]:
        attempts: list[dict[str, Any]] = []
        future, outages = job.future, 0
        while True:
            attempt = {"number": len(attempts) + 1}
            try:
                outcome = future.result()
            except JobFailedError as error:
                attempts.append(attempt | {"finished_at": _now(), "outcome": error.reason})
                if len(attempts) == self._settings.max_attempts:
                    return Refusal(error.reason, error.detail), attempts
            except WorkersUnavailableError:
                outages += 1
                if outages == _TRIES_WITHOUT_WORKERS:
                    raise
                time.sleep(outages / 2)
            else:
                return outcome, [*attempts, attempt | {"finished_at": _now(), "outcome": "done"}]
            future = self._submit(job.data)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
