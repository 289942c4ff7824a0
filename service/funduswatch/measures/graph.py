"""The vessels of a mask as a graph: smooth centre lines with widths, joined at junctions."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.measures import centre_lines
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.skeleton import Indices, trace_skeleton

# Every camera's mask is brought to this field diameter, so that "short" and "smooth" mean the same.
WORKING_DIAMETER_PX = 1024
_SMOOTHING_PX = 4.0
_MAX_RADIUS_DIAMETERS = 0.05


@dataclass(frozen=True, eq=False)
class VesselGraph:
    """Positions are x, y in the photograph's pixels, with (0, 0) the centre of the top left one."""

    points_px: Floats
    """(N, 2): the centre line of each segment in order, one segment after another."""
    starts: Indices
    """(segments + 1,): segment i is `points_px[starts[i] : starts[i + 1]]`."""
    widths_px: Floats
    """(N,): the vessel's width at each point, or NaN where it cannot be measured."""
    steps_px: Floats
    """(N,): the distance to the segment's next point, and 0 at its last."""
    junctions_px: Floats
    """(J, 2): forks and crossings. Those within about a vessel's width are one."""
    ends: Indices
    """(segments, 2): the junction at each segment's first and last point, or -1 for none."""
    field_diameter_px: float
    density: float
    """Vessel pixels over field pixels."""
    working_mask: NDArray[np.bool_]
    """The field's part of the mask, resized to `WORKING_DIAMETER_PX`."""


def trace_graph(mask: NDArray[np.bool_], fov: NDArray[np.bool_], diameter_px: float) -> VesselGraph:
    """The graph of an (H, W) vessel mask, which is empty outside the (H, W) field `fov`.

    `diameter_px` is the field's diameter.
    """
    levels = np.ascontiguousarray(mask).view(np.uint8)
    left, top, width, height = cv2.boundingRect(fov.view(np.uint8))
    zoom = WORKING_DIAMETER_PX / diameter_px
    working = _resample(levels[top : top + height, left : left + width], zoom)
    skeleton = trace_skeleton(working)
    starts = skeleton.starts

    def in_photograph(xy: Floats) -> Any:
        return (
            (xy + 0.5) * (width / working.shape[1], height / working.shape[0]) - 0.5 + (left, top)
        )

    # An enlarged mask has enlarged steps, and those must be smoothed away too.
    weights = smoothing_weights(max(_SMOOTHING_PX, 2.5 * zoom))
    points = in_photograph(centre_lines.smooth_paths(skeleton.points, starts, weights))
    limit_px = round(_MAX_RADIUS_DIAMETERS * diameter_px) + 2
    centre_lines.redraw_ends(levels, points, starts, skeleton.is_free, limit_px)
    cuts = centre_lines.cut_widths(levels, points, starts, limit_px)
    steps = np.hypot(*np.diff(points, axis=0, append=points[-1:]).T)
    steps[starts[1:] - 1] = 0
    widths, junctions = centre_lines.steady_widths(cuts, starts), in_photograph(skeleton.junctions)
    density = np.count_nonzero(mask) / np.count_nonzero(fov)
    return VesselGraph(
        points, starts, widths, steps, junctions, skeleton.ends, diameter_px, density, working
    )


def _resample(levels: NDArray[np.uint8], zoom: float) -> NDArray[np.bool_]:
    """Resize a 0/1 mask. Averaging four samples a pixel keeps thin vessels in one piece."""
    height, width = (max(1, round(side * zoom)) for side in levels.shape)
    fine = cv2.resize(levels * np.uint8(255), (2 * width, 2 * height))
    return np.greater(cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA), 110)


def smoothing_weights(sigma_px: float) -> Floats:
    """A Gaussian, corrected so that it does not pull a bend towards its centre."""
    reach = round(3.5 * sigma_px)
    squares = (np.arange(-reach, reach + 1) / sigma_px) ** 2
    weights: Floats = (3 - squares) * np.exp(-squares / 2)
    return weights
