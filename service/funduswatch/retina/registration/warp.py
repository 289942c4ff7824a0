"""The warp between two photographs: a cubic polynomial, which can also be undone."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.centre_lines import Floats
from funduswatch.retina.registration.vessel_map import DIAMETER, Places, View

TERMS = 10
"""With z = x + iy and its conjugate c, in field radii: 1, z, c, zz, zc, cc, zzz, zzc, zcc, ccc.

The first two make a similarity, three an affine warp, and six a quadratic one.
"""
RADIUS = DIAMETER / 2
_NEWTON_STEPS = 12


@inline
def fill_terms(place: complex, terms: Places) -> None:
    z = place / RADIUS
    c = z.conjugate()
    zz, zc, cc = z * z, z * c, c * c
    terms[0], terms[1], terms[2], terms[3], terms[4], terms[5] = 1, z, c, zz, zc, cc
    terms[6], terms[7], terms[8], terms[9] = zz * z, zz * c, cc * z, cc * c


@kernel
def apply(k: Places, places: Places) -> tuple[Places, Places, Places]:
    """Where (N,) places of one map lie on the other, and the warp's two derivatives there.

    A short step s becomes `turns * s + skews * s.conjugate()`.
    """
    moved, turns, skews = np.empty_like(places), np.empty_like(places), np.empty_like(places)
    for index in range(len(places)):
        z = places[index] * (1 / RADIUS)
        c = z.conjugate()
        zz, zc, cc = z * z, z * c, c * c
        moved[index] = (
            k[0]
            + z * (k[1] + k[3] * z + k[4] * c + k[6] * zz + k[7] * zc)
            + c * (k[2] + k[5] * c + k[8] * zc + k[9] * cc)
        )
        turn = k[1] + 2 * k[3] * z + k[4] * c + 3 * k[6] * zz + 2 * k[7] * zc + k[8] * cc
        skew = k[2] + k[4] * z + 2 * k[5] * c + k[7] * zz + 2 * k[8] * zc + 3 * k[9] * cc
        turns[index], skews[index] = turn * (1 / RADIUS), skew * (1 / RADIUS)
    return moved, turns, skews


def undo(coefficients: Places, targets: Places) -> Places:
    """The (N,) places that `apply` takes to `targets`, or NaN far outside, where there is none."""
    places = (targets - coefficients[0]) / coefficients[1] * RADIUS
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            moved, turns, skews = apply(coefficients, places)
            misses = targets - moved
            if not (np.abs(misses) > 1e-6).any():
                break
            areas = np.abs(turns) ** 2 - np.abs(skews) ** 2
            places = places + (turns.conj() * misses - skews * misses.conj()) / areas
        return np.where(np.abs(misses) < 1e-3, places, complex(np.nan, np.nan))


@dataclass(frozen=True)
class Frame:
    """Where a photograph's field lies in its own pixels."""

    x_px: float
    y_px: float
    diameter_px: float
    is_mirror_image: bool
    stretch: float

    @classmethod
    def of(cls, view: View) -> Self:
        return cls(*view.centre_px, view.diameter_px, view.is_mirror_image, view.stretch)

    def to_map(self, xy: Floats) -> Places:
        x, y = ((xy - (self.x_px, self.y_px)) / self._pixels_per_map_pixel).T
        return np.asarray(x + 1j * y)

    def to_pixels(self, places: Places) -> Floats:
        offsets = np.column_stack([places.real, places.imag]) * self._pixels_per_map_pixel
        pixels: Floats = offsets + np.array([self.x_px, self.y_px])
        return pixels

    @property
    def _pixels_per_map_pixel(self) -> Floats:
        """Along x and y."""
        root, sign = math.sqrt(self.stretch), -1 if self.is_mirror_image else 1
        return np.asarray(np.array([root, sign / root]) * self.diameter_px / DIAMETER)


@dataclass(frozen=True)
class Warp:
    """From the pixels of the photograph `source` to those of `target`."""

    source: Frame
    target: Frame
    coefficients: tuple[complex, ...]
    is_inverse: bool = False
    """Whether the polynomial leads from the target to the source."""

    def map_points(self, xy: Floats) -> Floats:
        """Both are (N, 2)."""
        places, coefficients = self.source.to_map(xy), np.array(self.coefficients, np.complex128)
        moved = undo(coefficients, places) if self.is_inverse else apply(coefficients, places)[0]
        return self.target.to_pixels(moved)

    def reversed(self) -> "Warp":
        return Warp(self.target, self.source, self.coefficients, not self.is_inverse)

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": dict(vars(self.source)),
            "target": dict(vars(self.target)),
            "coefficients": [[each.real, each.imag] for each in self.coefficients],
            "is_inverse": self.is_inverse,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        coefficients = tuple(complex(*pair) for pair in stored["coefficients"])
        if len(coefficients) != TERMS:
            raise ValueError(f"a warp has {TERMS} coefficients")
        frames = Frame(**stored["source"]), Frame(**stored["target"])
        return cls(*frames, coefficients, stored["is_inverse"])
