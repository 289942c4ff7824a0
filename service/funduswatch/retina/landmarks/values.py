"""The landmarks of one photograph, in its own pixels."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.landmarks.fovea import USUAL_DISC_SHARE
from funduswatch.retina.landmarks.outline import enclosed_circle
from funduswatch.retina.landmarks.side import Eye

Centring = Literal["disc", "macula", "other"]

_SUBPIXEL_BITS = 4
_CENTRED_DISCS = 1.5


@dataclass(frozen=True)
class Place:
    """A point of the photograph as displayed, with the first pixel's centre at (0, 0)."""

    x_px: float
    y_px: float


@dataclass(frozen=True, eq=False)
class Disc:
    """The optic disc. Where the field cuts it, the outline is carried on to close it."""

    x_px: float
    y_px: float
    diameter_px: float
    """Of the circle with the outline's area."""
    outline_px: NDArray[np.float64] = dataclasses.field(repr=False)
    """The (x, y) corners of a polygon, (N, 2)."""

    @classmethod
    def within(cls, outline_px: NDArray[np.float64]) -> Self:
        """Return the disc that an (N, 2) outline encloses."""
        circle = enclosed_circle(outline_px)
        x, y = circle.centre_px.round(1).tolist()
        return cls(x, y, round(circle.diameter_px, 1), outline_px)


@dataclass(frozen=True, eq=False)
class Landmarks:
    """What one photograph shows of the eye. Whatever is not in view is None."""

    field: Field = dataclasses.field(repr=False)
    disc: Disc | None = None
    fovea: Place | None = None
    macula: Place | None = None
    """The fovea, or else where the disc suggests that it lies, even outside the field.

    It says where to judge the picture's quality, and is never reported as the fovea.
    """
    eye: Eye | None = None

    @property
    def disc_diameter_px(self) -> float:
        """The disc's diameter, or a usual one for the field where none is in view."""
        return self.disc.diameter_px if self.disc else USUAL_DISC_SHARE * self.field.diameter_px

    @property
    def centred_on(self) -> Centring:
        """Whichever is nearer to the middle of the field, if it is near at all."""
        x, y = self.field.centre_px
        distances: dict[Centring, float] = {"other": _CENTRED_DISCS * self.disc_diameter_px}
        if self.disc:
            distances["disc"] = np.hypot(self.disc.x_px - x, self.disc.y_px - y)
        if self.macula:
            distances["macula"] = np.hypot(self.macula.x_px - x, self.macula.y_px - y)
        return min(distances, key=distances.__getitem__)

    @property
    def drawing(self) -> tuple[NDArray[np.float64] | None, NDArray[np.float64] | None]:
        """The disc's (N, 2) outline and the fovea's (x, y), each if it is in view."""
        fovea = np.array([self.fovea.x_px, self.fovea.y_px]) if self.fovea else None
        return self.disc.outline_px if self.disc else None, fovea

    @cached_property
    def disc_mask(self) -> NDArray[np.bool_] | None:
        """True inside both the disc and the field, at the photograph's (H, W)."""
        if self.disc is None:
            return None
        centre = np.array([self.disc.x_px, self.disc.y_px])
        # A filled polygon takes in the pixels that its sides touch, and so is a pixel wider.
        corners = centre + (self.disc.outline_px - centre) * (1 - 1 / self.disc.diameter_px)
        mask = np.zeros(self.field.image_shape, np.uint8)
        fixed_point = np.rint(corners * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(mask, [fixed_point], (1,), shift=_SUBPIXEL_BITS)
        rows = slice(max(int(corners[:, 1].min()) - 1, 0), max(int(corners[:, 1].max()) + 2, 0))
        mask[rows] &= self.field.mask[rows]
        return mask.view(np.bool_)
