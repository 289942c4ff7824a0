"""List and read photographs whose arteries and veins are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.artery_vein.painting import ARTERY, VEIN
from funduswatch.retina.artery_vein.task import classes_of
from funduswatch.retina.colour import looks_grey
from funduswatch.retina.field import Field
from funduswatch.training.examples import Example, ExampleError, Split, file_in, select_rows
from funduswatch.training.labelled import load_colours, load_photograph


@dataclass(frozen=True, eq=False)
class LabelledClasses:
    """An (H, W, 3) photograph, and the (H, W) class of each of its pixels."""

    rgb: NDArray[np.uint8]
    field: Field
    classes: NDArray[np.uint8]


def read_artery_vein(path: Path, split: Split, datasets: Sequence[str] = ()) -> list[Example]:
    """Return a manifest's rows of one split that fill `artery_vein`, which becomes `vessels`."""
    rows, problems = select_rows(path, split, datasets, ("split", "image", "artery_vein"))
    examples = []
    for line, dataset, row in rows:
        image, label = (file_in(path, row[column]) for column in ("image", "artery_vein"))
        if image is None:
            problems.append(f"{path}, line {line}: image must name a file.")
        elif label:
            examples.append(Example(dataset, image, label))
    if problems or not examples:
        raise ExampleError(*problems or [f"{path} has no {split} rows with artery_vein filled."])
    return examples


def load_classes(example: Example) -> LabelledClasses:
    """Read an example's files, or raise `ExampleError` naming the one at fault."""
    rgb, field = load_photograph(example.image)
    if looks_grey(rgb):
        raise ExampleError(f"{example.image} is grey, and arteries are told by their colour.")
    classes = classes_of(load_colours(example.vessels, example.image, rgb.shape))
    if not ((classes == ARTERY).any() and (classes == VEIN).any()):
        raise ExampleError(f"{example.vessels} must show arteries red and veins blue, on black.")
    return LabelledClasses(rgb, field, classes)
