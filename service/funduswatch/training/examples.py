"""List labelled photographs, from a manifest or from folders paired by name."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from funduswatch.core.errors import RefusedError

Split = Literal["train", "test"]

_COLUMNS = ("dataset", "split", "image", "vessels", "second_observer", "fov")
_FILES = _COLUMNS[2:]
_SPLITS = ("train", "test", "validation", "val")
_MAX_MANIFEST_BYTES = 64 * 2**20
_MAX_PROBLEMS_SHOWN = 20
_PICTURE_SUFFIX = re.compile(r"\.(bmp|dcm|gif|jpe?g|p[bgnp]m|png|tiff?)", re.IGNORECASE)


class ExampleError(RefusedError):
    """Labelled data cannot be used. The message names each file or line at fault."""

    def __init__(self, *problems: str) -> None:
        hidden = len(problems) - _MAX_PROBLEMS_SHOWN
        more = [f"... and {hidden} more."] if hidden > 0 else []
        super().__init__("\n".join([*problems[:_MAX_PROBLEMS_SHOWN], *more]))


@dataclass(frozen=True)
class Example:
    """The files of one labelled photograph."""

    dataset: str
    image: Path
    vessels: Path
    second_observer: Path | None = None
    fov: Path | None = None


def read_manifest(path: Path, split: Split, datasets: Sequence[str] = ()) -> list[Example]:
    """Return a manifest's rows of one split, from the named data sets or else from all."""
    rows, problems = select_rows(path, split, datasets, ("split", "image", "vessels"))
    examples = []
    for line, dataset, row in rows:
        image, vessels, second, fov = (file_in(path, row.get(column)) for column in _FILES)
        if image and vessels:
            examples.append(Example(dataset, image, vessels, second, fov))
        else:
            problems.append(f"{path}, line {line}: image and vessels must both name a file.")
    if problems or not examples:
        raise ExampleError(*problems or [f"{path} has no {split} rows."])
    return examples


def file_in(manifest: Path, cell: str | None) -> Path | None:
    """Return the file that a cell of a manifest names, if it is filled."""
    return manifest.parent / cell.replace("\\", "/") if cell else None


def select_rows(
    path: Path, split: Split, datasets: Sequence[str], needed: Sequence[str]
) -> tuple[list[tuple[int, str, dict[str, str]]], list[str]]:
    """Return the line, data set and cells of each wanted row, and what is wrong with the table."""
    chosen, problems = [], []
    listings: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    wanted = {name.casefold() for name in datasets}
    rows = list(_rows(path, needed))
    named = any(row.get("dataset") for _, row in rows)
    for line, row in rows:
        dataset = spellings.setdefault(row.get("dataset", "").casefold(), row.get("dataset", ""))
        if not dataset and named:
            problems.append(f"{path}, line {line}: dataset is empty. Fill it in every row or none.")
        dataset = dataset or path.stem
        if wanted and dataset.casefold() not in wanted:
            continue
        listings[row["image"]] += 1
        if row["split"].casefold() not in _SPLITS:
            problems.append(f"{path}, line {line}: split is {row['split']!r}, not train or test.")
        elif row["split"].casefold() == split:
            chosen.append((line, dataset, row))
    found = {dataset.casefold() for _, dataset, _ in chosen}
    problems += [f"{path} has no {split} rows of {name!r}." for name in sorted(wanted - found)]
    problems += [f"{path} lists {name} twice." for name, n in listings.items() if name and n > 1]
    return chosen, problems


def read_photographs(path: Path, dataset: str) -> list[Path]:
    """Return the photographs of one data set's train rows, in a table that needs no masks."""
    images = [
        path.parent / row["image"].replace("\\", "/")
        for _, row in _rows(path, ("dataset", "split", "image"))
        if (row["dataset"].casefold(), row["split"].casefold()) == (dataset.casefold(), "train")
    ]
    if not images:
        raise ExampleError(f"{path} has no train rows of {dataset!r}.")
    return images


def pair_folders(images: Path, masks: Path, fields: Path | None = None) -> list[Example]:
    """Pair each picture in `images` with the mask, and field mask, that bears its name."""
    pictures, vessel_masks = _pictures(images), _pictures(masks)
    field_masks = _pictures(fields) if fields else []
    stems = {picture.stem.casefold() for picture in pictures}
    by_owner: list[dict[str, list[Path]]] = [{}, {}]
    for owners, paths in zip(by_owner, (vessel_masks, field_masks), strict=True):
        for path in paths:
            owners.setdefault(_owner(path, stems), []).append(path)
    examples, problems = [], []
    for picture in pictures:
        vessels, fov = (owners.get(picture.stem.casefold(), []) for owners in by_owner)
        if not vessels:
            problems.append(f"{picture} has no mask of the same name in {masks}.")
        elif len(vessels) > 1 or len(fov) > 1:
            names = ", ".join(path.name for path in (vessels if len(vessels) > 1 else fov))
            problems.append(f"{picture} has more than one mask: {names}.")
        else:
            dataset = images.resolve().name
            examples.append(Example(dataset, picture, vessels[0], fov=next(iter(fov), None)))
    if len(stems) < len(pictures):
        problems.append(f"Two pictures in {images} differ only in their extension or case.")
    if problems or not examples:
        raise ExampleError(*problems or [f"{images} holds no pictures."])
    return examples


def _pictures(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ExampleError(f"{folder} is not a folder.")
    return sorted(
        path
        for path in folder.iterdir()
        if _PICTURE_SUFFIX.fullmatch(path.suffix) and not path.name.startswith(".")
    )


def _owner(mask: Path, stems: set[str]) -> str:
    """The longest picture name that a mask's name starts with: `eye_1_mask` belongs to `eye_1`."""
    name = mask.stem.casefold()
    cuts = [len(name)] + [
        at
        for at in reversed(range(len(name)))
        # `eye_1_2` is another picture's mask, so what follows the name must start with a letter.
        if name[at] in "_-. " and name[at + 1 : at + 2].isalpha()
    ]
    return next((name[:cut] for cut in cuts if name[:cut] in stems), name)


def _rows(path: Path, needed: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each filled row below the header, with its line number."""
    if not path.is_file():
        raise ExampleError(f"There is no manifest {path}.")
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise ExampleError(f"{path} is larger than {_MAX_MANIFEST_BYTES // 2**20} MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ExampleError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            table = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise ExampleError(f"{path}, line {reader.line_num}: {error}.") from error
        for position, (_, cells) in enumerate(table):
            header = [cell.casefold().replace(" ", "_") for cell in cells]
            if set(needed) <= set(header):
                if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise ExampleError(f"{path} has two columns named {repeated[0]}.")
                for line, row in table[position + 1 :]:
                    # A file's name may start with "#", so only other cells can start a comment.
                    if any(row) and row != cells and (row[0][:1] != "#" or header[0] in _FILES):
                        yield line, dict(zip(header, row + [""] * len(header), strict=False))
                return
    columns = f"{', '.join(needed[:-1])} and {needed[-1]}"
    raise ExampleError(f"{path} has no header row with the columns {columns}.")
