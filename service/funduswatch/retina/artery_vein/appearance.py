"""What a vessel looks like at each site: its cross profile, alone and against its neighbours'.

An artery is lighter and redder than a vein of its width, and has a stronger central reflex. How
much depends on the camera and the light, so everything is measured against the same photograph.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import add_scaled, convert, load, store
from funduswatch.measures.profiles import read_only
from funduswatch.retina.artery_vein.sites import Sites, Values
from funduswatch.retina.field import Field

ACROSS = np.array([-2.7, -2, -1.4, -1, -0.7, -0.35, 0, 0.35, 0.7, 1, 1.4, 2, 2.7], np.float32)
"""Where the profile is sampled, in half widths from the centre line."""


class Trait(IntEnum):
    """The columns of `Appearance.traits`."""

    CALIBRE, DEPTH = range(2)
    RED_DIP, GREEN_DIP, BLUE_DIP, REDNESS, BLUENESS = range(2, 7)
    RED_REFLEX, GREEN_REFLEX, WALL, HALO, RIPPLE = range(7, 12)
    RED_GROUND, GREEN_GROUND, BLUE_GROUND, RED_LEVEL, GREEN_LEVEL, WIDTH = range(12, 18)


TAP_COUNT = 6 * len(ACROSS) + 2 * len(Trait)

_Pair = tuple[np.float32, np.float32]

_GROUND_SPREAD = np.array([8, 3, 6], np.float32)
_DARK = np.float32(6)
"""Added to each level, so that noise in the dark does not swamp the logarithms."""


@dataclass(frozen=True, eq=False)
class Appearance:
    """Values for each of S sites, scaled so that most lie within -3 and 3."""

    traits: Values
    """(S, len(Trait)): width, darkness in each colour, reflex, background and the like."""
    contrasts: Values
    """(S, len(Trait)): the traits less those of nearby vessels of like width."""
    taps: Values
    """(S, TAP_COUNT): both of those, and the profile, plain and less the nearby vessels'."""
    lean: Values
    """(S, 12): how much brighter the profile is on the normal's side, at four distances."""


def describe_sites(rgb: NDArray[np.uint8], field: Field, sites: Sites) -> Appearance:
    """Measure the sites of an (H, W, 3) photograph."""
    levels = _cross_profiles(rgb, field, sites)
    count, weights = len(levels), sites.width * np.minimum(sites.length, 20)
    weights /= weights.sum()
    lean = (levels[:, 7:11] - levels[:, 5:1:-1]).reshape(count, -1)
    # The brighter side goes first, and is less likely to hold another vessel.
    is_turned = levels[:, 0, 1] + levels[:, 1, 1] < levels[:, -1, 1] + levels[:, -2, 1]
    levels[is_turned] = levels[is_turned, ::-1]
    sides = (levels[:, 0] + levels[:, 1]) / 2, (levels[:, -1] + levels[:, -2]) / 2
    ground = 0.7 * sides[0] + 0.3 * sides[1]
    dips = ground[:, None] - levels
    usual = np.abs(weights @ dips[:, 4:9].mean(axis=1))
    usual = np.maximum(usual, 0.15 * usual[1] + 1e-3)
    rough = (dips / usual).reshape(count, -1)
    profile = sites.along(rough, 0.45)
    traits = _traits(profile, rough, (ground - weights @ ground) / usual, sites)
    both = np.column_stack([traits, profile])
    contrasts = sites.along(both, 0.6) - sites.nearby(both, weights * count, 110)
    contrasts /= np.sqrt(weights @ contrasts**2) + 1e-3
    taps = np.column_stack([traits, profile - 0.5, contrasts])
    lean = sites.along(3 * lean / np.tile(usual, 4), 0.6)
    return Appearance(traits, contrasts[:, : len(Trait)], taps, lean)


def as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Round values to the bytes that trees test: -4 to 4, in steps of 1/32."""
    scaled = values * np.float32(32)
    scaled += 128.5
    return np.asarray(scaled.clip(0, 255, out=scaled), np.uint8)


def _traits(profile: Values, rough: Values, ground: Values, sites: Sites) -> Values:
    dips = profile.T.copy().reshape(len(ACROSS), 3, -1)
    core, flanks = dips[4:9].mean(axis=0), (dips[4] + dips[8] + dips[5] + dips[7]) / 4
    depth = np.maximum(dips[4:9, 1].max(axis=0), 0) + 0.15
    middle = [profile.shape[1] // 2]  # Green, on the centre line.
    ripple = sites.along(np.abs(rough[:, middle] - profile[:, middle]), 0.7)[:, 0]
    return np.column_stack(
        [
            2 * sites.calibre + 1,
            2 * np.log(depth),
            *(2 * core - 2),
            2 * (core[0] - core[1]) / depth,
            (core[2] - core[1]) / depth,
            *(6 * (flanks[:2] - dips[6, :2]) / depth),
            4 * (dips[3, 1] + dips[9, 1]) / depth - 3,
            4 * (dips[2, 1] + dips[10, 1]) / depth,
            8 * ripple / depth - 1,
            *(ground / _GROUND_SPREAD).T,
            *((ground - core.T) / _GROUND_SPREAD).T[:2],
            2 * np.log(sites.width) - 3,
        ]
    )


def _cross_profiles(rgb: NDArray[np.uint8], field: Field, sites: Sites) -> Values:
    """(S, len(ACROSS), 3) log levels, averaged over each site's length."""
    normals = sites.normal * ((0.5 * sites.width + 0.4) / sites.zoom)[:, None].astype(np.float32)
    points = sites.graph.points_px.astype(np.float32)
    pixels, inside = read_only(rgb).ravel(), read_only(field.mask)
    levels = _sample(pixels, inside, points, sites.bounds, normals, ACROSS)
    return np.asarray(np.log(levels[..., :3] + _DARK))


@kernel
def _sample(
    pixels: NDArray[np.uint8],
    inside: NDArray[np.bool_],
    points: Values,
    bounds: NDArray[np.int64],
    normals: Values,
    across: Values,
) -> Values:
    """Bilinear, with a fourth colour that means nothing, so that a pixel is one vector.

    A sample outside the field is taken from the vessel's other side.
    """
    height, width = inside.shape
    taps, one = len(across), np.float32(1)
    limits = np.float32(width - 2.01), np.float32(height - 1.01)
    profiles = np.zeros(len(normals) * taps * 4, np.float32)
    for site in range(len(normals) if min(height, width) > 2 else 0):
        share = one / np.float32((bounds[site + 1] - bounds[site] + 1) // 2)
        normal = normals[site, 0], normals[site, 1]
        for point in range(bounds[site], bounds[site + 1], 2):
            middle = points[point, 0], points[point, 1]
            # The field is convex, so a profile that ends inside it never leaves it.
            is_whole = _is_inside(inside, _aside(middle, normal, across[0], limits))
            is_whole &= _is_inside(inside, _aside(middle, normal, across[-1], limits))
            for tap in range(taps):
                x, y = _aside(middle, normal, across[tap], limits)
                if not (is_whole or _is_inside(inside, (x, y))):
                    x, y = _aside(middle, normal, -across[tap], limits)
                right, down = x - np.float32(int(x)), y - np.float32(int(y))
                at, slot = 3 * (int(y) * width + int(x)), 4 * (site * taps + tap)
                total = load(profiles, slot, 4)
                for row, part in ((at, share * (one - down)), (at + 3 * width, share * down)):
                    total = add_scaled(total, _colours(pixels, row), part * (one - right))
                    total = add_scaled(total, _colours(pixels, row + 3), part * right)
                store(profiles, slot, total)
    return profiles.reshape(len(normals), taps, 4)


@inline
def _aside(middle: _Pair, normal: _Pair, offset: np.float32, limits: _Pair) -> _Pair:
    x, y, zero = middle[0] + offset * normal[0], middle[1] + offset * normal[1], np.float32(0)
    return min(max(x, zero), limits[0]), min(max(y, zero), limits[1])


@inline
def _is_inside(inside: NDArray[np.bool_], xy: _Pair) -> Any:
    return inside[np.uint32(xy[1]), np.uint32(xy[0])]


@inline
def _colours(pixels: NDArray[np.uint8], at: int) -> Any:
    return convert(load(pixels, at, 4), np.float32)
