"""`funduswatch segment`: from files and folders to result folders, with no daemon or database."""

import hashlib
import json
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from funduswatch import __version__
from funduswatch.admin.input_files import InputFile
from funduswatch.admin.result_table import (
    FileRow,
    check_table,
    refusal_row,
    result_row,
    write_table,
)
from funduswatch.core.clock import utc_now
from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import Destination
from funduswatch.delivery.naming import stem_paths
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.limits import read_file
from funduswatch.pipeline.document import (
    RESULT_FILE,
    Arrival,
    Document,
    complete_folder,
    identity_of,
    model_hashes,
    readable,
    reconciled,
    result_document,
)
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.pipeline.naming import PathRules
from funduswatch.workers.protocol import JobFailedError, Workers, WorkersUnavailableError

# Each try at a cluster waits for it, so these span a scheduler's restart.
_TRIES_WITHOUT_WORKERS = 4


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Written:
    """A result folder, with what the command says of it."""

    folder: Path
    row: FileRow
    notes: tuple[str, ...]
    is_from_earlier_run: bool = False


class ResultFolders:
    """The results below `--out`. A folder appears whole and is never replaced."""

    def __init__(self, out: Path, models: ModelSet) -> None:
        wanted = {model.sha256 for model in models}, __version__
        out.mkdir(parents=True, exist_ok=True)
        self._out = Destination(out, f".partial-{uuid.uuid4().hex}", staging=".")
        self._untried: dict[PurePosixPath, Iterator[str]] = {}
        self._reusable: dict[tuple[str, str, str], Written] = {}
        self.subfolders: set[str] = set()
        """Paths that hold other results, and so cannot be one."""
        self.rows: dict[str, FileRow] = {}
        """The row of each source path that has a result here, or has been tried."""
        for file in sorted(out.rglob(RESULT_FILE)):
            # Whatever else lies there is not ours to judge.
            with suppress(OSError, ValueError, KeyError, TypeError):
                document = json.loads(file.read_bytes())
                if not file.parent.name.startswith("."):
                    written, source = self._written(file.parent, document), document["source"]
                    self.rows[source["path"]] = written.row
                    build = document["software"]["funduswatch"]
                    if (set(model_hashes(document)), build) == wanted:
                        settings = json.dumps(document["settings"])
                        self._reusable[source["path"], source["sha256"], settings] = written

    def earlier(self, source: Path, sha256: str, options: Options) -> Written | None:
        """This file's result from an earlier run, by the same build, models and settings."""
        found = self._reusable.get((readable(str(source)), sha256, json.dumps(options.to_dict())))
        return found and replace(found, is_from_earlier_run=True)

    def publish(self, source: InputFile, files: Mapping[str, bytes], document: Document) -> Written:
        """Write the result folder of a file."""
        stem = source.result_stem
        names = (str(stem.with_name(name)) for name in stem_paths(stem.name))
        paths = self._untried.setdefault(stem, (p for p in names if p not in self.subfolders))
        path = self._out.free_path(paths)
        self._out.put(path, complete_folder(files, document)[0])
        return self._written(self._out.root / path, document)

    def _written(self, folder: Path, document: Document) -> Written:
        label = "{name}@{version}".format_map(document["model"])
        found = document["quality"]["flags"], label, document["measurements"]
        row = result_row(document["source"]["path"], identity_of(document), *found)
        row["result_dir"] = readable(folder.relative_to(self._out.root).as_posix())
        return Written(folder, row, tuple(document["notes"]))


@dataclass(frozen=True, repr=False)
class _Running:
    size_bytes: int
    sha256: str
    received_at: str
    submit: Callable[[], Future[Result | Refusal]]
    future: Future[Result | Refusal]


class Batch:
    """Puts files through the workers, and writes a result folder for each."""

    def __init__(self, workers: Workers, models: ModelSet, settings: Settings, out: Path) -> None:
        self._workers = workers
        self._models = models
        self._settings = settings
        self._rules = PathRules.from_settings(settings)
        check_table(out)
        self._out = out
        self._folders = ResultFolders(out, models)

    def run(self, sources: Sequence[InputFile]) -> Generator[tuple[InputFile, Written | Refusal]]:
        """Yield each file with its outcome, in order, so equal stems are numbered repeatably.

        `results.csv` is written at the end, also after an interruption.
        """
        folders, waiting = self._folders, deque(sources)
        folders.subfolders |= {str(up) for source in sources for up in source.result_stem.parents}
        started: deque[tuple[InputFile, _Running | Written | Refusal]] = deque()
        try:
            while waiting or started:
                # More than the capacity, so that one slow file leaves no other worker idle.
                while waiting and len(started) <= self._workers.capacity:
                    source = waiting.popleft()
                    started.append((source, self._start(source)))
                source, state = started.popleft()
                outcome = self._finish(source, state) if isinstance(state, _Running) else state
                folders.rows[readable(str(source.path))] = self._row(source, outcome)
                yield source, outcome
        finally:
            write_table(self._out, (row for _, row in sorted(folders.rows.items())))

    def _row(self, source: InputFile, outcome: Written | Refusal) -> FileRow:
        if isinstance(outcome, Written):
            return outcome.row
        identity = self._rules.identify(source.relative, outcome.dicom, outcome.exif_time)
        return refusal_row(str(source.path), identity, outcome)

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
        options = self._rules.of(source.relative).options
        if written := self._folders.earlier(source.path, sha256, options):
            return written
        submit = partial(self._workers.submit, data, self._models, options)
        return _Running(len(data), sha256, received_at, submit, submit())

    def _finish(self, source: InputFile, job: _Running) -> Written | Refusal:
        outcome, attempts = self._await(job)
        if isinstance(outcome, Refusal):
            return self._rules.explain(source.relative, outcome)
        metadata = outcome.metadata
        arrival = Arrival(
            str(source.path),
            job.size_bytes,
            job.sha256,
            self._rules.identify(source.relative, metadata.dicom, metadata.exif_time),
            job.received_at,
            utc_now(),
            attempts=attempts,
            camera=self._rules.of(source.relative).camera_name,
        )
        document = reconciled(result_document(metadata.model_dump(mode="json"), arrival))
        return self._folders.publish(source, outcome.files, document)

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
            future = job.submit()
