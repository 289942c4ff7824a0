"""Draw labelled rows of features for each of the landmarks' forests from one altered sample."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.stack import score
from funduswatch.forest.sweep import Sweep
from funduswatch.forest.walk import Lookup
from funduswatch.retina.landmarks import disc, fovea, outline
from funduswatch.retina.landmarks.disc import Circle
from funduswatch.retina.landmarks.maps import make_maps
from funduswatch.retina.landmarks.side import Evidence
from funduswatch.retina.landmarks.thumbnail import Plane
from funduswatch.training.landmarks.augment import (
    Rng,
    Sample,
    another_camera,
    another_disc,
    another_view,
    paint_disc,
)

Rows = tuple[NDArray[np.uint8], NDArray[np.bool_]]
"""(N, features) and their (N,) labels."""


def outline_rows(sample: Sample, rng: Rng) -> Rows:
    """Return places inside and outside the disc, on rays from a guess that is somewhat wrong."""
    sample = another_camera(another_disc(sample, rng), rng, spots=False)
    guess = _roughly(sample.disc, rng, rng.uniform(0.01, 0.12), 0.17)
    x, y = (sample.outline_px - guess.centre_px).T
    radii = np.interp(outline.ANGLES, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)
    edge = np.log(2 * radii / guess.diameter_px) / outline.STEP
    is_inside = (np.arange(-outline.REACH, outline.REACH + 1) < edge[:, None]).ravel()
    chosen = rng.choice(len(is_inside), 50, replace=False)
    return outline.outline_features(sample.thumbnail, guess).matrix(chosen), is_inside[chosen]


def disc_rows(sample: Sample, rng: Rng, earlier: Sweep | None) -> Rows:
    """Return the disc at about its own size, and other places and sizes."""
    if rng.random() < 0.6:
        sample = paint_disc(sample, rng)
    sample = another_camera(another_view(sample, rng), rng)
    true, parts = sample.disc, []
    for size in (
        true.diameter_px * np.exp(rng.uniform(-0.15, 0.15)),
        *rng.choice(disc.DIAMETERS_PX, 2),
    ):
        maps = make_maps(sample.thumbnail, size, disc.MAP_DISC_PX)
        away = maps.distances_px(true.centre_px)[maps.inside] / disc.MAP_DISC_PX
        misfit = abs(np.log(size / true.diameter_px))
        wrong = (away > 0.35) | (misfit > 0.35)
        right = (away < 0.17) & (misfit <= 0.15)
        parts.append(_draw(disc.disc_features(maps), right, wrong, (5, 20), rng, earlier))
    return join(parts)


def fovea_rows(sample: Sample, rng: Rng, earlier: Sweep | None) -> Rows:
    """Return the fovea and other places. The sample must have a fovea."""
    sample = another_camera(another_view(sample, rng), rng)
    assert sample.fovea_px is not None
    has_disc = sample.thumbnail.holds(sample.disc.centre_px) and rng.random() < 0.95
    found = _roughly(sample.disc, rng, 0.03, 0.09) if has_disc else None
    maps = fovea.fovea_maps(sample.thumbnail, found)
    away = maps.distances_px(sample.fovea_px)[maps.inside] / fovea.MAP_DISC_PX
    return _draw(fovea.fovea_features(maps, found), away < 0.13, away > 0.22, (6, 50), rng, earlier)


def side_rows(sample: Sample, rng: Rng, forest: Sweep) -> tuple[Plane, list[Plane]] | None:
    """Return the features of the temporal side and of the way up, signed so that both are true.

    The sample must be upright. None means that this view of it shows no disc.
    """
    # Where no fovea is labelled, it is taken to lie towards the middle of the field.
    towards = (
        sample.thumbnail.inside.shape[1] / 2 if sample.fovea_px is None else sample.fovea_px[0]
    )
    temporal = 1 if towards > sample.disc.centre_px[0] else -1
    if rng.random() < 0.9:
        sample = another_camera(another_view(sample, rng, turn_deg=2, flips=False), rng)
    if not sample.thumbnail.holds(sample.disc.centre_px):
        return None
    found = _roughly(sample.disc, rng, 0.02, 0.07)
    maps = fovea.fovea_maps(sample.thumbnail, found)
    evidence = Evidence(sample.thumbnail, maps, found, *fovea.search_fovea(maps, found, forest))
    return temporal * evidence.temporal_features(), evidence.upright_features(temporal)


def join(parts: list[Rows]) -> Rows:
    """Return all of the rows as one."""
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _roughly(true: Circle, rng: Rng, shift: float, growth: float) -> Circle:
    centre = true.centre_px + rng.normal(0, shift * true.diameter_px, 2).clip(-12, 12)
    return Circle(centre, true.diameter_px * float(np.exp(rng.normal(0, growth))))


def _draw(
    features: Lookup,
    right: NDArray[np.bool_],
    wrong: NDArray[np.bool_],
    counts: tuple[int, int],
    rng: Rng,
    earlier: Sweep | None,
) -> Rows:
    """Draw up to `counts` right and wrong places, the wrong ones by how they fool `earlier`."""
    rights, wrongs = rng.permutation(np.flatnonzero(right))[: counts[0]], np.flatnonzero(wrong)
    keys = rng.gumbel(size=len(wrongs))
    if earlier is not None:
        keys += 0.6 * np.minimum(score(earlier, features)[wrongs], 2)
    chosen = np.concatenate([rights, wrongs[np.argsort(-keys)[: counts[1]]]])
    return features.matrix(chosen), right[chosen]
