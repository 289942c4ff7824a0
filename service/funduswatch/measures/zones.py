"""Where things lie in the eye: distances from the disc, and bearings from the fovea's direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from funduswatch.measures.centre_lines import Floats

_BEARINGS_DEGREES = np.arange(-179.0, 180, 2)


@dataclass(frozen=True, eq=False)
class Anchors:
    """The disc and the fovea, as x, y in the photograph's pixels."""

    disc_px: tuple[float, float]
    disc_diameter_px: float
    fovea_px: tuple[float, float] | None = None

    @property
    def axis_px(self) -> complex | None:
        """From the disc's centre to the fovea, as x + iy."""
        return self.fovea_px and complex(*self.fovea_px) - complex(*self.disc_px)

    def radii(self, points_px: Floats) -> Floats:
        """The distance of (N, 2) points from the disc's centre, in disc radii."""
        return np.abs(self.offsets(points_px)) / (self.disc_diameter_px / 2)

    def shares_in_view(
        self, fov: NDArray[np.bool_], radii: Floats, within_degrees: float = 180
    ) -> Floats:
        """For each circle, the share inside the (H, W) field, of its arc on the fovea's side."""
        bearings = np.radians(_BEARINGS_DEGREES[np.abs(_BEARINGS_DEGREES) <= within_degrees])
        ring = np.exp(1j * (bearings + np.angle(self.axis_px or 1))) * self.disc_diameter_px / 2
        places = complex(*self.disc_px) + np.outer(radii, ring)
        x, y = np.rint(places.real).astype(np.int64), np.rint(places.imag).astype(np.int64)
        is_inside = (x >= 0) & (x < fov.shape[1]) & (y >= 0) & (y < fov.shape[0])
        is_inside[is_inside] = fov[y[is_inside], x[is_inside]]
        shares: Floats = is_inside.mean(axis=1)
        return shares

    def area_in_view(
        self, fov: NDArray[np.bool_], inner: float, outer: float
    ) -> tuple[float, float]:
        """The area inside the (H, W) field, of a ring whose edges are given in disc radii.

        Returns it in square pixels, and as a share of the whole ring.
        """
        radii = inner + (np.arange(24) + 0.5) / 24 * (outer - inner)
        share = float(np.average(self.shares_in_view(fov, radii), weights=radii))
        return share * np.pi * (outer**2 - inner**2) * self.disc_diameter_px**2 / 4, share

    def offsets(self, points_px: Floats) -> NDArray[np.complex128]:
        """(N, 2) points as x + iy from the disc's centre, in pixels."""
        return points_px[:, 0] + 1j * points_px[:, 1] - complex(*self.disc_px)
