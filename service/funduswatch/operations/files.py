"""Where a run's recorded files lie, and whether they are still what was recorded."""

import hashlib
import os
import stat
from pathlib import Path

from funduswatch.settings import Settings
from funduswatch.store.holdings import Holding
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified


def result_folder(settings: Settings, run: Holding) -> Path:
    """For a run that `has_result`."""
    if run.has_private_result:
        return Layout(settings.state).unpublished_result(run.run_id)
    return settings.outbox / str(run.result_dir)


def fault_of(path: Path, sha256: str) -> str | None:
    """`missing`, `altered` or `unreadable`; None if the file has that hash."""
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
    """For the outbox, where others can write: only a file that has proved itself is read whole."""
    return None if fault_of(path, sha256) else read_verified(path, sha256)
