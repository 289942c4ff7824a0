"""Finds a forgotten run's own file in the incoming and processed folders, by its content.

Cameras use names again, so the file at a run's path may be another patient's.
"""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from funduswatch.analysis.record import Document
from funduswatch.deadline import answer_within
from funduswatch.intake.share import name_on_disk
from funduswatch.operations.files import fault_of
from funduswatch.operations.folders import is_away
from funduswatch.settings import Settings


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class SourceFile:
    path: str
    sha256: str | None
    size_bytes: int | None
    processed_path: str | None = None

    @classmethod
    def of(cls, document: Document) -> Self:
        source = document["source"]
        return cls(source["path"], source["sha256"], source.get("size_bytes"))


def find_leftovers(settings: Settings, sources: Sequence[SourceFile]) -> list[tuple[Path, bool]]:
    """Each file that is left, and whether its content proves that it is one of `sources`."""
    found: dict[Path, bool] = {}
    for folder in filter(None, (settings.incoming, settings.processed)):
        is_there = not is_away(folder) and bool(answer_within(settings.stall_seconds, folder.stat))
        is_moved = folder == settings.processed
        for source in sources:
            path = folder / name_on_disk((is_moved and source.processed_path) or source.path)
            is_searched = is_there and is_moved and not source.processed_path
            for file in _numbered(path) if is_searched else [path]:
                if (is_proved := _holds(file, source) if is_there else False) is not None:
                    found[file] = is_proved or found.get(file, False)
    return sorted(found.items())


def _numbered(path: Path) -> list[Path]:
    """Where an original can be whose place in the processed folder was not recorded."""
    return [path, *path.parent.glob(f"{glob.escape(path.stem)}-[0-9]*{glob.escape(path.suffix)}")]


def _holds(file: Path, source: SourceFile) -> bool | None:
    """None if the file is missing or another's, and False if that cannot be told."""
    try:
        if file.lstat().st_size != source.size_bytes:
            return None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return False
    fault = fault_of(file, source.sha256) if source.sha256 else "unreadable"
    return {None: True, "unreadable": False}.get(fault)
