"""Fit a vessel to a cross profile: a dark band with a bright central reflex, under a blur.

Lengths are in the profile's samples, and the blur is Gaussian.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import add_scaled, full, load, store
from funduswatch.measures.centre_lines import Floats

SAMPLES = 29
MIDDLE = SAMPLES // 2
# A wider vessel holds more blood, so its depth grows about as this power of its width.
DEPTH_POWER = 0.65

Singles = NDArray[np.float32]
f32 = np.float32

_CENTRE, _WIDTH, _DEPTH, _REFLEX, _LEVEL, _SLOPE, _BLUR, _MISFIT = range(8)
_PADDED = 32
# The reflex is a Gaussian, with this sigma in widths and usually this height in depths.
_REFLEX_SIGMA, _USUAL_REFLEX = 0.3, 0.4
# What it costs to depart from an expectation, in units of the profile's own mean squared misfit.
_DEPTH_PULL, _BLUR_PULL = 4.0, 20.0
# The most steps, and the pull on the reflex: where nothing else is expected, and where it is.
_FREE, _GUIDED = (8, 80.0), (6, 300.0)
# This keeps the background level where a neighbour hides one side of it.
_SLOPE_PULL = 10.0


class Bands(NamedTuple):
    """(P,) each, or NaN where the middle of the profile is not known."""

    centres: Floats
    widths: Floats
    depths: Floats
    reflexes: Floats
    levels: Floats
    slopes: Floats
    blurs: Floats
    misfits: Floats


def fit_bands(
    profiles: Floats,
    weights: Floats,
    guesses: Floats,
    blurs: Floats,
    contrasts: Floats,
    reflex: float = _USUAL_REFLEX,
) -> Bands:
    """Fit (P, SAMPLES) weighted profiles, starting from (P,) `guesses` at their widths.

    `contrasts` is the depth over the level that is expected of a width of 1. Where it is 0, little
    is expected of the `reflex`, and `blurs` is only a first guess.
    """
    return Bands._make(_fit(profiles, weights, guesses, blurs, contrasts, reflex).T)


@kernel
def _fit(
    profiles: Floats,
    weights: Floats,
    guesses: Floats,
    blurs: Floats,
    contrasts: Floats,
    reflex: float,
) -> Floats:
    """By Gauss-Newton steps."""
    fits = np.full((len(profiles), 8), np.nan)
    system, sums, slopes = np.empty((7, 8)), np.empty(64, f32), np.empty(8 * _PADDED, f32)
    profile, weight, now = np.zeros(_PADDED, f32), np.zeros(_PADDED, f32), np.empty(8)
    for piece in range(len(profiles)):
        if not weights[piece, MIDDLE - 2 : MIDDLE + 3].min() > 0:
            continue
        total = level = 0.0
        for sample in range(SAMPLES):
            profile[sample], weight[sample] = profiles[piece, sample], weights[piece, sample]
            total += weight[sample]
            level += weight[sample] * profile[sample]
        now[:] = 0
        now[_WIDTH], now[_BLUR], now[_LEVEL] = 0.85 * guesses[piece], blurs[piece], level / total
        now[_DEPTH] = max(2 * (now[_LEVEL] - profile[MIDDLE - 2 : MIDDLE + 3].min()), 0.2)
        now[_REFLEX] = reflex
        steps, reflex_pull = _GUIDED if contrasts[piece] > 0 else _FREE
        for step in range(steps):
            _linearise(profile, now, slopes)
            misfit = _normal_equations(slopes, weight, sums, system) / total
            width, depth, blur = now[_WIDTH], now[_DEPTH], now[_BLUR]
            noise = misfit if step else 0.01 * depth**2
            _pull(system, _REFLEX, reflex_pull * noise, reflex - now[_REFLEX])
            _pull(system, _SLOPE, _SLOPE_PULL, -now[_SLOPE])
            if contrasts[piece] > 0:
                _pull(system, _BLUR, _BLUR_PULL * noise / blurs[piece] ** 2, blurs[piece] - blur)
                excess = math.log(depth / (now[_LEVEL] * contrasts[piece]))
                excess -= DEPTH_POWER * math.log(width)
                pull, by_width = _DEPTH_PULL * noise, DEPTH_POWER / width
                _pull(system, _DEPTH, pull / depth**2, -excess * depth)
                _pull(system, _WIDTH, pull * by_width**2, excess / by_width)
                system[_WIDTH, _DEPTH] -= pull * by_width / depth
            _solve(system)
            # Short steps keep the width, the depth and the blur positive.
            stride = 1 / max(
                1,
                abs(system[_CENTRE, 7]) / 1.5,
                abs(system[_WIDTH, 7]) / (0.3 * width),
                abs(system[_DEPTH, 7]) / (0.6 * depth),
                abs(system[_BLUR, 7]) / (0.4 * blur),
            )
            for row in range(7):
                now[row] += stride * system[row, 7]
            now[_MISFIT] = math.sqrt(misfit)
            if step and abs(system[_WIDTH, 7]) < 0.005 * width and stride == 1:
                break
        for row in range(8):
            fits[piece, row] = now[row]
    return fits


@inline
def _linearise(profile: Singles, now: Floats, slopes: Singles) -> None:
    """For each sample in turn, the model's slope by each of the seven parameters, and its misfit.

    The loop has single precision and no branch or table, so that it compiles to vectors.
    """
    width, depth, reflex = f32(now[_WIDTH]), f32(now[_DEPTH]), f32(now[_REFLEX])
    centre, level, tilt, blur = f32(now[_CENTRE]), f32(now[_LEVEL]), f32(now[_SLOPE]), now[_BLUR]
    spread = math.sqrt(blur**2 + (_REFLEX_SIGMA * width) ** 2)
    height = f32(math.sqrt(math.tau) * _REFLEX_SIGMA * width / spread)
    per_blur, per_spread, per_width = f32(1 / blur), f32(1 / spread), f32(1 / width)
    spread_by_width, spread_by_blur = f32(_REFLEX_SIGMA**2 * width / spread), f32(blur / spread)
    half = f32(0.5)
    for sample in range(len(profile)):
        place = f32(sample - MIDDLE)
        at = place - centre
        left, right = (at + half * width) * per_blur, (at - half * width) * per_blur
        on_left, on_right, middle = _density(left), _density(right), at * per_spread
        glint = height * _density(middle)
        shape = _integral(left, on_left) - _integral(right, on_right) - reflex * glint
        light = reflex * glint * per_spread
        by_spread, row = light * (middle * middle - f32(1)), 8 * sample
        slopes[row + _CENTRE] = depth * ((on_left - on_right) * per_blur + light * middle)
        slopes[row + _WIDTH] = depth * (
            reflex * glint * per_width
            + by_spread * spread_by_width
            - (on_left + on_right) * half * per_blur
        )
        slopes[row + _DEPTH], slopes[row + _REFLEX] = -shape, depth * glint
        slopes[row + _LEVEL], slopes[row + _SLOPE] = f32(1), place
        slopes[row + _BLUR] = depth * (
            (on_left * left - on_right * right) * per_blur + by_spread * spread_by_blur
        )
        slopes[row + _MISFIT] = profile[sample] - level - tilt * place + depth * shape


@inline
def _density(z: np.float32) -> np.float32:
    """Of the normal distribution, to within 0.0001: exp(-x) is exp(-x / 8) to the eighth."""
    x = min(z * z, f32(64)) * f32(1 / 16)
    root = f32(1) / (f32(1) + x * (f32(1) + x * (f32(1 / 2) + x * f32(1 / 6))))
    root *= root
    root *= root
    return root * root * f32(1 / math.sqrt(math.tau))


@inline
def _integral(z: np.float32, density: np.float32) -> np.float32:
    """Of the normal distribution from 0 to z (Abramowitz and Stegun, 26.2.16)."""
    t = f32(1) / (f32(1) + f32(0.33267) * abs(z))
    tail = density * t * (f32(0.4361836) + t * (f32(-0.1201676) + t * f32(0.937298)))
    return f32(math.copysign(f32(0.5) - tail, z))


@inline
def _normal_equations(slopes: Singles, weight: Singles, sums: Singles, system: Floats) -> float:
    """Fill `system`, and return the summed squared misfit."""
    for row in range(0, 8, 2):
        one = other = full(f32(0), 8)
        for sample in range(SAMPLES):
            lanes, at = load(slopes, 8 * sample, 8), np.uint64(8 * sample + row)
            one = add_scaled(one, lanes, weight[sample] * slopes[at])
            other = add_scaled(other, lanes, weight[sample] * slopes[at + np.uint64(1)])
        store(sums, 8 * row, one)
        store(sums, 8 * row + 8, other)
    for row in range(7):
        for column in range(8):
            system[row, column] = sums[8 * row + column]
    return float(sums[63])


@inline
def _pull(system: Floats, parameter: int, strength: float, wanted_change: float) -> None:
    system[parameter, parameter] += strength
    system[parameter, 7] += strength * wanted_change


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
