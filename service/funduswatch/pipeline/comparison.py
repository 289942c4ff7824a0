"""Compare two photographs: whether they are of one eye, how they align, and what has changed."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from funduswatch.core.errors import RefusedError
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.change import (
    CHANGES,
    Change,
    SharedVessels,
    calibre_changes,
    tortuosity_change,
)
from funduswatch.measures.vessels import MAX_BLUR_DISCS
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.registration.mapping import centre_points, map_tree
from funduswatch.retina.registration.refine import pair_up, unit_of
from funduswatch.retina.registration.verdict import judge
from funduswatch.retina.registration.vessel_map import (
    DIAMETER,
    Places,
    VesselMap,
    VesselMapError,
    View,
)
from funduswatch.retina.registration.warp import RADIUS, Frame, Warp
from funduswatch.retina.tasks import VESSELS

__all__ = [
    "Change",
    "Comparison",
    "NotAlignedError",
    "VesselMap",
    "VesselMapError",
    "align",
    "compare_maps",
    "map_vessels",
    "warm_up",
]

# A vessel that has moved by more than this many map pixels is not taken for the same.
_SAME_VESSEL = 5.0
_WARP_GRID_PX = 8


class NotAlignedError(RefusedError):
    """Two photographs were not found to be of one eye, so no warp leads from one to the other."""


@dataclass(frozen=True)
class Comparison:
    """A second photograph, b, against a first, a."""

    same_eye: bool | None
    """None if that cannot be told."""
    reason: str | None = None
    """Why `same_eye` is None, as a sentence."""
    changes: dict[str, Change | None] = field(default_factory=lambda: dict.fromkeys(CHANGES))
    """`artery_calibre`, `vein_calibre`, `avr` and `tortuosity`. None where it is not measured."""
    note: str | None = None
    """Why a change is None although the eye is the same, as a sentence."""
    warp: Warp | None = field(default=None, repr=False)

    def map_points(self, xy: ArrayLike) -> Floats:
        """Take (N, 2) pixels of a to pixels of b. Raises `NotAlignedError` unless `same_eye`."""
        if self.warp is None:
            why = self.reason or "They show different eyes."
            raise NotAlignedError(f"The photographs cannot be aligned. {why}")
        points = np.asarray(xy, np.float64)
        if points.shape[-1:] != (2,):
            raise ValueError(f"points must be (N, 2), as x and y, and not {points.shape}")
        return self.warp.map_points(points.reshape(-1, 2)).reshape(points.shape)

    def reversed(self) -> "Comparison":
        """With a and b exchanged."""
        changes = {name: change and change.reversed() for name, change in self.changes.items()}
        warp = self.warp and self.warp.reversed()
        return Comparison(self.same_eye, self.reason, changes, self.note, warp)

    def to_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        return {
            "same_eye": self.same_eye,
            "reason": self.reason,
            "changes": {name: change and asdict(change) for name, change in self.changes.items()},
            "note": self.note,
            "warp": self.warp and self.warp.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        changes = {name: each and Change(**each) for name, each in stored["changes"].items()}
        warp = stored["warp"] and Warp.from_dict(stored["warp"])
        return cls(stored["same_eye"], stored["reason"], changes, stored["note"], warp)


def map_vessels(pipeline: Pipeline) -> VesselMap:
    """All that a later comparison needs of a photograph."""
    found, mask = pipeline.findings, pipeline.predictions[VESSELS].mask
    return map_tree(found.tree, mask, pipeline.field, found.quality)


def compare_maps(a: VesselMap, b: VesselMap) -> Comparison:
    """b against a. The other order gives the same comparison, reversed."""
    if (len(a.places), a.places.tobytes()) > (len(b.places), b.places.tobytes()):
        return compare_maps(b, a).reversed()
    verdict = judge(a, b)
    if not (verdict.same_eye and verdict.fit):
        return Comparison(verdict.same_eye, verdict.reason)
    coefficients = verdict.fit.coefficients
    changes, note = _measure_changes(a, b, coefficients)
    warp = Warp(Frame.of(a.view), Frame.of(b.view), tuple(coefficients.tolist()))
    return Comparison(True, None, dict.fromkeys(CHANGES) | changes, note, warp)


def _measure_changes(
    a: VesselMap, b: VesselMap, coefficients: Places
) -> tuple[dict[str, Change | None], str | None]:
    if not (a.view.is_measurable and b.view.is_measurable):
        return {}, "One of the photographs is too poor to measure."
    shared = _shared_vessels(a, b, coefficients)
    changes = {"tortuosity": tortuosity_change(shared)}
    if a.view.measurements_version != b.view.measurements_version:
        return changes, "The widths were measured in different ways. Reprocess the older result."
    if np.isnan(shared.artery_chances).all():
        return changes, "Arteries and veins were told apart in neither photograph."
    if _is_too_blurred(a.view) or _is_too_blurred(b.view):
        return changes, "One of the photographs is too blurred for its vessels' widths."
    changes |= calibre_changes(shared)
    is_whole = all(changes.get(name) for name in CHANGES)
    return changes, None if is_whole else "Too few vessels are clear in both photographs."


def _is_too_blurred(view: View) -> bool:
    """Whether the photograph's own calibres are null for that reason."""
    return (view.blur or 0) > MAX_BLUR_DISCS * (view.disc_diameter or math.inf)


def _shared_vessels(a: VesselMap, b: VesselMap, coefficients: Places) -> SharedVessels:
    pairs, unit = pair_up(a, b, coefficients, _SAME_VESSEL), unit_of(coefficients)
    zoom = float(abs(coefficients[1])) / RADIUS
    ours = np.flatnonzero(pairs.partners >= 0)
    theirs = pairs.partners[ours]
    links = np.diff([ours - np.arange(len(ours)), a.segment_of[ours], b.segment_of[theirs]])
    places = np.stack([pairs.places[ours], pairs.feet[ours]]) / unit
    return SharedVessels(
        np.stack([places.real, places.imag], axis=-1),
        np.stack([(a.widths * pairs.widenings)[ours], b.widths[theirs]]) / unit,
        np.stack([a.artery_chances[ours], b.artery_chances[theirs]]),
        a.segment_of[ours],
        np.concatenate([[0], np.flatnonzero(links.any(axis=0)) + 1, [len(ours)]]),
        ((a.view.blur or math.nan) * zoom / unit, (b.view.blur or math.nan) / unit),
    )


def align(
    rgb_b: NDArray[np.uint8], comparison: Comparison, shape_a: tuple[int, ...]
) -> NDArray[np.uint8]:
    """b's (H, W, 3) picture, at its own full size, in the frame of a's height and width.

    It is black where b shows nothing. Raises `NotAlignedError` unless `same_eye`.
    """
    height, width = shape_a[:2]
    # The warp is smooth, so it is worked out on a coarse grid, with a node to spare all round.
    rows, columns = height // _WARP_GRID_PX + 3, width // _WARP_GRID_PX + 3
    nodes = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    coarse = comparison.map_points((nodes - 0.5) * _WARP_GRID_PX - 0.5)
    step = float(np.nanmedian(np.linalg.norm(np.diff(coarse, axis=1), axis=-1))) / _WARP_GRID_PX
    if step > 1.5:
        rgb_b = np.asarray(cv2.GaussianBlur(rgb_b, (0, 0), 0.35 * step), np.uint8)
    coarse = np.nan_to_num(coarse, nan=-1e6).astype(np.float32)
    fine = cv2.resize(coarse, None, fx=_WARP_GRID_PX, fy=_WARP_GRID_PX)
    sources = fine[_WARP_GRID_PX:, _WARP_GRID_PX:][:height, :width]
    return np.asarray(cv2.remap(rgb_b, sources, None, cv2.INTER_LINEAR), np.uint8)


def warm_up() -> None:
    """Compile or load every kernel, so that the first comparison is as quick as the rest."""
    centre_points(np.zeros((1, 1), np.uint8), np.zeros((0, 2)), np.zeros(0), np.zeros(0, np.int64))
    view = View(
        centre_px=(0, 0),
        diameter_px=DIAMETER,
        outline=((-RADIUS, -RADIUS), (RADIUS, -RADIUS), (RADIUS, RADIUS), (-RADIUS, RADIUS)),
        disc=None,
        disc_diameter=None,
        fovea=None,
        blur=1,
        is_measurable=True,
        flags=(),
        measurements_version=1,
    )
    turns = np.random.default_rng(0).normal(0, 0.1, (12, 80)) + np.eye(1, 80) * np.c_[:12]
    places = np.cumsum(5 * np.exp(1j * np.cumsum(turns, axis=1)), axis=1).ravel()
    ones = np.ones(len(places))
    drawn = VesselMap.of(view, places, np.arange(len(places)) // 80, ones, ones)
    compare_maps(drawn, drawn)
