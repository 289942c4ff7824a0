"""`segments.csv`: a row for each stretch of vessel between junctions and tips."""

from collections.abc import Container

import numpy as np
from numpy.typing import ArrayLike

from funduswatch.measures.catalogue import KINDS, ZONES
from funduswatch.measures.equivalents import merged_segments
from funduswatch.measures.tree import VesselTree

SEGMENTS_FILE = "segments.csv"
# By the outer limit in disc radii. Zone C holds zone B, and a segment gets the narrower of the two.
_ZONE_LIMITS = {
    "disc": 1.0,
    "A": ZONES["zone_b"][0],
    "B": ZONES["zone_b"][1],
    "C": ZONES["zone_c"][1],
}
_POINTS_PER_CORNER = 8


def encode_segments(
    tree: VesselTree,
    um_per_px: float | None,
    *,
    unmeasured: Container[str] = (),
    is_empty: bool = False,
) -> bytes:
    """The file's bytes, or only its heading if `is_empty`.

    `um_per_px` is the scale, if any, and `unmeasured` has the names of the null measurements.
    """
    columns = _columns(tree, um_per_px) | _equivalents(tree, unmeasured)
    layouts, cells = zip(*columns.values(), strict=True)
    # No cell needs quotes. One format for a whole row is several times as quick as `csv`.
    layout = ",".join(layouts) + "\r\n"
    rows = () if is_empty else zip(*(np.asarray(each).tolist() for each in cells), strict=True)
    body = "".join([layout % row for row in rows]).replace("nan", "")
    return f"{','.join(columns)}\r\n{body}".encode()


def _columns(tree: VesselTree, um_per_px: float | None) -> dict[str, tuple[str, ArrayLike]]:
    """Each column's format and values, with NaN for what is not known."""
    starts, points = tree.graph.starts, tree.graph.points_px
    start, end = points[tree.end_points.T]
    middles = tree.radii[(starts[:-1] + starts[1:]) // 2]
    zones = np.searchsorted(list(_ZONE_LIMITS.values()), middles, side="right")
    per_px = {
        "px": ("%.2f", 1.0),
        "disc_diameters": ("%.5f", 1 / tree.anchors.disc_diameter_px if tree.anchors else np.nan),
        "um": ("%.1f", um_per_px or np.nan),
    }
    chords = np.where(tree.chords_px > 0, tree.chords_px, np.nan)
    return {
        "segment": ("%d", np.arange(1, len(starts))),
        "class": ("%s", np.take([*KINDS, ""], tree.kinds)),
        "class_probability": ("%.3f", np.maximum(tree.artery_shares, 1 - tree.artery_shares)),
        "start_x_px": ("%.1f", start[:, 0]),
        "start_y_px": ("%.1f", start[:, 1]),
        "end_x_px": ("%.1f", end[:, 0]),
        "end_y_px": ("%.1f", end[:, 1]),
        **{
            f"{name}_{unit}": (layout, values_px * factor)
            for name, values_px in (("length", tree.lengths_px), ("calibre", tree.calibres_px))
            for unit, (layout, factor) in per_px.items()
        },
        "tortuosity_ratio": ("%.4f", tree.lengths_px / chords),
        "zone": ("%s", np.take([*_ZONE_LIMITS, "outside" if tree.anchors else ""], zones)),
        "parent": ("%.0f", np.where(tree.parents >= 0, tree.parents + 1, np.nan)),
    }


def _equivalents(tree: VesselTree, unmeasured: Container[str]) -> dict[str, tuple[str, ArrayLike]]:
    """The equivalents that each segment went into, and the centre lines of those that did."""
    names, lines = np.full((2, len(tree.kinds)), "", object)
    for name, segments in merged_segments(tree, unmeasured).items():
        names[segments] += f" {name}"
    for segment in np.flatnonzero(names):
        inner, outer = tree.end_points[segment]
        corners = [*range(inner, outer, _POINTS_PER_CORNER * (1 if outer > inner else -1)), outer]
        xy = np.rint(tree.graph.points_px[corners]).astype(np.int64).ravel().tolist()
        names[segment], lines[segment] = names[segment].strip(), " ".join(map(str, xy))
    return {"equivalents": ("%s", names), "centre_line_px": ("%s", lines)}
