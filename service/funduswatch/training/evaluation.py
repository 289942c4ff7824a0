"""Score a model on labelled photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.retina.vessels.segmentation import segment_pixels
from funduswatch.training.examples import Example
from funduswatch.training.labelled import Labelled, check, load
from funduswatch.training.metrics import Counts, Drawing, cl_dice, covered
from funduswatch.training.pictures import draw_errors
from funduswatch.training.progress import Progress, part_of, silent

FIELD, FRAME = "field", "whole_frame"
MODEL, SECOND_OBSERVER = "model", "second_observer"
FIGURES = (
    *("sensitivity", "specificity", "accuracy", "dice", "iou", "mcc", "auc"),
    *("cl_dice", "thin_recall"),
)
ROC_RATES = np.linspace(0, 1, 2001)
"""The false-positive rates at which ROC curves are sampled, so that they can be averaged."""


@dataclass(frozen=True, eq=False)
class Score:
    """How one rater did in one region, on one image or as the mean over a data set's images."""

    dataset: str
    rater: str
    region: str
    image: str | None
    """None for a mean."""
    images: int
    images_in_training: int
    figures: dict[str, float]
    """An observer has no `auc`, and a label without thin vessels gives no `thin_recall`."""
    roc: NDArray[np.float64] | None
    """The sensitivity at each of `ROC_RATES`."""

    def sensitivity_at(self, specificity: float) -> float:
        """Read the sensitivity, 0..1, off the ROC curve at a specificity, 0..1."""
        assert self.roc is not None
        return float(np.interp(1 - specificity, ROC_RATES, self.roc))


def evaluate(
    model: Model,
    examples: Sequence[Example],
    progress: Progress = silent,
    overlays: Path | None = None,
) -> list[Score]:
    """Return each image's scores. With `overlays`, also draw each image's errors there."""
    hashes = check(examples, part_of(progress, 0.1))
    trained_on = model.training_images
    scores: list[Score] = []
    for number, example in progress(list(enumerate(examples)), "Scoring", 0.9):
        labelled = load(example)
        result = segment_pixels(labelled.rgb, labelled.field, model)
        raters = {MODEL: (result.mask, result.probability_u8)}
        if (second := labelled.second_observer) is not None:
            raters[SECOND_OBSERVER] = (second, second.view(np.uint8))
        scores += _scores(example, labelled, raters, seen=hashes[number] in trained_on)
        if overlays:
            path = overlays / f"{number + 1:03}_{example.image.stem}.jpg"
            overlays.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_jpeg(draw_errors(labelled.rgb, result.mask, labelled.vessels)))
    return scores


def means(scores: Sequence[Score]) -> list[Score]:
    """Average images' scores for each data set, rater and region."""
    groups: dict[tuple[str, str, str], list[Score]] = {}
    for score in scores:
        groups.setdefault((score.dataset, score.rater, score.region), []).append(score)
    return [
        Score(
            *key,
            image=None,
            images=len(group),
            images_in_training=sum(score.images_in_training for score in group),
            figures={
                name: fmean(values)
                for name in FIGURES
                if (values := [score.figures[name] for score in group if name in score.figures])
            },
            roc=np.mean(curves, axis=0)
            if (curves := [score.roc for score in group if score.roc is not None])
            else None,
        )
        for key, group in groups.items()
    ]


def _scores(
    example: Example,
    labelled: Labelled,
    raters: dict[str, tuple[NDArray[np.bool_], NDArray[np.uint8]]],
    *,
    seen: bool,
) -> Iterator[Score]:
    truth = Drawing.of(labelled.vessels)
    thin = truth.thin_centre_lines(labelled.field.diameter_px)
    for rater, (mask, levels) in raters.items():
        drawing = Drawing.of(mask)
        for name, region in ((FIELD, labelled.region), (FRAME, np.ones_like(mask))):
            figures = Counts.of(mask.view(np.uint8), truth.mask, region).figures(0)
            figures["cl_dice"] = cl_dice(drawing, truth, region)
            if (thin & region).any():
                figures["thin_recall"] = covered(thin & region, mask)
            roc = None
            if rater == MODEL:
                counts = Counts.of(levels, truth.mask, region)
                figures["auc"], roc = counts.auc(), np.interp(ROC_RATES, *counts.roc())
            yield Score(example.dataset, rater, name, example.image.name, 1, seen, figures, roc)
