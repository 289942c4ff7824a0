"""Where a run's files lie, also after staff have moved them, and whether they are as recorded."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from funduswatch.core.settings import Settings
from funduswatch.delivery.survey import Stray, find_strays
from funduswatch.store import stored_files
from funduswatch.store.database import Database
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import UNFINISHED
from funduswatch.store.stored_files import RunFiles

_BLOCK_RUNS = 1024
_RUN_IN_PATH = re.compile(r".*_\d{8}-\d{6}_(\d{1,15})", re.ASCII)


def result_folder(settings: Settings, run: RunFiles) -> Path:
    """The recorded folder of a run that `has_result`, in the outbox or the state folder."""
    if run.has_private_result:
        return Layout(settings.state).unpublished_result(run.run_id)
    return settings.outbox / str(run.result_dir)


def fault_of(path: Path, sha256: str) -> str | None:
    """Check a file against a hash. Returns `missing`, `altered`, `unreadable`, or None."""
    try:
        # Not blocking, in case somebody has put a pipe in the file's place.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            is_same = is_file and hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return "missing"
    except OSError:
        return "unreadable"
    return None if is_same else "altered"


def read_recorded(path: Path, sha256: str) -> bytes | None:
    """A file's bytes, or None unless it has this hash.

    It is hashed before it is read whole, because others can put anything in the outbox.
    """
    return None if fault_of(path, sha256) else read_verified(path, sha256)


class Strays:
    """One walk of the outbox.

    `of_run` has the results and notices of known runs by run id. `unknown` has the rest, among
    them any of a run that has been forgotten.
    """

    def __init__(self, outbox: Path, database: Database, unfinished_too: bool = False) -> None:
        """With `unfinished_too`, a result counts as unknown until its run is recorded as done."""
        found = list(find_strays(outbox, _recorded_paths(database, not unfinished_too)))
        # Read after the walk, since the service may have published more meanwhile.
        with database.read() as connection:
            run_ids = [stray.run_id for stray in found if stray.run_id]
            runs = {run.run_id: run for run in stored_files.read_run_files(connection, run_ids)}
        self.of_run: dict[int, list[Stray]] = defaultdict(list)
        self.unknown: list[Stray] = []
        for stray in found:
            run = runs.get(stray.run_id or 0)
            is_unfinished = unfinished_too and run is not None and run.status in UNFINISHED
            if run is None or is_unfinished:
                self.unknown.append(stray)
            elif stray.path not in (run.result_dir, run.notice_path):
                (self.of_run[run.run_id] if _is_of(stray, run) else self.unknown).append(stray)

    def moved_result(self, run_id: int) -> Stray | None:
        """A result folder of this run that is not at its recorded path."""
        return next((stray for stray in self.of_run.get(run_id, ()) if stray.document), None)


def _recorded_paths(database: Database, staged_too: bool) -> Callable[[str], bool]:
    """A test of whether a path is the recorded one of the run whose id it holds.

    The records are read in blocks as they are needed, so the cost follows the outbox's size.
    """

    @cache
    def block(number: int) -> set[int]:
        run_ids = range(number * _BLOCK_RUNS, (number + 1) * _BLOCK_RUNS)
        with database.read() as connection:
            # Hashes take a fraction of the paths' memory.
            return set(map(hash, stored_files.outbox_paths(connection, run_ids, staged_too)))

    def is_recorded(path: str) -> bool:
        named = _RUN_IN_PATH.match(path)
        return named is not None and hash(path) in block(int(named[1]) // _BLOCK_RUNS)

    return is_recorded


def _is_of(stray: Stray, run: RunFiles) -> bool:
    """The id alone is not enough: the stray may be another site's, or the run forgotten."""
    is_other = stray.document and stray.document["source"]["sha256"] != run.source_sha256
    return not is_other and stray.source_path == run.source_path
