"""Vessel widths, fitted to the photograph's own cross profiles.

A mask's width follows the resolution, the blur and the habits of the labels that its model learnt
from. So the mask only says where to look. Each short piece of centre line gives one mean profile
of the green channel, to which a dark band with a bright central reflex is fitted, as it would look
through the photograph's blur. The width is the band's, before that blur.

A vessel that is thinner than the blur shows only the product of its width and its depth. So the
wider vessels are fitted first, and tell what blur and depth to expect of the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.graph import VesselGraph
from funduswatch.measures.skeleton import Indices, Plane

_PIECE_POINTS, _POINTS_PER_CUT = 12, 2
_SAMPLES = 29
_MIDDLE = _SAMPLES // 2
# A profile reaches to either side by these shares of the mask's width and of the field's diameter.
_REACH_WIDTHS, _REACH_DIAMETERS, _MIN_MARGIN_PX = 0.7, 0.005, 4.0
_ITERATIONS = 8
_CENTRE, _WIDTH, _DEPTH, _REFLEX, _LEVEL, _SLOPE, _BLUR, _MISFIT = range(8)
# The reflex is a Gaussian, with this sigma in widths and usually this height in depths.
_REFLEX_SIGMA, _USUAL_REFLEX = 0.3, 0.4
# A wider vessel holds more blood, so its depth grows about as this power of its width.
_DEPTH_POWER = 0.65
# What it costs to depart from an expectation, in units of the profile's own mean squared misfit.
_REFLEX_PULL, _DEPTH_PULL, _BLUR_PULL = 60.0, 3.0, 15.0
# This keeps the background level where a neighbour hides one side of it.
_SLOPE_PULL = 10.0
_MIN_DEPTH_LEVELS = 0.5
_TABLE_STEP, _TABLE_REACH = 1 / 32, 5.0
_NORMAL = np.array(
    [
        (0.5 + math.erf(z / math.sqrt(2)) / 2, math.exp(-z * z / 2) / math.sqrt(math.tau))
        for z in np.arange(-_TABLE_REACH, _TABLE_REACH + 2 * _TABLE_STEP, _TABLE_STEP)
    ]
)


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
    pieces = _cut_into_pieces(graph.starts)
    margin_px = max(_REACH_DIAMETERS * graph.field_diameter_px, _MIN_MARGIN_PX)
    planes = _frozen(rgb), _frozen(mask), _frozen(fov)
    profiles, weights, spacings, guesses = _sample_profiles(
        *planes, graph.points_px, graph.widths_px, pieces, margin_px
    )
    sides = weights[:, [3, -4]]
    clear = np.flatnonzero((sides > 0.5).all(axis=1))
    wide = clear[np.argsort((guesses * spacings)[clear])[len(clear) // 2 :: 2]]
    start = guesses[wide]
    fits = _fit_profiles(profiles[wide], weights[wide], start, 0.2 * start, 0 * start)
    blur_px, contrast = _blur_and_contrast(fits, spacings[wide])
    blurs = blur_px / spacings
    fits = _fit_profiles(profiles, weights, guesses, blurs, contrast * spacings**_DEPTH_POWER)
    # A fit that has left the mask's vessel has found a neighbour, or a shadow.
    is_good = np.abs(fits[:, _CENTRE]) < 0.5 * guesses + 0.5 * blurs
    is_good &= fits[:, _WIDTH] < 1.6 * guesses + blurs
    is_good &= (sides > 0.25).any(axis=1) & (fits[:, _DEPTH] > _MIN_DEPTH_LEVELS)
    widths = np.where(is_good, fits[:, _WIDTH] * spacings, np.nan)
    return FittedWidths(np.repeat(widths, np.diff(pieces)), blur_px)


def _frozen(plane: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba would compile again for each mixture of writable planes."""
    view = np.ascontiguousarray(plane).view()
    view.flags.writeable = False
    return view


def _cut_into_pieces(starts: Indices) -> Indices:
    """Cut each segment into pieces of equal length, and return where those start and end."""
    sizes = np.diff(starts)
    counts = np.maximum(np.rint(sizes / _PIECE_POINTS).astype(np.int64), 1)
    segment = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment]
    return np.append(starts[segment] + place * sizes[segment] // counts[segment], starts[-1])


def _blur_and_contrast(fits: Floats, spacings: Floats) -> tuple[float, float]:
    """The blur's sigma in pixels, and the relative depth of a vessel one pixel wide, or NaN."""
    usable = np.flatnonzero(fits[:, _DEPTH] > _MIN_DEPTH_LEVELS)
    if not len(usable):
        return math.nan, math.nan
    misfits = fits[usable, _MISFIT] / fits[usable, _DEPTH]
    best = usable[misfits <= np.median(misfits)]
    fits, spacings = fits[best], spacings[best]
    contrasts = fits[:, _DEPTH] / fits[:, _LEVEL] / (fits[:, _WIDTH] * spacings) ** _DEPTH_POWER
    return float(np.median(fits[:, _BLUR] * spacings)), float(np.median(contrasts))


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
    profiles, weights = np.zeros((count, _SAMPLES)), np.zeros((count, _SAMPLES))
    spacings, guesses = np.full(count, np.nan), np.full(count, np.nan)
    height, width = mask.shape
    for piece in range(count):
        # The graph has no width within two points of a segment's end, so neighbours exist.
        total = cuts = 0.0
        for index in range(pieces[piece], pieces[piece + 1], _POINTS_PER_CUT):
            if mask_widths[index] > 0:
                total += mask_widths[index]
                cuts += 1
        if cuts < 2:
            continue
        spacing = spacings[piece] = (_REACH_WIDTHS * total / cuts + margin_px) / _MIDDLE
        guesses[piece] = total / cuts / spacing
        own = 0.65 * guesses[piece] + 1 / min(spacing, 1.0)
        for index in range(pieces[piece], pieces[piece + 1], _POINTS_PER_CUT):
            if not mask_widths[index] > 0:
                continue
            across_x = points[index + 2, 1] - points[index - 2, 1]
            across_y = points[index - 2, 0] - points[index + 2, 0]
            scale = spacing / math.sqrt(across_x**2 + across_y**2)
            for side in (-1, 1):
                for step in range(int(side > 0), _MIDDLE + 1):
                    x = points[index, 0] + side * step * scale * across_x
                    y = points[index, 1] + side * step * scale * across_y
                    if not (0 <= x < width - 1 and 0 <= y < height - 1):
                        break
                    nearest = int(y + 0.5), int(x + 0.5)
                    if not fov[nearest] or (step > own and mask[nearest]):
                        break
                    column, row = int(x), int(y)
                    right, down = x - column, y - row
                    above = rgb[row, column, 1] * (1 - right) + rgb[row, column + 1, 1] * right
                    row += 1
                    below = rgb[row, column, 1] * (1 - right) + rgb[row, column + 1, 1] * right
                    profiles[piece, _MIDDLE + side * step] += above * (1 - down) + below * down
                    weights[piece, _MIDDLE + side * step] += 1
        for sample in range(_SAMPLES):
            profiles[piece, sample] /= max(weights[piece, sample], 1)
            weights[piece, sample] /= cuts
    return profiles, weights, spacings, guesses


@kernel
def _fit_profiles(
    profiles: Floats, weights: Floats, guesses: Floats, blurs: Floats, contrasts: Floats
) -> Floats:
    """Fit by Gauss-Newton steps, and return (pieces, 8) parameters with lengths in samples.

    Where `contrasts` is 0, nothing is expected of the depth, and `blurs` is only a first guess.
    """
    fits = np.full((len(profiles), 8), np.nan)
    system, slopes = np.empty((7, 8)), np.empty(8)
    for piece in range(len(profiles)):
        profile, weight, now = profiles[piece], weights[piece], fits[piece]
        if not weight[_MIDDLE - 2 : _MIDDLE + 3].min() > 0:
            continue
        total = weight.sum()
        level = (profile * weight).sum() / total
        now[:] = 0
        now[_WIDTH], now[_BLUR], now[_LEVEL] = 0.85 * guesses[piece], blurs[piece], level
        now[_DEPTH] = max(2 * (level - profile[_MIDDLE - 2 : _MIDDLE + 3].min()), 0.2)
        now[_REFLEX] = _USUAL_REFLEX
        for iteration in range(_ITERATIONS):
            misfit = _linearise(profile, weight, now, system, slopes) / total
            width, depth, blur = now[_WIDTH], now[_DEPTH], now[_BLUR]
            noise = misfit if iteration else 0.01 * depth**2
            _pull(system, _REFLEX, _REFLEX_PULL * noise, _USUAL_REFLEX - now[_REFLEX])
            _pull(system, _SLOPE, _SLOPE_PULL, -now[_SLOPE])
            if contrasts[piece] > 0:
                _pull(system, _BLUR, _BLUR_PULL * noise / blurs[piece] ** 2, blurs[piece] - blur)
                excess = math.log(depth / (now[_LEVEL] * contrasts[piece] * width**_DEPTH_POWER))
                pull, by_width = _DEPTH_PULL * noise, _DEPTH_POWER / width
                _pull(system, _DEPTH, pull / depth**2, -excess * depth)
                _pull(system, _WIDTH, pull * by_width**2, excess / by_width)
                system[_WIDTH, _DEPTH] -= pull * by_width / depth
            _solve(system)
            change = system[:, 7]
            # Short steps keep the width, the depth and the blur positive.
            stride = 1 / max(
                1,
                abs(change[_CENTRE]) / 1.5,
                abs(change[_WIDTH]) / (0.3 * width),
                abs(change[_DEPTH]) / (0.6 * depth),
                abs(change[_BLUR]) / (0.4 * blur),
            )
            for row in range(7):
                now[row] += stride * change[row]
            now[_MISFIT] = math.sqrt(misfit)
            if iteration and abs(change[_WIDTH]) < 0.005 * width and stride == 1:
                break
    return fits


@inline
def _linearise(
    profile: Floats, weight: Floats, now: Floats, system: Floats, slopes: Floats
) -> float:
    """Fill `system` with the normal equations at `now`, and return the summed squared misfit."""
    width, depth, reflex, blur = now[_WIDTH], now[_DEPTH], now[_REFLEX], now[_BLUR]
    spread = math.sqrt(blur**2 + (_REFLEX_SIGMA * width) ** 2)
    height = math.sqrt(math.tau) * _REFLEX_SIGMA * width / spread
    system[:] = 0
    misfit = 0.0
    for sample in range(_SAMPLES):
        at = sample - _MIDDLE - now[_CENTRE]
        left, right, middle = (at + width / 2) / blur, (at - width / 2) / blur, at / spread
        (past_left, on_left), (past_right, on_right) = _normal(left), _normal(right)
        glint = height * _normal(middle)[1]
        shape = past_left - past_right - reflex * glint
        by_spread = reflex * glint * (middle**2 - 1) / spread**2
        slopes[_CENTRE] = depth * ((on_left - on_right) / blur + reflex * glint * middle / spread)
        slopes[_WIDTH] = depth * (
            reflex * glint / width
            + by_spread * _REFLEX_SIGMA**2 * width
            - (on_left + on_right) / (2 * blur)
        )
        slopes[_DEPTH], slopes[_REFLEX] = -shape, depth * glint
        slopes[_LEVEL], slopes[_SLOPE] = 1.0, sample - _MIDDLE
        slopes[_BLUR] = depth * ((on_left * left - on_right * right) / blur + by_spread * blur)
        slopes[7] = profile[sample] - now[_LEVEL] - now[_SLOPE] * slopes[_SLOPE] + depth * shape
        misfit += weight[sample] * slopes[7] ** 2
        for row in range(7):
            weighted = weight[sample] * slopes[row]
            for column in range(8):
                system[row, column] += weighted * slopes[column]
    return misfit


@inline
def _pull(system: Floats, parameter: int, strength: float, wanted_change: float) -> None:
    system[parameter, parameter] += strength
    system[parameter, 7] += strength * wanted_change


@inline
def _normal(z: float) -> tuple[float, float]:
    """The normal distribution's integral and density."""
    if not abs(z) < _TABLE_REACH:
        return 1.0 if z > 0 else 0.0, 0.0
    place = (z + _TABLE_REACH) / _TABLE_STEP
    row = int(place)
    share = place - row
    return (
        _NORMAL[row, 0] + share * (_NORMAL[row + 1, 0] - _NORMAL[row, 0]),
        _NORMAL[row, 1] + share * (_NORMAL[row + 1, 1] - _NORMAL[row, 1]),
    )


@inline
def _solve(system: Floats) -> None:
    """Solve symmetric equations from their upper half, slightly damped, into their last column."""
    for row in range(7):
        system[row, row] = system[row, row] * 1.0005 + 1e-9
    for pivot in range(7):
        for row in range(pivot + 1, 7):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, 8):
                system[row, column] -= factor * system[pivot, column]
    for row in range(6, -1, -1):
        for column in range(row + 1, 7):
            system[row, 7] -= system[row, column] * system[column, 7]
        system[row, 7] /= system[row, row]
