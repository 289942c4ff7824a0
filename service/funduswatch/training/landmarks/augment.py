"""Make a labelled thumbnail look like another eye, seen at another angle by another camera."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from funduswatch.retina.landmarks.disc import Circle
from funduswatch.retina.landmarks.outline import enclosed_circle
from funduswatch.retina.landmarks.thumbnail import DIAMETER_PX, Plane, Point, Thumbnail, blur

Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class Sample:
    """A thumbnail with its landmarks, which may lie outside its field."""

    thumbnail: Thumbnail
    outline_px: Point
    """(N, 2): the disc's."""
    fovea_px: Point | None

    @property
    def disc(self) -> Circle:
        return enclosed_circle(self.outline_px)


def another_view(sample: Sample, rng: Rng, *, turn_deg: float = 10, flips: bool = True) -> Sample:
    """Return the sample turned, flipped and perhaps cut to a narrower field, round or square."""
    height, width = sample.thumbnail.inside.shape
    middle, disc = np.array([width, height]) / 2, sample.disc
    kind, share = rng.random(), min(disc.diameter_px / DIAMETER_PX / rng.uniform(0.17, 0.42), 1)
    if kind < 0.4:
        centre, share = middle, 1
    elif kind < 0.65:
        centre = disc.centre_px + rng.normal(0, 0.1 * share * DIAMETER_PX, 2)
    elif kind < 0.8 and sample.fovea_px is not None:
        centre = sample.fovea_px + rng.normal(0, 0.12 * share * DIAMETER_PX, 2)
    else:
        centre = middle + rng.uniform(-0.5, 0.5, 2) * (1.1 - share) * DIAMETER_PX
    signs = rng.choice((-1, 1), 2) if flips else np.ones(2)
    linear = signs[:, None] * _turn(np.radians(rng.normal(0, turn_deg))) / share
    shape = (DIAMETER_PX, DIAMETER_PX)
    if is_square := share < 1 and rng.random() < 0.25:
        corner = rng.uniform(0.55, 1)
        shape = 4 * int(DIAMETER_PX / 4 * np.sin(corner)), 4 * int(DIAMETER_PX / 4 * np.cos(corner))
    moved = _warp(sample, linear, centre, shape)
    if share < 1 and not is_square:
        radius = DIAMETER_PX // 2
        stop = cv2.circle(np.zeros(shape, np.uint8), (radius, radius), radius, 1, cv2.FILLED)
        moved.thumbnail.inside[stop == 0] = False
    return moved if moved.thumbnail.inside.mean() > 0.25 else sample


def another_disc(sample: Sample, rng: Rng) -> Sample:
    """Return the disc's surroundings alone, stretched, flipped and painted."""
    disc, stretch = sample.disc, np.exp(rng.normal(0, 0.04))
    zoom = rng.uniform(48, 80) / disc.diameter_px
    linear = np.diag(rng.choice((-1, 1), 2) * (zoom / stretch, zoom * stretch))
    side = 4 * int(0.8 * zoom * disc.diameter_px)
    moved = _warp(sample, linear @ _turn(rng.normal(0, 0.25)), disc.centre_px, (side, side))
    if rng.random() < 0.3:  # The field ends nearby, or cuts the disc.
        y, x = (np.indices((side, side)) - side / 2) / (side / 6.4)
        outside = x * rng.choice((-1, 1)) + 0.08 * y * y > rng.uniform(0.1, 2)
        moved.thumbnail.inside[outside] = False
    return paint_disc(moved, rng)


def paint_disc(sample: Sample, rng: Rng) -> Sample:
    """Return the sample, often with atrophy round its disc, a larger cup or a dimmer rim."""
    thumbnail, (centre, diameter) = sample.thumbnail, sample.disc
    corner = np.maximum(centre - 1.8 * diameter, 0).astype(int)
    box = tuple(slice(start, start + int(3.6 * diameter)) for start in corner[::-1])
    shape, radius = thumbnail.inside[box].shape, diameter / 2
    y, x = ((np.indices(shape).T + (corner - centre)[::-1]) / radius).T.astype(np.float32)
    towards = np.cos(np.arctan2(y, x) - rng.choice((0, np.pi)) - rng.normal(0, 0.6))
    outline = np.rint(16 * (sample.outline_px - corner)).astype(np.int32)
    outside = cv2.fillPoly(np.ones(shape, np.uint8), [outline], (0,), shift=4)
    logs = np.zeros((*shape, 3), np.float32)
    if rng.random() < 0.45:  # Atrophy: a pale or dark, mottled crescent or halo.
        width = np.exp(rng.uniform(np.log(0.15), np.log(1.8)))
        reach = width * (towards + rng.uniform(-0.2, 1.2)) / 1.6
        beyond = cv2.distanceTransform(outside, cv2.DIST_L2, 3) / radius
        edge = (reach + (0.04 + 0.1 * width) * _noise(shape, 14, rng) - beyond) * (reach > 0)
        zone = blur((outside * np.clip(edge * rng.uniform(4, 20), 0, 1)).astype(np.float32), 0.8)
        gain = rng.uniform(0.1, 0.75) if rng.random() < 0.75 else -rng.uniform(0.1, 0.4)
        mottled = gain + rng.uniform(0.02, 0.16) * _noise(shape, int(rng.integers(15, 50)), rng)
        logs += (zone * mottled)[..., None] * (rng.uniform(0.2, 0.9), 1, rng.uniform(0.8, 1.4))
        pigment = np.exp(-((edge * 14) ** 2)) * (reach > 0) * _noise(shape, 9, rng).clip(0, 1)
        logs -= (rng.uniform(0, 0.4) * pigment * outside)[..., None]
    if rng.random() < 0.4:  # A large, pale cup.
        off_x, off_y = rng.normal(0, (0.13, 0.05))
        depth = (rng.uniform(0.35, 0.75) - np.hypot(x - off_x, y - off_y)) * rng.uniform(4, 14)
        cup = np.clip(depth + 0.5, 0, 1) * (1 - outside) * (1 - thumbnail.vessels[box] / 400)
        logs += cup[..., None] * rng.uniform(0.1, 0.5) * (rng.uniform(0.1, 0.7), 1, 1.4)
    if rng.random() < 0.35:  # A rim that is hardly brighter than the retina, on one side or all.
        dim = blur(1 - outside.astype(np.float32), 1.5) * (1 + rng.uniform(0, 1) * towards)
        logs -= dim[..., None] * rng.uniform(0, 0.28) * rng.uniform(0.5, 1.2, 3)
    light = thumbnail.rgb.astype(np.float32)
    light[box] *= np.exp(logs)
    rgb = cv2.convertScaleAbs(light, alpha=min(1, 270 / (light[box].max() + 1)))
    return replace(sample, thumbnail=replace(thumbnail, rgb=np.asarray(rgb, np.uint8)))


def another_camera(sample: Sample, rng: Rng, *, spots: bool = True) -> Sample:
    """Return the sample in other light and colours, with vessels as another model finds them."""
    thumbnail = sample.thumbnail
    shape, disc_px = thumbnail.inside.shape, sample.disc.diameter_px
    light: Plane = thumbnail.rgb.astype(np.float32)
    vessels: Plane = thumbnail.vessels
    mean = np.array(cv2.mean(thumbnail.rgb, thumbnail.core)[:3]) + 1
    # Shading, glare and shadows are smooth, so they are drawn small.
    gains = rng.uniform(0, 0.25) * _noise((56, 56), 4, rng)
    y, x = np.indices(gains.shape, np.float32)
    for _ in range(rng.integers(0, 4) if spots else 0):
        at, radius = rng.uniform(0, 56, 2), rng.uniform(0.2, 1.2) * disc_px / 8
        if sample.fovea_px is not None and rng.random() < 0.12:  # Macular disease.
            at = 56 * sample.fovea_px / shape[::-1] + rng.normal(0, 0.4 * radius, 2)
        depth = (1 - np.hypot(x - at[0], y - at[1]) / radius) * rng.uniform(1, 5)
        gains += rng.uniform(-0.6, 0.8) * np.clip(depth + 0.5, 0, 1)
    if spots and rng.random() < 0.4:
        gains -= np.float32(rng.uniform(-0.2, 0.9)) * (np.hypot(x - 28, y - 28) / 28) ** 2
    if spots and rng.random() < 0.2:  # A small pupil shades one side.
        towards = rng.choice((-1, 1)) * (x - 28) / 28
        gains -= np.float32(rng.uniform(0.5, 3)) * np.maximum(towards - rng.uniform(0, 0.6), 0)
    light *= cv2.merge([cv2.resize(np.exp(gains), shape[::-1])] * 3)
    if rng.random() < 0.35:
        light = blur(light, rng.uniform(0.005, 0.03) * disc_px)
    mixing = np.eye(3) + rng.uniform(-0.05, 0.25, (3, 3)) * (1 - np.eye(3)) * rng.integers(2)
    mixing *= mean[:, None] / mean / mixing.sum(axis=1, keepdims=True)
    haze = rng.uniform(0, 0.6) * (rng.random() < 0.35)
    exposure = np.exp(rng.uniform(-0.9, 0.55) + rng.normal(0, (0.15, 0.15, 0.4)))
    colours = exposure[:, None] * np.column_stack([(1 - haze) * mixing, haze * mean])
    if rng.random() < 0.2:  # Red-free.
        colours[:] = colours[1] * rng.uniform(1, 1.6)
    light = cv2.transform(light, colours)
    if rng.random() < 0.5:
        grain = rng.standard_normal(shape, np.float32) * np.float32(rng.uniform(0.3, 2.5))
        light = light + cv2.merge([grain] * 3)
    curve = 255 * (np.arange(256) / 255) ** np.exp(rng.uniform(-0.35, 0.35))
    rgb: Plane = cv2.LUT(cv2.convertScaleAbs(cv2.max(light, 0)), np.rint(curve).astype(np.uint8))
    if rng.random() < 0.5:  # Vessels are drawn wider, or the thin ones are missed.
        low = rng.uniform(0, 110)
        smooth = blur(vessels, rng.uniform(0.008, 0.022) * disc_px)
        ramp = np.interp(np.arange(256), (low, low + rng.uniform(70, 140)), (0, 255))
        vessels = cv2.LUT(smooth, ramp.astype(np.uint8))
    if rng.random() < 0.25:  # Whole patches of them are missed.
        kept = np.clip(rng.uniform(0.5, 1.5) + _noise((56, 56), 7, rng), 0, 1)
        vessels = (vessels * cv2.resize(kept, shape[::-1])).astype(np.uint8)
    return replace(sample, thumbnail=Thumbnail(rgb, vessels, thumbnail.inside))


def _warp(sample: Sample, linear: Plane, centre: Point, shape: tuple[int, int]) -> Sample:
    """Apply a (2, 2) map about `centre`, which goes to the middle of a thumbnail of `shape`."""
    shift = np.array(shape[::-1]) / 2 - linear @ centre
    matrix, old = np.column_stack([linear, shift]), sample.thumbnail
    rgb, vessels, inside = (
        np.asarray(cv2.warpAffine(pixels, matrix, shape[::-1]), np.uint8)
        for pixels in (old.rgb, old.vessels, old.inside.view(np.uint8))
    )
    fovea = None if sample.fovea_px is None else linear @ sample.fovea_px + shift
    return Sample(Thumbnail(rgb, vessels, inside > 0), sample.outline_px @ linear.T + shift, fovea)


def _turn(angle: float) -> Plane:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _noise(shape: tuple[int, ...], knots: int, rng: Rng) -> Plane:
    values = rng.standard_normal((knots, knots), np.float32)
    return cv2.resize(values, shape[::-1], interpolation=cv2.INTER_CUBIC)
