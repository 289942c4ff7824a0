"""The files that are analysed without the service, and where below `--out` each result goes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from funduswatch.admin.result_table import TABLE_FILE
from funduswatch.ingest.litter import is_litter, is_litter_folder
from funduswatch.pipeline.document import RESULT_FILE


@dataclass(frozen=True)
class InputFile:
    path: Path
    relative: str
    """Below the folder that was given, which is what a site's patterns see."""
    is_found_link: bool = False
    """A link that the user did not name, which is not followed."""
    top: str = "."
    """The folder below the output that stands for the one that was given."""

    @property
    def result_stem(self) -> PurePosixPath:
        """The path that its result folder gets below the output, unless that is taken."""
        name = PurePosixPath(self.top, self.relative)
        return name.parent / (name.stem.lstrip(".") or "image")


def find_sources(paths: Sequence[Path], out: Path | None = None) -> list[InputFile]:
    """Each file in or at `paths` once, in a fixed order, without litter, results or `out`.

    If files from two of the paths would get one result folder, as `p1/OD.tif` and `p2/OD.tif`
    would, then every result keeps its folders from the one that all the paths share.
    """
    found: dict[str, tuple[Path, InputFile]] = {}
    for path in paths:
        is_folder = path.is_dir()
        top = (path if is_folder else path.parent).resolve()
        files = (
            _walk(path, path, out and out.resolve()) if is_folder else [InputFile(path, path.name)]
        )
        for file in files:
            found.setdefault(str(file.path.parent.resolve() / file.path.name), (top, file))
    places = {(top, file.result_stem) for top, file in found.values()}
    if len(places) == len({stem for _, stem in places}):
        return [file for _, file in found.values()]
    shared = os.path.commonpath([top for top, _ in places])
    return [replace(file, top=os.path.relpath(top, shared)) for top, file in found.values()]


def _walk(top: Path, folder: Path, out: Path | None) -> Iterator[InputFile]:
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
        elif not is_litter(entry.name) and (entry.name != TABLE_FILE or folder.resolve() != out):
            yield InputFile(path, path.relative_to(top).as_posix(), entry.is_symlink())
