"""Score a model of arteries and veins against labelled pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.overlay import draw_vessels
from funduswatch.retina.artery_vein.painting import ARTERY, CROSSING, VEIN
from funduswatch.retina.artery_vein.task import predict
from funduswatch.training.artery_vein.examples import load_classes
from funduswatch.training.artery_vein.samples import earlier_models, predict_earlier
from funduswatch.training.examples import Example
from funduswatch.training.progress import Progress, silent
from funduswatch.training.scores import TaskScore, score_each

FIGURES = {
    "accuracy": "Accuracy",
    "dice": "Dice",
    "artery_dice": "Artery Dice",
    "vein_dice": "Vein Dice",
}
"""Names and headings. docs/artery-vein.md defines them."""


def evaluate_artery_vein(
    model: Model,
    examples: Sequence[Example],
    progress: Progress = silent,
    overlays: Path | None = None,
) -> list[TaskScore]:
    """Score each photograph, after the default models, and perhaps draw it in `overlays`."""

    def score(example: Example, overlay: Path | None) -> dict[str, float]:
        labelled = load_classes(example)
        rgb, field, truth = labelled.rgb, labelled.field, labelled.classes
        found = predict(rgb, field, model, predict_earlier(rgb, field, earlier_models()))
        assert found is not None
        if overlay:
            _draw(overlay, rgb, found.classes, truth)
        return compare(found.classes, truth)

    return score_each(
        model, examples, lambda each: load_classes(each).rgb, score, progress, overlays, 0.3
    )


def compare(found: NDArray[np.uint8], truth: NDArray[np.uint8]) -> dict[str, float]:
    """Return `FIGURES` for two (H, W) arrays of classes. Labelled crossings are left out."""
    counts = np.bincount((4 * truth + found).ravel(), minlength=16).reshape(4, 4)[:CROSSING]
    artery, vein = (
        float(2 * counts[kind, kind] / (counts[kind].sum() + counts[:, kind].sum()))
        for kind in (ARTERY, VEIN)
    )
    accuracy = float((counts[ARTERY, ARTERY] + counts[VEIN, VEIN]) / max(counts[1:, 1:].sum(), 1))
    return dict(zip(FIGURES, (accuracy, (artery + vein) / 2, artery, vein), strict=True))


def _draw(
    path: Path, rgb: NDArray[np.uint8], found: NDArray[np.uint8], truth: NDArray[np.uint8]
) -> None:
    """The model's classes on the left, and the label's on the right."""
    canvas = np.hstack([rgb, rgb])
    draw_vessels(canvas, np.hstack([found, truth]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_jpeg(canvas))
