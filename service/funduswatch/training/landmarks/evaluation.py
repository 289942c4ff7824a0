"""Score a landmarks model against labelled discs and foveas."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from funduswatch.forest.model import Model
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.overlay import draw_landmarks
from funduswatch.retina.landmarks.model import find_landmarks
from funduswatch.retina.landmarks.values import Disc, Landmarks, Place
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.training.landmarks.examples import (
    LabelledLandmarks,
    LandmarkExample,
    load_landmarks,
)
from funduswatch.training.progress import Progress, silent
from funduswatch.training.scores import TaskScore, score_each

FIGURES = {
    "disc_found": "Disc found",
    "disc_dice": "Disc Dice",
    "fovea_found": "Fovea found",
    "fovea_error": "Fovea error",
}
"""Names and headings. docs/landmarks.md defines them. A photograph has those its labels allow."""
MEDIANS = ("fovea_error",)

_FOUND_DISCS = 0.5
_MISSED_DISCS = 3.0
"""The error of a landmark that is null, and the most that any counts for."""
_LABEL_COLOUR = (0, 229, 255)


def evaluate_landmarks(
    model: Model,
    examples: Sequence[LandmarkExample],
    progress: Progress = silent,
    overlays: Path | None = None,
) -> list[TaskScore]:
    """Score each photograph, on the default model's vessels, and perhaps draw it in `overlays`."""

    def score(example: LandmarkExample, overlay: Path | None) -> dict[str, float]:
        labelled = load_landmarks(example)
        vessels = segment_pixels(labelled.rgb, labelled.field, load_model())
        found = find_landmarks(labelled.rgb, labelled.field, vessels, model)
        if overlay:
            _draw(overlay, found, labelled)
        return compare(found, labelled)

    return score_each(
        model, examples, lambda each: load_landmarks(each).rgb, score, progress, overlays, 0.2
    )


def compare(found: Landmarks, labelled: LabelledLandmarks) -> dict[str, float]:
    """Return those of `FIGURES` that the labels allow."""

    def error(ours: Disc | Place | None, x: float, y: float) -> float:
        if ours is None:
            return _MISSED_DISCS
        away_px = float(np.hypot(ours.x_px - x, ours.y_px - y))
        return min(away_px / labelled.disc.diameter_px, _MISSED_DISCS)

    disc_error = error(found.disc, labelled.disc.x_px, labelled.disc.y_px)
    figures = {"disc_found": float(disc_error <= _FOUND_DISCS)}
    if (true := labelled.disc_mask) is not None:
        ours = np.zeros_like(true) if found.disc_mask is None else found.disc_mask
        figures["disc_dice"] = float(2 * (ours & true).sum() / (ours.sum() + true.sum()))
    if labelled.fovea_px is not None:
        figures["fovea_error"] = error(found.fovea, *labelled.fovea_px)
        figures["fovea_found"] = float(figures["fovea_error"] <= _FOUND_DISCS)
    return figures


def _draw(path: Path, found: Landmarks, labelled: LabelledLandmarks) -> None:
    canvas = labelled.rgb.copy()
    draw_landmarks(canvas, labelled.disc.outline_px, labelled.fovea_px, _LABEL_COLOUR)
    draw_landmarks(canvas, *found.drawing)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_jpeg(canvas))
