"""Figures that compare a segmentation with its label."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

Mask = NDArray[np.bool_]

THIN_SHARE_OF_DIAMETER = 1 / 250
"""A vessel narrower than this share of the field's diameter is thin: 2 px in DRIVE, 13 in HRF."""


@dataclass(frozen=True, eq=False)
class Counts:
    """A confusion matrix for each threshold: entry `t` calls a pixel vessel if its level > t."""

    found: NDArray[np.float64]
    false_alarms: NDArray[np.float64]
    vessel: float
    background: float

    @classmethod
    def of(cls, levels: NDArray[np.uint8], truth: Mask, region: Mask) -> Self:
        """Count (H, W) byte `levels` against the mask `truth`, within the mask `region`."""
        vessel, background = (
            np.bincount(levels[part], minlength=256).astype(np.float64)
            for part in (truth & region, ~truth & region)
        )
        return cls(
            vessel.sum() - vessel.cumsum(),
            background.sum() - background.cumsum(),
            vessel.sum(),
            background.sum(),
        )

    @property
    def dice(self) -> NDArray[np.float64]:
        return 2 * self.found / (self.found + self.false_alarms + self.vessel)

    @property
    def accuracy(self) -> NDArray[np.float64]:
        return (self.found + self.background - self.false_alarms) / (self.vessel + self.background)

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The false-positive rates and sensitivities, rising from (0, 0) to (1, 1)."""
        return (
            np.append(self.false_alarms[::-1] / self.background, 1),
            np.append(self.found[::-1] / self.vessel, 1),
        )

    def auc(self) -> float:
        """Return the area under the ROC curve, 0..1."""
        rates, sensitivities = self.roc()
        return float(np.trapezoid(sensitivities, rates))

    def figures(self, level: int) -> dict[str, float]:
        """Return each figure by name, for the mask of levels above `level`."""
        tp, fp = float(self.found[level]), float(self.false_alarms[level])
        fn, tn = self.vessel - tp, self.background - fp
        spread = math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        return {
            "sensitivity": tp / (tp + fn),
            "specificity": tn / (tn + fp),
            "accuracy": float(self.accuracy[level]),
            "dice": float(self.dice[level]),
            "iou": tp / (tp + fp + fn),
            "mcc": (tp * tn - fp * fn) / spread if spread else 0.0,
        }


@dataclass(frozen=True, eq=False)
class Drawing:
    """A vessel mask with its centre lines."""

    mask: Mask
    centre_lines: Mask

    @classmethod
    def of(cls, mask: Mask) -> Self:
        return cls(mask, skeletonize(mask))

    def thin_centre_lines(self, field_diameter_px: float) -> Mask:
        """Return the (H, W) centre lines of vessels narrower than 1/250 of the field."""
        depth = cv2.distanceTransform(self.mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        return np.asarray(
            self.centre_lines & (2 * depth - 1 < THIN_SHARE_OF_DIAMETER * field_diameter_px)
        )


def cl_dice(predicted: Drawing, truth: Drawing, region: Mask) -> float:
    """The harmonic mean of how much of each mask's centre line lies in the other mask."""
    precision = covered(predicted.centre_lines & region, truth.mask)
    recall = covered(truth.centre_lines & region, predicted.mask)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def covered(pixels: Mask, by: Mask) -> float:
    """The share of `pixels` that lie in `by`, or 0 if there are none."""
    return int(np.count_nonzero(pixels & by)) / max(int(np.count_nonzero(pixels)), 1)
