"""Fit an ellipse and straight edges to border points of which many are wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]

_TRIALS = 160
_TOLERANCE = 0.009
"""How far a point may lie from a border and still be on it, as a share of the field's radius."""
_MIN_ELLIPSE_POINTS = 14
_MIN_LINE_POINTS = 7


@dataclass(frozen=True, eq=False)
class Ellipse:
    """An ellipse whose axes are the image's."""

    centre: Points
    radii: Points

    @property
    def diameter(self) -> float:
        return 2 * float(np.sqrt(self.radii.prod()))

    def outline(self) -> Points:
        """Points round the ellipse, as (N, 2) x, y."""
        angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
        circle: Points = np.column_stack([np.cos(angles), np.sin(angles)])
        return self.centre + self.radii * circle

    def excess(self, points: Points) -> Points:
        """How far outside each point lies, as a share of the radius."""
        return np.asarray(np.hypot(*((points - self.centre) / self.radii).T) - 1)


def fit_ellipse(points: Points, reach: float) -> tuple[Ellipse | None, int]:
    """Return the round border that most points lie on, and how many do.

    Its radius is of the order of `reach`. A circle is preferred: short arcs fit many ellipses.
    """
    if len(points) < _MIN_ELLIPSE_POINTS:
        return None, 0
    circle, on_circle = _consensus(points, reach, stretched=False)
    support = int(on_circle.sum())
    if support < 0.9 * len(points):
        ellipse, on_ellipse = _consensus(points, reach, stretched=True)
        # A true ellipse keeps the circle's arcs. One that joins an arc to a shadow's edge does not.
        keeps_arcs = (on_ellipse & on_circle).sum() >= 0.9 * support
        if keeps_arcs and on_ellipse.sum() > max(1.15 * support, 3 * _MIN_ELLIPSE_POINTS):
            return ellipse, int(on_ellipse.sum())
    enough = support >= max(_MIN_ELLIPSE_POINTS, 0.2 * len(points))
    return (circle, support) if enough else (None, 0)


def fit_lines(points: Points, ellipse: Ellipse) -> Iterator[tuple[Points, float]]:
    """Yield the straight edges that cut the ellipse, each as the side `normal . p <= limit`."""
    excess = ellipse.excess(points)
    on_ellipse = points[np.abs(excess) < _TOLERANCE]
    points = points[excess < -_TOLERANCE]
    tolerance = _TOLERANCE * ellipse.diameter / 3
    while len(points) >= _MIN_LINE_POINTS:
        # Points come in order round the border, so near ones tend to share an edge.
        sides = np.roll(points, -4, axis=0) - points
        normals = sides[:, ::-1] * (1, -1) / np.maximum(np.hypot(*sides.T), 1e-9)[:, None]
        distances = points @ normals.T - (points * normals).sum(axis=1)
        on_line = np.abs(distances) < tolerance
        members = on_line[:, on_line.sum(axis=0).argmax()]
        if members.sum() < _MIN_LINE_POINTS:
            return
        middle = points[members].mean(axis=0)
        normal = np.linalg.svd(points[members] - middle, full_matrices=False)[2][1]
        normal *= np.sign(normal @ (middle - ellipse.centre))
        # An edge with round border beyond it is a shadow or a vessel, and no cut.
        if (on_ellipse @ normal > middle @ normal + 4 * tolerance).sum() <= 2:
            yield normal, float(middle @ normal)
        points = points[~members]


def clip(polygon: Points, normal: Points, limit: float) -> Points:
    """Return the part of a convex polygon where `normal . p <= limit`."""
    beyond = polygon @ normal - limit
    following = np.roll(beyond, -1)
    crosses = (beyond > 0) != (following > 0)
    share = beyond / np.where(crosses, beyond - following, 1)
    crossings = polygon + share[:, None] * (np.roll(polygon, -1, axis=0) - polygon)
    return np.asarray(np.stack([polygon, crossings], 1)[np.column_stack([beyond <= 0, crosses])])


def _consensus(
    points: Points, reach: float, *, stretched: bool
) -> tuple[Ellipse, NDArray[np.bool_]]:
    """Fit x² + a·y² + b·x + c·y + d = 0 to random few points, and refine the best fit.

    Return it, and which points lie on it.
    """
    origin = points.mean(axis=0)
    x, y = ((points - origin) / reach).T
    terms = np.column_stack([x, y, np.ones_like(x), y * y][: 3 + stretched])
    target = -x * x if stretched else -x * x - y * y
    picks = np.random.default_rng(0).integers(len(points), size=(_TRIALS, terms.shape[1] + 1))
    weights = np.zeros((_TRIALS, len(points)))
    np.put_along_axis(weights, picks, 1, axis=1)
    products = (terms[:, :, None] * terms[:, None]).reshape(len(points), -1)
    for _ in range(3):
        gram = (weights @ products).reshape(len(weights), terms.shape[1], -1)
        moments = weights @ (terms * target[:, None])
        fit = np.linalg.solve(gram + 1e-9 * np.eye(terms.shape[1]), moments[..., None])[..., 0]
        a = np.clip(fit[:, 3], 0.3, 3.3) if stretched else np.ones(len(fit))
        cx, cy = -fit[:, 0] / 2, -fit[:, 1] / (2 * a)
        radius = np.sqrt(np.maximum(cx * cx + a * cy * cy - fit[:, 2], 1e-9))
        distance = np.sqrt((x - cx[:, None]) ** 2 + a[:, None] * (y - cy[:, None]) ** 2)
        plausible = (radius > 0.7) & (radius < 2.2) & (np.hypot(cx, cy) < 1.5)
        on_border = (np.abs(distance / radius[:, None] - 1) < _TOLERANCE) & plausible[:, None]
        ranking = np.argsort(-on_border.sum(axis=1), kind="stable")
        weights = on_border[ranking[:8]].astype(float)
    best = ranking[0]
    centre = origin + reach * np.array([cx[best], cy[best]])
    radii = reach * radius[best] * np.array([1, a[best] ** -0.5])
    return Ellipse(centre, radii), on_border[best]
