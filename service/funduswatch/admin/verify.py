"""Checks the records against the history and the results, and every file against its hash."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from funduswatch.admin.files import Strays, fault_of, read_recorded, result_folder
from funduswatch.admin.folders import is_away
from funduswatch.admin.republish import recompute
from funduswatch.core.errors import ModelError
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings
from funduswatch.pipeline.document import RESULT_FILE, Document, hash_document
from funduswatch.store import comparisons, corrections, history, integrity, results, stored_files
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter
from funduswatch.store.sign_offs import sign_off_faults
from funduswatch.store.stored_files import RunFiles
from funduswatch.workers.local import start_workers
from funduswatch.workers.protocol import Workers

_READERS = 4
_ONE_WORKER_HERE = {"workers": 1, "cluster_scheduler": None}


@dataclass(frozen=True)
class Fault:
    kind: str
    """missing, altered, unreadable, damaged, unknown, outdated or differs."""
    subject: str
    path: Path
    run_id: int | None = None


class Verification:
    """Iterate over `check` and `recompute` for the faults; `checked` counts what they saw."""

    def __init__(
        self, settings: Settings, database: Database, sample_size: int, with_files: bool
    ) -> None:
        """Without `with_files` only the database is read, which is all that an auditor may."""
        self.checked: Counter[str] = Counter()
        self._settings, self._database = settings, database
        self._sample_size = sample_size
        self._sample: list[RunFiles] = []
        self._eligible = 0
        self._with_files = with_files
        self._strays: Strays | None = None
        self._outdated: set[int] = set()

    def check(
        self, wanted: RunFilter, head: str | None, advance: Callable[[int], None]
    ) -> Iterator[Fault]:
        """Yield each fault of the database, and of the matching runs' records and files.

        `head` is a head of the history that was noted earlier. `advance` gets the number of runs
        checked.
        """
        layout = self._database.layout
        with self._database.read() as connection:
            if damage := list(integrity.find_damage(connection)):
                yield from (Fault("damaged", f"database ({d})", layout.database) for d in damage)
                return
            signs = [*integrity.find_tampering(connection), *sign_off_faults(connection)]
            if head and not history.has_head(connection, head):
                signs.append("the history does not lead through the head that you gave")
            models = stored_files.stored_models(connection)
            self._outdated = set(corrections.outdated_ids(connection))
        yield from (Fault("altered", f"database ({sign})", layout.database) for sign in signs)
        if self._with_files and is_away(self._settings.outbox):
            yield Fault("unreadable", "outbox, whose share is away", self._settings.outbox)
            return
        if self._with_files:
            for sha256, label in models.items():
                self.checked["model"] += 1
                if found := fault_of(layout.model(sha256), sha256):
                    yield Fault(found, f"model {label}", layout.model(sha256))
            self._strays = Strays(self._settings.outbox, self._database)
            for stray in self._strays.unknown if wanted == RunFilter() else ():
                if stray.document:
                    path = self._settings.outbox / stray.path
                    yield Fault("unknown", "result, which no record has", path)
        with ThreadPoolExecutor(_READERS) as readers:
            for batch in stored_files.matching_run_files(self._database, wanted):
                for run, faults in zip(batch, readers.map(self._check_files, batch), strict=True):
                    faults += self._check_record(run)
                    self._count(run, is_sound=not faults)
                    # `forget` may have removed the files since the batch was read.
                    for now in self._read([run.run_id]) if faults else ():
                        yield from self._check_files(now) + self._check_record(now)
                advance(self.checked["run"])

    def recompute(self) -> Iterator[Fault]:
        """Segment a random sample of the sound results again, as each was made."""
        with closing(start_workers(self._settings.model_copy(update=_ONE_WORKER_HERE))) as workers:
            for run in self._sample:
                with self._database.read() as connection:
                    document = results.read_document(connection, run.run_id)
                # A lost model has been reported already.
                with suppress(ModelError):
                    yield from self._recompute_one(workers, run, document) if document else ()

    def _recompute_one(
        self, workers: Workers, run: RunFiles, document: Document
    ) -> Iterator[Fault]:
        again, path = (
            recompute(self._database.layout, workers, document),
            self._folder(run) / "mask.png",
        )
        self.checked["recomputed mask"] += 1
        if isinstance(again, Reason):
            yield Fault("differs", f"mask (now no result: {again})", path, run.run_id)
        elif change := _change(again.files["mask.png"], run, path):
            yield Fault("differs", f"mask ({change})", path, run.run_id)

    def _read(self, run_ids: list[int]) -> list[RunFiles]:
        with self._database.read() as connection:
            return stored_files.read_run_files(connection, run_ids)

    def _folder(self, run: RunFiles) -> Path:
        """Staff may move a result within the outbox, and it is then checked where it is."""
        folder = result_folder(self._settings, run)
        moved = self._strays and self._strays.moved_result(run.run_id)
        is_moved = moved and fault_of(folder / RESULT_FILE, "") == "missing"
        return self._settings.outbox / moved.path if moved and is_moved else folder

    def _check_files(self, run: RunFiles) -> list[Fault]:
        files = []
        if self._with_files and run.original_kept and run.source_sha256:
            original = self._database.layout.original(run.source_sha256)
            files.append(("original", original, run.source_sha256))
        if run.has_result and run.run_id in self._outdated:
            subject = "result, which is corrected in the records only,"
            return [Fault("outdated", subject, self._folder(run), run.run_id)]
        if self._with_files and run.has_result:
            folder = self._folder(run)
            files += [("output", folder / name, sha256) for name, sha256 in run.outputs.items()]
        return [
            Fault(fault, subject, path, run.run_id)
            for subject, path, sha256 in files
            if (fault := fault_of(path, sha256))
        ]

    def _check_record(self, run: RunFiles) -> list[Fault]:
        with self._database.read() as connection:
            parts = integrity.differences_from_history(connection, run.run_id)
            parts += comparisons.find_faults(connection, run.run_id)
            if (
                stored_files.read_run_files(connection, [run.run_id]) == [run]
                and run.status == "done"
            ):
                try:
                    document = results.read_document(connection, run.run_id) or {}
                    parts += results.inconsistent_columns(connection, document)
                    parts += self._differences_from_file(run, document)
                except (LookupError, TypeError, ValueError):
                    parts.append("the result")
        database = self._database.layout.database
        return [Fault("altered", f"record of {part}", database, run.run_id) for part in parts]

    def _differences_from_file(self, run: RunFiles, document: Document) -> list[str]:
        """The records give the bytes of `result.json`, so the file is read only to say more."""
        sha256 = run.outputs.get(RESULT_FILE, "")
        if hash_document(document) == sha256:
            return []
        if self._with_files and run.has_result:
            with suppress(ValueError):
                written = json.loads(read_recorded(self._folder(run) / RESULT_FILE, sha256) or b"")
                return [key for key in written | document if written.get(key) != document.get(key)]
        return ["the result"]

    def _count(self, run: RunFiles, is_sound: bool) -> None:
        self.checked["run"] += 1
        if not self._with_files:
            return
        self.checked["original"] += run.original_kept
        self.checked["output"] += len(run.outputs) if run.has_result else 0
        if is_sound and run.has_result and run.original_kept:
            # Reservoir sampling: every eligible run has the same chance.
            self._eligible += 1
            if len(self._sample) < self._sample_size:
                self._sample.append(run)
            elif (place := random.randrange(self._eligible)) < self._sample_size:
                self._sample[place] = run


def _change(mask_png: bytes, run: RunFiles, path: Path) -> str | None:
    """Pixels decide, because another release may compress the same mask to other bytes."""
    from funduswatch.imaging.masks import decode_mask

    if hashlib.sha256(mask_png).hexdigest() == run.mask_sha256:
        return None
    old, new = decode_mask(path.read_bytes()), decode_mask(mask_png)
    if old.shape != new.shape:
        return "another size when recomputed"
    changed = int((old != new).sum())
    return f"{changed} of {old.size} pixels change when recomputed" if changed else None
