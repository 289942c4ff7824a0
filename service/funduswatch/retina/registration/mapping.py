"""Thin a photograph's vessel tree out to its map."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import kernel
from funduswatch.measures.catalogue import VERSION
from funduswatch.measures.centre_lines import Floats, to_edge
from funduswatch.measures.flags import Quality
from funduswatch.measures.quality import is_measurable
from funduswatch.measures.skeleton import Indices, Plane
from funduswatch.measures.tree import VesselTree
from funduswatch.retina.field import Field
from funduswatch.retina.registration.vessel_map import (
    DIAMETER,
    MIN_SEGMENT_POINTS,
    VesselMap,
    View,
)
from funduswatch.retina.registration.warp import Frame

_EVERY = 4
# The warp takes up less than this by itself.
_MIN_STRETCH = 0.1
# No eye has a third as many, but a mask of noise may.
_MAX_POINTS = 20_000


def map_tree(
    tree: VesselTree, mask: NDArray[np.bool_], field: Field, quality: Quality
) -> VesselMap:
    """The map of a tree that was traced in the (H, W) vessel `mask`."""
    graph, zoom = tree.graph, DIAMETER / field.diameter_px
    frame = Frame(
        *field.centre_px, field.diameter_px, field.orientation.is_mirror_image, _stretch(field)
    )
    counts = (np.diff(graph.starts) - 1) // _EVERY
    counts[(counts < MIN_SEGMENT_POINTS) | (np.cumsum(counts) > _MAX_POINTS)] = 0
    segment_of = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(segment_of)) - (np.cumsum(counts) - counts)[segment_of]
    kept = graph.starts[segment_of] + _EVERY * place + _EVERY // 2
    levels = np.ascontiguousarray(mask).view(np.uint8)
    points = centre_points(levels, graph.points_px, graph.widths_px, kept)
    # The frame keeps areas, so a vessel gets as much narrower as it gets longer.
    ahead, behind = graph.points_px[kept + 1], graph.points_px[kept - 1]
    along = np.abs(frame.to_map(ahead) - frame.to_map(behind)) + 1e-9
    across = zoom**2 * (np.hypot(*(ahead - behind).T) + 1e-9) / along
    chances = tree.artery_probability
    return VesselMap.of(
        _view(tree, field, frame, quality),
        frame.to_map(points),
        segment_of,
        tree.widths_px[kept] * across,
        np.full(len(kept), np.nan) if chances is None else chances[kept],
    )


def _stretch(field: Field) -> float:
    """The field's width over its height, or 1 if it is about round or shows no border."""
    if field.is_round:
        squares = (field.outline_px - field.centre_px) ** 2
        for_x, for_y = np.linalg.lstsq(squares, np.ones(len(squares)))[0]
        if min(for_x, for_y) > 0 and abs(math.log(for_y / for_x)) / 2 > _MIN_STRETCH:
            return math.sqrt(for_y / for_x)
    return 1.0


def _view(tree: VesselTree, field: Field, frame: Frame, quality: Quality) -> View:
    zoom, anchors, blur_px = DIAMETER / field.diameter_px, tree.anchors, tree.fitted.blur_px

    def on_map(xy: Any) -> Any:
        places = frame.to_map(np.array(xy, np.float64))
        return np.stack([places.real, places.imag], axis=-1).round(1).tolist()

    corners = cv2.approxPolyDP(field.outline_px.astype(np.float32), 2 / zoom, True)
    return View(
        centre_px=field.centre_px,
        diameter_px=field.diameter_px,
        is_mirror_image=frame.is_mirror_image,
        stretch=frame.stretch,
        outline=on_map(corners[:, 0]),
        disc=on_map(anchors.disc_px) if anchors else None,
        disc_diameter=anchors.disc_diameter_px * zoom if anchors else None,
        fovea=on_map(anchors.fovea_px) if anchors and anchors.fovea_px else None,
        blur=blur_px * zoom if blur_px > 0 else None,
        is_measurable=is_measurable(quality),
        flags=tuple(flag.value for flag in quality.flags),
        measurements_version=VERSION,
    )


@kernel
def centre_points(mask: Plane, points: Floats, widths: Floats, kept: Indices) -> Floats:
    """Move each kept point across its vessel, to the middle of the 0/1 mask.

    A skeleton is traced on a coarser grid, and leans to one side of it by up to half a cell. Each
    kept point has two more of its segment on either side.
    """
    centred = np.empty((len(kept), 2))
    for row in range(len(kept)):
        index = kept[row]
        x = points[index + 2, 1] - points[index - 2, 1]
        y = points[index - 2, 0] - points[index + 2, 0]
        length = max(math.sqrt(x * x + y * y), 1e-9)
        x, y, width = x / length, y / length, widths[index]
        at_x, at_y, aside = points[index, 0], points[index, 1], 0.0
        if width > 0:
            left = to_edge(mask, at_x, at_y, x, y, int(width) + 3)
            right = to_edge(mask, at_x, at_y, -x, -y, int(width) + 3)
            # A wider cut runs along a branch.
            if left + right < 1.4 * width + 1:
                aside = (left - right) / 2
        centred[row, 0], centred[row, 1] = at_x + aside * x, at_y + aside * y
    return centred
