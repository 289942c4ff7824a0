"""List and read photographs whose disc, and perhaps fovea, is labelled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.landmarks.outline import outline_of
from funduswatch.retina.landmarks.thumbnail import Point
from funduswatch.retina.landmarks.values import Disc
from funduswatch.training.examples import ExampleError, Split, file_in, select_rows
from funduswatch.training.labelled import load_mask, load_photograph

_NUMBERS = ("disc_x", "disc_y", "disc_diameter", "fovea_x", "fovea_y")
_USUAL_DISC_SHARE = 0.16
"""Of the field's diameter: the size of a disc whose label gives none."""


@dataclass(frozen=True)
class LandmarkExample:
    """One photograph's file and labels, in its pixels. The disc has a mask, a centre or both."""

    dataset: str
    image: Path
    disc: Path | None = None
    disc_px: tuple[float, float] | None = None
    disc_diameter_px: float | None = None
    fovea_px: tuple[float, float] | None = None

    @property
    def has_size(self) -> bool:
        return bool(self.disc or self.disc_diameter_px)


@dataclass(frozen=True, eq=False)
class LabelledLandmarks:
    """An (H, W, 3) photograph with its labels. A disc with no mask is a circle."""

    rgb: NDArray[np.uint8]
    field: Field
    disc: Disc
    disc_mask: NDArray[np.bool_] | None
    fovea_px: Point | None


def read_landmarks(path: Path, split: Split, datasets: Sequence[str] = ()) -> list[LandmarkExample]:
    """Return a manifest's rows of one split that label a disc, from the named data sets or all."""
    rows, problems = select_rows(path, split, datasets, ("split", "image"))
    examples = []
    for line, dataset, row in rows:
        try:
            x, y, diameter, fovea_x, fovea_y = (_number(row.get(name, "")) for name in _NUMBERS)
            centre, fovea = _pair(x, y), _pair(fovea_x, fovea_y)
        except ValueError:
            problems.append(
                f"{path}, line {line}: a position or diameter is no number, or is half given."
            )
            continue
        image, mask = (file_in(path, row.get(column)) for column in ("image", "disc"))
        if image is None:
            problems.append(f"{path}, line {line}: image must name a file.")
        elif mask or centre:
            examples.append(LandmarkExample(dataset, image, mask, centre, diameter, fovea))
    if problems or not examples:
        raise ExampleError(*problems or [f"{path} has no {split} rows with disc or disc_x filled."])
    return examples


def load_landmarks(example: LandmarkExample) -> LabelledLandmarks:
    """Read an example's files, or raise `ExampleError` naming the one at fault."""
    rgb, field = load_photograph(example.image)
    for point in (example.disc_px, example.fovea_px):
        if point and (point[0] >= rgb.shape[1] or point[1] >= rgb.shape[0]):
            raise ExampleError(f"{example.image} does not reach its label at {point}.")
    mask = load_mask(example.disc, example.image, rgb.shape) if example.disc else None
    if mask is None:
        angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
        radius = (example.disc_diameter_px or _USUAL_DISC_SHARE * field.diameter_px) / 2
        outline = example.disc_px + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        outline = outline_of(mask)
    disc = Disc.within(outline)
    if not 0.04 < disc.diameter_px / field.diameter_px < 0.6:
        raise ExampleError(
            f"{example.disc or example.image} gives a disc of {disc.diameter_px:.0f} pixels in a "
            f"field of {field.diameter_px:.0f}. A mask must show the disc white on black."
        )
    fovea = np.array(example.fovea_px) if example.fovea_px else None
    return LabelledLandmarks(rgb, field, disc, mask, fovea)


def _number(cell: str) -> float | None:
    if cell and not 0 <= float(cell) < math.inf:
        raise ValueError(cell)
    return float(cell) if cell else None


def _pair(x: float | None, y: float | None) -> tuple[float, float] | None:
    if (x is None) != (y is None):
        raise ValueError("half a point")
    return None if x is None or y is None else (x, y)
