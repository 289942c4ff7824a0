"""Search a thumbnail for the optic disc, at every place and at several sizes."""

from typing import NamedTuple

import numpy as np

from funduswatch.forest.stack import look_up, score
from funduswatch.forest.sweep import Sweep
from funduswatch.forest.walk import Lookup
from funduswatch.retina.landmarks.maps import Map, Maps, make_maps, ring_taps
from funduswatch.retina.landmarks.thumbnail import DIAMETER_PX, Point, Thumbnail

MAP_DISC_PX = 7
DIAMETERS_PX = DIAMETER_PX * 0.115 * 1.3 ** np.arange(6)
"""The sizes that are tried. A disc spans about 0.12 of a 60° field, and 0.36 of a 20° one."""

_SIZE_PRIOR = -3 * np.log(DIAMETERS_PX / (0.16 * DIAMETER_PX)) ** 2
"""Log-odds for the usual size, since a disc with atrophy round it looks like a larger disc."""
_DIRECTION = (Map.LEVEL_MIDDLE, Map.SLANT_MIDDLE)
TAPS = ring_taps(
    {
        (0, 1): tuple(Map),
        (0.3, 4): (Map.GREEN_FINE, Map.RED_FINE, Map.TRUNKS_FINE, Map.CONVERGENCE, Map.DETAIL),
        (0.6, 8): (Map.GREEN_FINE, Map.RED_FINE, Map.GREEN_MIDDLE, Map.TRUNKS_MIDDLE, *_DIRECTION),
        (1.2, 8): (Map.GREEN_MIDDLE, Map.VESSELS_MIDDLE, Map.TRUNKS_MIDDLE, *_DIRECTION),
        (2.3, 8): (Map.VESSELS_WIDE, Map.LEVEL_WIDE),
    },
    MAP_DISC_PX,
)


class Circle(NamedTuple):
    """A disc, roughly, in the pixels of a thumbnail."""

    centre_px: Point
    diameter_px: float


def disc_features(maps: Maps) -> Lookup:
    """Return the features of each pixel inside the field, for maps of `MAP_DISC_PX`."""
    return look_up(maps.as_bytes(), TAPS, maps.inside)


def search_disc(thumbnail: Thumbnail, forest: Sweep) -> tuple[Circle, float]:
    """Return the circle that is most like a disc, and the log-odds that it is one."""
    levels = [make_maps(thumbnail, diameter, MAP_DISC_PX) for diameter in DIAMETERS_PX]
    scores = [score(forest, disc_features(maps)) for maps in levels]
    best = int(np.argmax([level.max() for level in scores] + _SIZE_PRIOR))
    centre = levels[best].peak(scores[best], 2)
    here = np.array(
        [
            level[maps.distances_px(centre)[maps.inside] < 2].max(initial=-30)
            for maps, level in zip(levels, scores, strict=True)
        ]
    )
    weights = np.exp((here - here.max() + _SIZE_PRIOR) / 1.5)
    diameter = np.exp(np.average(np.log(DIAMETERS_PX), weights=weights))
    return Circle(centre, float(diameter)), float(scores[best].max())
