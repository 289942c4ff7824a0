"""The files that `funduswatch segment` is given, and the folders that their results go to."""

import json
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from funduswatch import __version__
from funduswatch.analysis.facts import Options
from funduswatch.analysis.record import RESULT_FILE, readable
from funduswatch.intake.litter import is_litter, is_litter_folder

_MAX_STEM_BYTES = 240


@dataclass(frozen=True)
class Source:
    path: Path
    relative: str
    """Below the folder that was given, which is what a site's patterns see."""
    is_found_link: bool = False
    """A link that the user did not name, which is not followed."""


def find_sources(paths: Sequence[Path], out: Path) -> list[Source]:
    """Each file once, in a fixed order, leaving out litter and earlier results."""
    found: dict[str, Source] = {}
    for path in paths:
        sources = _walk(path, path, out.resolve()) if path.is_dir() else [Source(path, path.name)]
        for source in sources:
            found.setdefault(str(source.path.parent.resolve() / source.path.name), source)
    return list(found.values())


def _walk(top: Path, folder: Path, out: Path) -> Iterator[Source]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        # Reading it as a file fails too, and is then reported like any other.
        yield Source(folder, folder.relative_to(top).as_posix())
        return
    if {RESULT_FILE, "mask.png"} <= {entry.name for entry in entries}:
        return
    for entry in entries:
        path = folder / entry.name
        if entry.is_dir(follow_symlinks=False):
            if not is_litter_folder(entry.name) and path.resolve() != out:
                yield from _walk(top, path, out)
        elif not is_litter(entry.name):
            yield Source(path, path.relative_to(top).as_posix(), entry.is_symlink())


class ResultFolders:
    """`DIR/<stem>`, then `<stem>-2` and so on. A folder appears whole and is never replaced."""

    def __init__(self, out: Path, model_sha256: str, options: Options) -> None:
        wanted = model_sha256, options.to_dict()
        out.mkdir(parents=True, exist_ok=True)
        self._out = out
        self._tried: Counter[str] = Counter()
        self._earlier: dict[tuple[str, str], Path] = {}
        for file in out.glob(f"*/{RESULT_FILE}"):
            # Whatever else lies there is not ours to judge.
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(file.read_bytes())
                made_by = record["model"]["sha256"], record["settings"]
                is_current = record["software"]["funduswatch"] == __version__
                if is_current and made_by == wanted and not file.parent.name.startswith("."):
                    source = record["source"]
                    self._earlier[source["path"], source["sha256"]] = file.parent

    def earlier(self, source: Path, sha256: str) -> Path | None:
        """Where an earlier run left this file's result, by the same model and settings."""
        return self._earlier.get((readable(str(source)), sha256))

    def publish(self, source: Path, files: Mapping[str, bytes]) -> Path:
        staged = self._out / f".partial-{uuid.uuid4().hex}"
        staged.mkdir(0o750)
        try:
            for name, content in files.items():
                (staged / name).write_bytes(content)
            return staged.rename(self._free_folder(source))
        except BaseException:
            shutil.rmtree(staged, ignore_errors=True)
            raise

    def _free_folder(self, source: Path) -> Path:
        stem = source.stem.lstrip(".") or "image"
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        while True:
            self._tried[stem] += 1
            number = self._tried[stem]
            folder = self._out / (stem if number == 1 else f"{stem}-{number}")
            if not os.path.lexists(folder):
                return folder
