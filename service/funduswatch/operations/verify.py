"""Checks the database, and every file that it knows of, against the recorded hashes."""

import hashlib
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from funduswatch.operations.files import fault_of, result_folder
from funduswatch.settings import Settings
from funduswatch.store import holdings
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.holdings import Holding
from funduswatch.store.originals import read_verified
from funduswatch.store.records import read_story

_BATCH_RUNS = 200
_READERS = 4


@dataclass(frozen=True)
class Finding:
    fault: str
    """missing, altered, unreadable, damaged or differs."""
    subject: str
    path: Path
    run_id: int | None = None


class Verification:
    """Iterate over `check` and `recompute` for the findings; `checked` counts what they saw."""

    def __init__(self, settings: Settings, database: Database, sample_size: int = 0) -> None:
        self.checked: Counter[str] = Counter()
        self._settings, self._database = settings, database
        self._sample_size = sample_size
        self._sample: list[Holding] = []
        self._eligible = 0

    def check(self, wanted: RunFilter, advance: Callable[[int], None]) -> Iterator[Finding]:
        layout = self._database.layout
        with self._database.read() as connection:
            for fault in holdings.database_faults(connection):
                yield Finding("damaged", f"database ({fault})", layout.database)
            models = holdings.stored_models(connection)
        for sha256, label in models.items():
            self.checked["model"] += 1
            if found := fault_of(layout.model(sha256), sha256):
                yield Finding(found, f"model {label}", layout.model(sha256))
        with ThreadPoolExecutor(_READERS) as readers:
            for batch in self._batches(wanted):
                for run, findings in zip(batch, readers.map(self._check_run, batch), strict=True):
                    self._count(run, is_sound=not findings)
                    # `forget` may have removed the files since the batch was read.
                    yield from self._check_run(self._read([run.run_id])[0]) if findings else ()
                advance(self.checked["run"])

    def recompute(self) -> Iterator[Finding]:
        """Segment a random sample of the sound results again, as each was made."""
        from funduswatch.analysis.facts import Options, Result
        from funduswatch.analysis.worker import process_image
        from funduswatch.vessels.catalogue import load_model

        layout = self._database.layout
        for run in self._sample:
            source, model = str(run.source_sha256), str(run.model_sha256)
            data = read_verified(layout.original(source), source)
            with self._database.read() as connection:
                story = read_story(connection, run.run_id)
            if not (data and story and story.provenance) or fault_of(layout.model(model), model):
                continue
            options = Options(**story.provenance["settings"])
            again = process_image(data, load_model(layout.model(model)), options)
            self.checked["recomputed mask"] += 1
            path = result_folder(self._settings, run) / "mask.png"
            if not isinstance(again, Result):
                yield Finding("differs", f"mask (now refused: {again.reason})", path, run.run_id)
            elif change := _change(again.files["mask.png"], run, path):
                yield Finding("differs", f"mask ({change})", path, run.run_id)

    def _batches(self, wanted: RunFilter) -> Iterator[list[Holding]]:
        """Short transactions, since hashing an archive takes hours and the log must not grow."""
        with self._database.read() as connection:
            run_ids = array("q", matching_ids(connection, wanted))
        for start in range(0, len(run_ids), _BATCH_RUNS):
            yield self._read(run_ids[start : start + _BATCH_RUNS].tolist())

    def _read(self, run_ids: list[int]) -> list[Holding]:
        with self._database.read() as connection:
            return holdings.read_holdings(connection, run_ids)

    def _check_run(self, run: Holding) -> list[Finding]:
        layout = self._database.layout
        files, findings = [], []
        if run.original_kept and run.source_sha256:
            files.append(("original", layout.original(run.source_sha256), run.source_sha256))
        if run.has_result:
            folder = result_folder(self._settings, run)
            files += [("output", folder / name, sha256) for name, sha256 in run.outputs.items()]
        if run.status == "done" and run.outputs.get("mask.png", "") != run.mask_sha256:
            findings.append(Finding("altered", "record of the mask", layout.database, run.run_id))
        for subject, path, sha256 in files:
            if fault := fault_of(path, sha256):
                findings.append(Finding(fault, subject, path, run.run_id))
        return findings

    def _count(self, run: Holding, is_sound: bool) -> None:
        self.checked["run"] += 1
        self.checked["original"] += run.original_kept
        self.checked["output"] += len(run.outputs) if run.has_result else 0
        if is_sound and run.has_result and run.original_kept:
            # Reservoir sampling: every eligible run has the same chance.
            self._eligible += 1
            if len(self._sample) < self._sample_size:
                self._sample.append(run)
            elif (place := random.randrange(self._eligible)) < self._sample_size:
                self._sample[place] = run


def _change(mask_png: bytes, run: Holding, path: Path) -> str | None:
    """Pixels decide, because another release may compress the same mask to other bytes."""
    from funduswatch.imaging.masks import decode_mask

    if hashlib.sha256(mask_png).hexdigest() == run.mask_sha256:
        return None
    old, new = decode_mask(path.read_bytes()), decode_mask(mask_png)
    if old.shape != new.shape:
        return "another size when recomputed"
    changed = int((old != new).sum())
    return f"{changed} of {old.size} pixels change when recomputed" if changed else None
