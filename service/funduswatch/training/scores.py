"""The scores of the tasks that follow the vessels: a few named figures for each photograph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TaskScore:
    """The figures of one photograph or, where `image` is None, of a data set."""

    dataset: str
    image: str | None
    figures: dict[str, float]
    images: int = 1
    images_in_training: int = 0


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
