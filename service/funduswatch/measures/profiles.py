"""Vessel widths, fitted to the photograph's own cross profiles.

A mask's width follows the resolution, the blur and the habits of the labels that its model learnt
from. So the mask only says where to look. Each short piece of centre line gives one mean profile
of the green channel, to which `band.fit_bands` fits a vessel as it would look through the
photograph's blur. The width is the vessel's, before that blur.

A vessel that is thinner than the blur shows only the product of its width and its depth. So the
wider vessels are fitted first, and tell what blur, depth and reflex to expect of the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.band import DEPTH_POWER, MIDDLE, SAMPLES, Bands, fit_bands
from funduswatch.measures.centre_lines import Floats, bilinear
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.skeleton import Indices, Plane

_PIECE_POINTS, _POINTS_PER_CUT = 12, 3
# A profile reaches to either side by these shares of the mask's width and of the field's diameter.
_REACH_WIDTHS, _REACH_DIAMETERS, _MIN_MARGIN_PX = 0.7, 0.004, 3.5
# Noise biases a fit, and does not only scatter it. So each profile is first averaged, this many
# times, with those next to it along the vessel whose reach is within this share of its own.
_POOLINGS, _POOLED_SHARE = 2, 0.15
# The reflex moves with the light, so the middle of a vessel counts for less than its walls.
_MIDDLE_DISCOUNT, _MIDDLE_WIDTHS = 0.6, 0.3
_MIN_DEPTH_LEVELS = 0.5


class FittedWidths(NamedTuple):
    widths_px: Floats
    """(N,): at each of the graph's points, or NaN where none can be fitted."""
    blur_px: float
    """The sigma of the photograph's blur, or NaN if no vessel shows."""


def fit_widths(
    rgb: NDArray[np.uint8], mask: NDArray[np.bool_], fov: NDArray[np.bool_], graph: VesselGraph
) -> FittedWidths:
    """Fit the vessels' widths, and the blur through which they are seen.

    `rgb` is the (H, W, 3) photograph, and `graph` is that of the (H, W) `mask` within `fov`.
    """
    pieces, segments = _cut_into_pieces(graph.starts)
    margin_px = max(_REACH_DIAMETERS * graph.field_diameter_px, _MIN_MARGIN_PX)
    planes = read_only(rgb), read_only(mask), read_only(fov)
    profiles, weights, spacings, guesses = _sample_profiles(
        *planes, graph.points_px, graph.widths_px, pieces, margin_px
    )
    for _ in range(_POOLINGS):
        profiles = _pool(profiles, weights, spacings, segments)
    sides = weights[:, [3, -4]]
    clear = np.flatnonzero((sides > 0.5).all(axis=1))
    wide = clear[np.argsort((guesses * spacings)[clear])[len(clear) // 2 :]]
    start = guesses[wide]
    bands = fit_bands(profiles[wide], weights[wide], start, 0.2 * start, 0 * start)
    blur_px, contrast, reflex = _usual_look(bands, spacings[wide])
    blurs, across = blur_px / spacings, (np.arange(SAMPLES) - MIDDLE) / guesses[:, np.newaxis]
    weights = weights * (1 - _MIDDLE_DISCOUNT * np.exp(-((across / _MIDDLE_WIDTHS) ** 2)))
    bands = fit_bands(profiles, weights, guesses, blurs, contrast * spacings**DEPTH_POWER, reflex)
    # A fit that has left the mask's vessel has found a neighbour, or a shadow.
    is_good = np.abs(bands.centres) < 0.5 * guesses + 0.5 * blurs
    is_good &= bands.widths < 1.6 * guesses + blurs
    is_good &= (sides > 0.25).any(axis=1) & (bands.depths > _MIN_DEPTH_LEVELS)
    widths = np.where(is_good, bands.widths * spacings, np.nan)
    return FittedWidths(np.repeat(widths, np.diff(pieces)), blur_px)


def read_only(plane: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba would compile again for each mixture of writable planes."""
    view = np.ascontiguousarray(plane).view()
    view.flags.writeable = False
    return view


def _cut_into_pieces(starts: Indices) -> tuple[Indices, Indices]:
    """Cut each segment into pieces of equal length. Returns their bounds, and their segments."""
    sizes = np.diff(starts)
    counts = np.maximum(np.rint(sizes / _PIECE_POINTS).astype(np.int64), 1)
    segment = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment]
    firsts = starts[segment] + place * sizes[segment] // counts[segment]
    return np.append(firsts, starts[-1]), segment


def _usual_look(bands: Bands, spacings: Floats) -> tuple[float, float, float]:
    """The blur's sigma in pixels, the relative depth at a width of 1 px, and the reflex, or NaN."""
    usable = np.flatnonzero(bands.depths > _MIN_DEPTH_LEVELS)
    if not len(usable):
        return math.nan, math.nan, math.nan
    reflex = float(np.median(bands.reflexes[usable]))
    misfits = bands.misfits[usable] / bands.depths[usable]
    best = usable[misfits <= np.median(misfits)]
    bands, spacings = Bands._make(column[best] for column in bands), spacings[best]
    contrasts = bands.depths / bands.levels / (bands.widths * spacings) ** DEPTH_POWER
    return float(np.median(bands.blurs * spacings)), float(np.median(contrasts)), reflex


@kernel
def _sample_profiles(
    rgb: Plane,
    mask: NDArray[np.bool_],
    fov: NDArray[np.bool_],
    points: Floats,
    mask_widths: Floats,
    pieces: Indices,
    margin_px: float,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each piece's mean profile, its samples' weights, their spacing, and the mask's width in them.

    A cut stops where it meets another vessel or leaves the field.
    """
    count = len(pieces) - 1
    profiles, weights = np.zeros((count, SAMPLES)), np.zeros((count, SAMPLES))
    spacings, guesses = np.full(count, np.nan), np.full(count, np.nan)
    (height, width), green = mask.shape, rgb[:, :, 1]
    for piece in range(count):
        # The graph has no width within two points of a segment's end, so neighbours exist.
        total = cuts = 0.0
        for index in range(pieces[piece], pieces[piece + 1], _POINTS_PER_CUT):
            if mask_widths[index] > 0:
                total += mask_widths[index]
                cuts += 1
        if cuts < 2:
            continue
        spacing = spacings[piece] = (_REACH_WIDTHS * total / cuts + margin_px) / MIDDLE
        guesses[piece] = total / cuts / spacing
        # The centre line was traced on a smaller mask, and may lie a little to one side.
        own = 0.65 * guesses[piece] + max(spacing, 1.0, margin_px / 6) / spacing
        for index in range(pieces[piece], pieces[piece + 1], _POINTS_PER_CUT):
            if not mask_widths[index] > 0:
                continue
            across_x = points[index + 2, 1] - points[index - 2, 1]
            across_y = points[index - 2, 0] - points[index + 2, 0]
            for side in (-1, 1):
                scale = side * spacing / math.sqrt(across_x**2 + across_y**2)
                # The field is convex, so a cut that ends inside it never leaves it.
                x = points[index, 0] + MIDDLE * scale * across_x
                y = points[index, 1] + MIDDLE * scale * across_y
                is_inside = 0 <= x < width - 1 and 0 <= y < height - 1 and _nearest(fov, x, y)
                for step in range(int(side > 0), MIDDLE + 1):
                    x = points[index, 0] + step * scale * across_x
                    y = points[index, 1] + step * scale * across_y
                    if not (0 <= x < width - 1 and 0 <= y < height - 1):
                        break
                    if not (is_inside or _nearest(fov, x, y)):
                        break
                    if step > own and _nearest(mask, x, y):
                        break
                    sample = np.uint64(piece), np.uint64(MIDDLE + side * step)
                    profiles[sample] += bilinear(green, x, y)
                    weights[sample] += 1
        for each in range(SAMPLES):
            profiles[piece, each] /= max(weights[piece, each], 1)
            weights[piece, each] /= cuts
    return profiles, weights, spacings, guesses


@inline
def _nearest(plane: NDArray[np.bool_], x: float, y: float) -> Any:
    return plane[np.uint32(y + 0.5), np.uint32(x + 0.5)]


@kernel
def _pool(profiles: Floats, weights: Floats, spacings: Floats, segments: Indices) -> Floats:
    """Average each profile with the last and the next of its segment, brought to its own level."""
    pooled, totals = profiles * weights, weights.copy()
    core = slice(MIDDLE - 5, MIDDLE + 6)
    levels = pooled[:, core].sum(axis=1) / totals[:, core].sum(axis=1)
    for piece in range(len(profiles)):
        for other in range(max(piece - 1, 0), min(piece + 2, len(profiles))):
            is_alike = abs(spacings[other] / spacings[piece] - 1) < _POOLED_SHARE
            if other != piece and segments[other] == segments[piece] and is_alike:
                gain = levels[piece] / levels[other]
                for sample in range(SAMPLES if 0 < gain < np.inf else 0):
                    pooled[piece, sample] += gain * profiles[other, sample] * weights[other, sample]
                    totals[piece, sample] += weights[other, sample]
    return pooled / np.maximum(totals, 1e-9)
