"""Tell which eye a photograph shows: which side of the disc is temporal, and which way is up.

A right eye that is upside down has its disc on the left, as an upright left eye has, so both are
needed. Each is a weighted sum of differences between mirror-image places. Flipping the picture
therefore changes only its sign.
"""

from typing import Literal

import numpy as np

from funduswatch.core.orientation import Orientation
from funduswatch.retina.landmarks import outline
from funduswatch.retina.landmarks.disc import Circle
from funduswatch.retina.landmarks.fovea import MAP_DISC_PX
from funduswatch.retina.landmarks.maps import Map, Maps, squeeze
from funduswatch.retina.landmarks.thumbnail import Plane, Point, Thumbnail, values_at

Eye = Literal["L", "R"]

_RADII_DISCS = np.array([0.3, 0.65, 1, 1.4, 1.9, 2.5, 3.2])
_ANGLES = (np.arange(12) + 0.5) * np.pi / 12
_SECTORS, _BANDS = 8, 6
_VESSELS = [Map.VESSELS_FINE, Map.VESSELS_MIDDLE, Map.TRUNKS_FINE, Map.TRUNKS_MIDDLE]
_VESSELS += [Map.LEVEL_MIDDLE, Map.SLANT_MIDDLE, Map.CONVERGENCE]
# Broad shading is left out, because it belongs to the camera and not to the eye.
_LIGHT = [Map.GREEN_FINE, Map.GREEN_MIDDLE, Map.RED_FINE, Map.RED_MIDDLE]
_NEAR = [outline.RED, outline.GREEN, outline.HUE, outline.VESSELS]
_RIGHT, _DOWN = np.eye(2)

_RING_COUNT = (len(_VESSELS) + len(_LIGHT)) * len(_RADII_DISCS) * len(_ANGLES)
TEMPORAL_COUNT = _RING_COUNT + len(_NEAR) * _SECTORS * _BANDS + 1
UPRIGHT_COUNT = TEMPORAL_COUNT + _RING_COUNT

_SURELY_TEMPORAL = 1.0
_SURELY_UPRIGHT = 0.8


class Evidence:
    """The features of one thumbnail, given its disc and its best place for a fovea."""

    def __init__(
        self, thumbnail: Thumbnail, maps: Maps, disc: Circle, fovea_px: Point, fovea_score: float
    ) -> None:
        self._maps, self._disc_px, self._fovea_px = maps, disc.centre_px, fovea_px
        self._near = outline.ray_planes(thumbnail, disc)[_NEAR]
        self._trust = min(max(fovea_score / 4, 0), 1)

    def temporal_features(self) -> Plane:
        """Return (`TEMPORAL_COUNT`,) differences between the right of the disc and its left."""
        rings = self._rings(self._disc_px, _DOWN, _RIGHT)[_VESSELS + _LIGHT]
        fovea = 4 * self._trust * np.sign(self._fovea_px[0] - self._disc_px[0])
        return np.concatenate([rings.ravel(), self._sectors(_DOWN, _RIGHT).ravel(), [fovea]])

    def upright_features(self, temporal: int) -> list[Plane]:
        """Return differences between below and above, if `temporal` is 1 for right or -1 for left.

        They are `UPRIGHT_COUNT` in all, in groups that are fitted apart so that no one kind of
        evidence crowds out the others: vessels, light, the disc itself, the fovea's height, and
        the macula on either side of the line from the disc.
        """
        outwards = temporal * _RIGHT
        rings, near = self._rings(self._disc_px, outwards, _DOWN), self._sectors(outwards, _DOWN)
        x, y = self._fovea_px - self._disc_px
        trust = self._trust * (temporal * x > 0)
        tilt = np.arctan2(y, abs(x))
        along = np.array([temporal * np.cos(tilt), np.sin(tilt)])
        across = np.array([-temporal * np.sin(tilt), np.cos(tilt)])
        macula = self._rings(self._fovea_px, along, across, 0.75)[_VESSELS + _LIGHT]
        return [
            np.concatenate([rings[_VESSELS].ravel(), near[-1].ravel()]),
            rings[_LIGHT].ravel(),
            near[:-1].ravel(),
            np.array([6 * trust * np.clip(tilt / 0.12, -2, 2)]),
            macula.ravel() * (trust > 0),
        ]

    def _rings(self, centre: Point, along: Point, across: Point, scale: float = 1) -> Plane:
        """(maps, radii, angles): the side `across` an axis less the other, where both are seen."""
        maps, sides = self._maps, []
        seen = np.ones((len(_RADII_DISCS), len(_ANGLES)), np.bool_)
        radii = scale * MAP_DISC_PX * _RADII_DISCS[:, None, None]
        for normal in (across, -across):
            spokes = np.outer(np.cos(_ANGLES), along) + np.outer(np.sin(_ANGLES), normal)
            points = maps.from_thumbnail(centre) + radii * spokes
            seen &= values_at(maps.inside.astype(np.float32), points) > 0.9
            values = np.stack([values_at(plane, points) for plane in maps.values])
            # The vessels' direction is taken from the axis, towards this side of it.
            direction = values[Map.LEVEL_MIDDLE] + 1j * values[Map.SLANT_MIDDLE]
            direction /= complex(*along) ** 2
            values[Map.LEVEL_MIDDLE] = direction.real
            values[Map.SLANT_MIDDLE] = direction.imag * _turn(along, normal)
            sides.append(2 * squeeze(values))
        return np.asarray((sides[0] - sides[1]) * seen)

    def _sectors(self, along: Point, across: Point) -> Plane:
        """(planes, sectors, bands): the same for the disc and its close surroundings."""
        first = round(np.arctan2(along[1], along[0]) / outline.ANGLES[1])
        sides = []
        for turn in (_turn(along, across), -_turn(along, across)):
            rays = self._near[:, (first + turn * np.arange(outline.RAYS // 2 + 1)) % outline.RAYS]
            between = (rays[:, 1:, 1:] + rays[:, :-1, 1:]) / 2
            pooled = between.reshape(
                len(_NEAR), _SECTORS, outline.RAYS // 2 // _SECTORS, _BANDS, -1
            )
            sides.append(2 * squeeze(pooled.mean(axis=(2, 4))))
        return np.asarray(sides[0] - sides[1])


def tell_side(
    evidence: Evidence, temporal_weights: Plane, upright_weights: Plane, orientation: Orientation
) -> tuple[int, Eye | None]:
    """Return where temporal is (1 right of the disc, -1 left, 0 unsure), and the eye if sure."""
    rightwards = evidence.temporal_features() @ temporal_weights
    if abs(rightwards) < _SURELY_TEMPORAL:
        return 0, None
    temporal = 1 if rightwards > 0 else -1
    upright = np.concatenate(evidence.upright_features(temporal)) @ upright_weights
    # A head that is tilted by ten degrees looks as upside down as a picture that is.
    x_sign, y_sign = orientation.signs
    if y_sign * upright < _SURELY_UPRIGHT:
        return temporal, None
    return temporal, "L" if x_sign * temporal > 0 else "R"


def _turn(first: Point, second: Point) -> int:
    """1 if the second direction lies clockwise of the first on the screen, else -1."""
    return 1 if first[0] * second[1] > first[1] * second[0] else -1
