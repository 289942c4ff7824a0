"""`funduswatch segment`: from files and folders to result folders, with no daemon or database."""

import hashlib
import json
import os
import time
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from funduswatch import __version__
from funduswatch.core.clock import utc_now
from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import Destination
from funduswatch.delivery.naming import stem_paths
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.limits import read_file
from funduswatch.ingest.litter import is_litter, is_litter_folder
from funduswatch.measures.flags import Flag
from funduswatch.pipeline.document import (
    RESULT_FILE,
    Arrival,
    complete_folder,
    model_hashes,
    readable,
    result_document,
)
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.pipeline.naming import PathRules
from funduswatch.workers.protocol import JobFailedError, Workers, WorkersUnavailableError

# Each try at a cluster waits for it, so these span a scheduler's restart.
_TRIES_WITHOUT_WORKERS = 4


@dataclass(frozen=True)
class InputFile:
    path: Path
    relative: str
    """Below the folder that was given, which is what a site's patterns see."""
    is_found_link: bool = False
    """A link that the user did not name, which is not followed."""


def find_sources(paths: Sequence[Path], out: Path) -> list[InputFile]:
    """Each file once, in a fixed order, leaving out litter and earlier results."""
    found: dict[str, InputFile] = {}
    for path in paths:
        sources = (
            _walk(path, path, out.resolve()) if path.is_dir() else [InputFile(path, path.name)]
        )
        for source in sources:
            found.setdefault(str(source.path.parent.resolve() / source.path.name), source)
    return list(found.values())


def _walk(top: Path, folder: Path, out: Path) -> Iterator[InputFile]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        # Reading it as a file fails too, and is then reported like any other.
        yield InputFile(folder, folder.relative_to(top).as_posix())
        return
    if {RESULT_FILE, "mask.png"} <= {entry.name for entry in entries}:
        return
    for entry in entries:
        path = folder / entry.name
        if entry.is_dir(follow_symlinks=False):
            if not is_litter_folder(entry.name) and path.resolve() != out:
                yield from _walk(top, path, out)
        elif not is_litter(entry.name):
            yield InputFile(path, path.relative_to(top).as_posix(), entry.is_symlink())


class ResultFolders:
    """`DIR/<stem>`, then `<stem>-2` and so on. A folder appears whole and is never replaced."""

    def __init__(self, out: Path, models: ModelSet, options: Options) -> None:
        wanted = {model.sha256 for model in models}, options.to_dict()
        out.mkdir(parents=True, exist_ok=True)
        self._out = Destination(out, f".partial-{uuid.uuid4().hex}", staging=".")
        self._untried: dict[str, Iterator[str]] = {}
        self._earlier: dict[tuple[str, str], Path] = {}
        for file in out.glob(f"*/{RESULT_FILE}"):
            # Whatever else lies there is not ours to judge.
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(file.read_bytes())
                made_by = set(model_hashes(record)), record["settings"]
                is_current = record["software"]["funduswatch"] == __version__
                if is_current and made_by == wanted and not file.parent.name.startswith("."):
                    source = record["source"]
                    self._earlier[source["path"], source["sha256"]] = file.parent

    def earlier(self, source: Path, sha256: str) -> Path | None:
        """Where an earlier run left this file's result, by the same model and settings."""
        return self._earlier.get((readable(str(source)), sha256))

    def publish(self, source: Path, files: Mapping[str, bytes]) -> Path:
        """Write a result folder for the file at `source`, and return its path."""
        stem = source.stem.lstrip(".") or "image"
        path = self._out.free_path(self._untried.setdefault(stem, stem_paths(stem)))
        try:
            self._out.stage("result", files)
            self._out.publish("result", path)
        finally:
            self._out.discard("result")
        return self._out.root / path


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
    """Puts files through the workers, and writes a result folder for each."""

    def __init__(self, workers: Workers, models: ModelSet, settings: Settings, out: Path) -> None:
        self._workers = workers
        self._models = models
        self._settings = settings
        self._options = Options.from_settings(settings)
        self._rules = PathRules.from_settings(settings)
        self._folders = ResultFolders(out, models, self._options)

    def run(self, sources: Sequence[InputFile]) -> Iterator[tuple[InputFile, Written | Refusal]]:
        """Yield each file with its outcome, in order, so equal stems are numbered repeatably."""
        waiting = deque(sources)
        started: deque[tuple[InputFile, _Running | Written | Refusal]] = deque()
        while waiting or started:
            # More than the capacity, so that one slow file does not leave the other workers idle.
            while waiting and len(started) <= self._workers.capacity:
                source = waiting.popleft()
                started.append((source, self._start(source)))
            source, state = started.popleft()
            yield source, self._finish(source, state) if isinstance(state, _Running) else state

    def _start(self, source: InputFile) -> _Running | Written | Refusal:
        if source.is_found_link:
            return Refusal(Reason.NOT_A_REGULAR_FILE)
        if skipped := self._rules.skip(source.relative):
            return skipped
        received_at = utc_now()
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
        return self._workers.submit(data, self._models, self._options)

    def _finish(self, source: InputFile, job: _Running) -> Written | Refusal:
        outcome, attempts = self._await(job)
        if isinstance(outcome, Refusal):
            return self._rules.explain(source.relative, outcome)
        metadata = outcome.metadata
        arrival = Arrival(
            str(source.path),
            len(job.data),
            job.sha256,
            self._rules.identify(source.relative, metadata.dicom),
            job.received_at,
            utc_now(),
            attempts=attempts,
        )
        document = result_document(metadata.model_dump(mode="json"), arrival)
        folder = self._folders.publish(source.path, complete_folder(outcome.files, document)[0])
        return Written(folder, metadata.quality.flags, tuple(metadata.notes))

    def _await(self, job: _Running) -> tuple[Result | Refusal, list[dict[str, Any]]]:
        attempts: list[dict[str, Any]] = []
        future, outages = job.future, 0
        while True:
            attempt = {"number": len(attempts) + 1}
            try:
                outcome = future.result()
            except JobFailedError as error:
                attempts.append(attempt | {"finished_at": utc_now(), "outcome": error.reason})
                if len(attempts) == self._settings.max_attempts:
                    return Refusal(error.reason, error.detail), attempts
            except WorkersUnavailableError:
                outages += 1
                if outages == _TRIES_WITHOUT_WORKERS:
                    raise
                time.sleep(outages / 2)
            else:
                return outcome, [*attempts, attempt | {"finished_at": utc_now(), "outcome": "done"}]
            future = self._submit(job.data)
