"""The scores of the tasks that follow the vessels: a few named figures for each photograph."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.training.labelled import check_each, pixel_sha256
from funduswatch.training.progress import Progress, part_of


class _Named(Protocol):
    @property
    def dataset(self) -> str: ...
    @property
    def image(self) -> Path: ...


_Example = TypeVar("_Example", bound=_Named)


@dataclass(frozen=True)
class TaskScore:
    """The figures of one photograph or, where `image` is None, of a data set."""

    dataset: str
    image: str | None
    figures: dict[str, float]
    images: int = 1
    images_in_training: int = 0


def score_each(
    model: Model,
    examples: Sequence[_Example],
    pixels: Callable[[_Example], NDArray[np.uint8]],
    score: Callable[[_Example, Path | None], dict[str, float]],
    progress: Progress,
    overlays: Path | None,
    checking_share: float,
) -> list[TaskScore]:
    """Check every file, and then score each. `score` also gets the path of its overlay, if any."""
    checking = part_of(progress, checking_share)
    hashes = check_each(lambda each: pixel_sha256(pixels(each)), examples, checking)
    seen, scores = model.training_images, []
    for number, example in enumerate(progress(examples, "Scoring", 1 - checking_share)):
        figures = score(
            example, overlays and overlays / f"{number + 1:03}_{example.image.stem}.jpg"
        )
        in_training = int(hashes[number] in seen)
        scores.append(TaskScore(example.dataset, example.image.name, figures, 1, in_training))
    return scores


def summarise(scores: Sequence[TaskScore], medians: Collection[str] = ()) -> list[TaskScore]:
    """Return each data set's mean figures, or for those named in `medians` its median."""
    summaries = []
    for dataset in dict.fromkeys(score.dataset for score in scores):
        own, figures = [score for score in scores if score.dataset == dataset], {}
        for name in dict.fromkeys(name for score in own for name in score.figures):
            values = [score.figures[name] for score in own if name in score.figures]
            figures[name] = float(np.median(values) if name in medians else np.mean(values))
        in_training = sum(score.images_in_training for score in own)
        summaries.append(TaskScore(dataset, None, figures, len(own), in_training))
    return summaries
