"""Search a thumbnail for the fovea, at the scale that the disc gives."""

import numpy as np

from funduswatch.forest.stack import look_up, score
from funduswatch.forest.sweep import Sweep
from funduswatch.forest.walk import Lookup
from funduswatch.retina.landmarks.disc import Circle
from funduswatch.retina.landmarks.maps import Map, Maps, make_maps, ring_taps
from funduswatch.retina.landmarks.thumbnail import DIAMETER_PX, Point, Thumbnail

MAP_DISC_PX = 11
USUAL_DISC_SHARE = 0.2
"""The disc's share of the field's diameter, as assumed where none is in view."""

_FROM_DISC = tuple(range(len(Map), len(Map) + 3))
TAPS = ring_taps(
    {
        (0, 1): (*Map, *_FROM_DISC),
        (0.18, 4): (Map.GREEN_FINE, Map.RED_FINE, Map.GREEN_MIDDLE, Map.VESSELS_MIDDLE),
        (0.45, 8): (Map.GREEN_FINE, Map.GREEN_MIDDLE, Map.VESSELS_MIDDLE),
        (0.9, 8): (Map.GREEN_MIDDLE, Map.VESSELS_MIDDLE, Map.LEVEL_MIDDLE, Map.SLANT_MIDDLE),
        (1.8, 8): (Map.VESSELS_WIDE, Map.TRUNKS_MIDDLE, Map.LEVEL_WIDE, Map.SLANT_MIDDLE),
    },
    MAP_DISC_PX,
)


def fovea_maps(thumbnail: Thumbnail, disc: Circle | None) -> Maps:
    """Return the maps in which the fovea is looked for, and from which the side is told."""
    disc_px = disc.diameter_px if disc else USUAL_DISC_SHARE * DIAMETER_PX
    return make_maps(thumbnail, disc_px, MAP_DISC_PX)


def fovea_features(maps: Maps, disc: Circle | None) -> Lookup:
    """Return the features of each pixel inside the field.

    They hold its distance from the disc but no direction, so that the fovea's place is
    independent evidence of which way up the picture is.
    """
    from_disc = np.zeros((len(_FROM_DISC), *maps.inside.shape), np.uint8)
    if disc:
        x, y = maps.from_thumbnail(disc.centre_px)
        rows, columns = np.indices(maps.inside.shape)
        across, down = np.abs(columns - x) / MAP_DISC_PX, np.abs(rows - y) / MAP_DISC_PX
        places = np.stack([np.hypot(across, down), across, 4 * np.arctan2(down, across)])
        from_disc[:] = np.minimum(1 + 40 * places, 255)
    return look_up(np.concatenate([maps.as_bytes(), from_disc]), TAPS, maps.inside)


def search_fovea(maps: Maps, disc: Circle | None, forest: Sweep) -> tuple[Point, float]:
    """Return the thumbnail's point that is most like a fovea, and the log-odds that it is one."""
    scores = score(forest, fovea_features(maps, disc))
    point = maps.peak(scores, 3)
    return point, float(scores[maps.distances_px(point)[maps.inside] < 3].max(initial=-30))
