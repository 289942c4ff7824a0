"""`segments.csv`: a row for each stretch of vessel between junctions and tips."""

import csv
import io
import math

import numpy as np

from funduswatch.measures.catalogue import KINDS, ZONES
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.tree import VesselTree

SEGMENTS_FILE = "segments.csv"
# By the outer limit in disc radii. Zone C holds zone B, and a segment gets the narrower of the two.
_ZONE_LIMITS = {
    "disc": 1.0,
    "A": ZONES["zone_b"][0],
    "B": ZONES["zone_b"][1],
    "C": ZONES["zone_c"][1],
}


def segment_columns(tree: VesselTree, um_per_px: float | None) -> dict[str, list[str]]:
    """The table's cells by column, with an empty one for what is not known."""
    starts, points = tree.graph.starts, tree.graph.points_px
    start, end = points[tree.end_points.T]
    middles = tree.radii[(starts[:-1] + starts[1:]) // 2]
    zones = np.searchsorted(list(_ZONE_LIMITS.values()), middles, side="right")
    zone_names = [*_ZONE_LIMITS, "outside" if tree.anchors else ""]
    per_px = {
        "px": (1.0, 2),
        "disc_diameters": (1 / tree.anchors.disc_diameter_px if tree.anchors else np.nan, 5),
        "um": (um_per_px or np.nan, 1),
    }
    chords = np.where(tree.chords_px > 0, tree.chords_px, np.nan)
    return {
        "segment": [str(number) for number in range(1, len(starts))],
        "class": [(*KINDS, "")[kind] for kind in tree.kinds],
        "class_probability": _cells(np.maximum(tree.artery_shares, 1 - tree.artery_shares), 3),
        "start_x_px": _cells(start[:, 0], 1),
        "start_y_px": _cells(start[:, 1], 1),
        "end_x_px": _cells(end[:, 0], 1),
        "end_y_px": _cells(end[:, 1], 1),
        **{
            f"{name}_{unit}": _cells(values_px * factor, decimals)
            for name, values_px in (("length", tree.lengths_px), ("calibre", tree.calibres_px))
            for unit, (factor, decimals) in per_px.items()
        },
        "tortuosity_ratio": _cells(tree.lengths_px / chords, 4),
        "zone": [zone_names[zone] for zone in zones],
        "parent": [str(parent + 1) if parent >= 0 else "" for parent in tree.parents],
    }


def encode_segments(tree: VesselTree, um_per_px: float | None, *, is_empty: bool = False) -> bytes:
    """The file's bytes, or only its heading if `is_empty`. `um_per_px` is the scale, if any."""
    columns, text = segment_columns(tree, um_per_px), io.StringIO()
    rows = () if is_empty else zip(*columns.values(), strict=True)
    csv.writer(text).writerows([columns, *rows])
    return text.getvalue().encode()


def _cells(values: Floats, decimals: int) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.{decimals}f}" for value in values.tolist()]
