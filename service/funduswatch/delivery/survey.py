"""Finds the results and notices that lie in the outbox somewhere other than their recorded path."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from funduswatch.core.durable import opened
from funduswatch.core.mounts import MARKER
from funduswatch.delivery.naming import read_notice
from funduswatch.pipeline.document import RESULT_FILE, Document

_MAX_READ_BYTES = 1 << 20
_NOTICE_NAME = re.compile(r"\.(rejected|failed)\b.*\.txt$")


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class Stray:
    """A result folder or a notice, and what it says about itself."""

    path: str
    """Relative to the outbox. It is "." for a result whose files lie loose at the top."""
    run_id: int | None
    source_path: str
    document: Document | None = None
    """None for a notice."""

    @property
    def files(self) -> list[str]:
        """Its own files, relative to the outbox. `result.json` identifies them, so it is last."""
        if self.document is None:
            return [self.path]
        names = [name for name in self.document["outputs"] if re.fullmatch(r"\w[\w.]*", name)]
        return [os.path.normpath(f"{self.path}/{name}") for name in (*names, RESULT_FILE)]


def find_strays(outbox: Path, is_recorded: Callable[[str], bool]) -> Iterator[Stray]:
    """Walk the outbox without following links. What `is_recorded` at its path is not opened."""
    top = f"{outbox}/."
    with suppress(FileNotFoundError):
        for where, folders, files, descriptor in os.fwalk(top):
            prefix = f"{where}/".removeprefix(f"{top}/")
            folders[:] = [
                name for name in folders if not (_is_passed_by(name) or is_recorded(prefix + name))
            ]
            for name in files:
                # Others can write here, so anything can have such a name.
                with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                    if name == RESULT_FILE:
                        yield _result(prefix.rstrip("/") or ".", _read(name, descriptor))
                    elif _NOTICE_NAME.search(name) and not is_recorded(prefix + name):
                        yield Stray(prefix + name, *read_notice(_read(name, descriptor)))


def _is_passed_by(folder: str) -> bool:
    """Our staging folder, and a file server's snapshots, which nobody can change."""
    return folder in (MARKER, ".zfs") or bool(
        re.fullmatch(r"(?i)[.#~@](recently-)?snapshots?", folder)
    )


def _read(name: str, folder: int) -> bytes:
    with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, at=folder) as file:
        return os.read(file, _MAX_READ_BYTES)


def _result(path: str, data: bytes) -> Stray:
    document = json.loads(data)
    run_id, source = document["run_id"], document["source"]
    texts = [source["path"], source["sha256"], *document["outputs"]]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError
    is_id = isinstance(run_id, int) and 0 < run_id < 2**53
    return Stray(path, run_id if is_id else None, source["path"], document)
