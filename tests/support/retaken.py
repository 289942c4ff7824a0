"""A photograph as another camera might have taken it, with the true warp between the two."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree


@dataclass(frozen=True)
class Camera:
    """Places are x + iy in radii of the first photograph's field, from its centre."""

    centre: complex = 0
    angle: float = 1.0
    """The angle of view, as a share of the first photograph's."""
    size: float = 1.0
    """Pixels for each of the first photograph's."""
    degrees: float = 0.0
    bend: float = 0.0
    """A quadratic term."""
    tilt: float = 0.0
    """A projective term."""

    def side(self, field):
        return round(1.04 * field.diameter_px * self.angle * self.size)

    def back(self, field, xy):
        """The first photograph's pixels that this camera shows at its (..., 2) pixels."""
        radius, middle = field.diameter_px / 2, (self.side(field) - 1) / 2
        z = (xy[..., 0] - middle + 1j * (xy[..., 1] - middle)) / (radius * self.size)
        z = z / (1 + self.tilt * (z.real + z.imag / 2)) + self.bend * (
            z.real**2 + 1j * z.real * z.imag
        )
        z = (z * np.exp(1j * np.radians(self.degrees)) + self.centre) * radius
        return np.stack([z.real, z.imag], -1) + field.centre_px

    def take(self, rgb, field):
        side = self.side(field)
        if self.size < 0.9:
            rgb = cv2.GaussianBlur(rgb, (0, 0), 0.35 / self.size)
        xy = np.dstack(np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2))
        taken = cv2.remap(rgb, self.back(field, xy).astype(np.float32), None, cv2.INTER_CUBIC)
        stop = cv2.circle(np.zeros_like(taken), (side // 2,) * 2, int(side / 2.08), (1, 1, 1), -1)
        return taken * stop

    def misses(self, first, second, comparison):
        """Over the common view of two analyses: the warp's errors in the second's own pixels."""
        step = len(second.fov) // 40
        targets = np.argwhere(second.fov[::step, ::step])[:, ::-1] * float(step)
        sources = self.back(first.anatomy.field, targets)
        is_seen = map_coordinates(first.fov.view(np.uint8), sources.T[::-1], order=0) > 0
        return np.hypot(*(comparison.map_points(sources) - targets)[is_seen].T)


def disc_of(analysis):
    """As a `Camera.centre`."""
    field, disc = analysis.anatomy.field, analysis.anatomy.disc
    return (complex(disc.x_px, disc.y_px) - complex(*field.centre_px)) / (field.diameter_px / 2)


def grey(rgb):
    return rgb[..., 1]


def defocused(rgb, sigma_px):
    return cv2.GaussianBlur(rgb, (0, 0), sigma_px)


def recoloured(rgb):
    levels = 255 * (np.arange(256)[:, None] / 255) ** (1.15, 0.75, 0.6) * (0.9, 0.9, 0.8)
    return cv2.LUT(rgb, levels.round().astype(np.uint8)[None])


def with_wider_veins(rgb, analysis, factor):
    """Stretch the picture across each vein, and squeeze the retina beside it to make room."""
    graph = analysis.graph
    columns, rows = np.rint(graph.points_px).astype(int).T
    is_vein = (analysis.artery_vein[rows, columns] == 2) & np.isfinite(graph.widths_px)
    points = graph.points_px[is_vein]
    edges = 0.65 * graph.widths_px[is_vein] + graph.field_diameter_px / 400
    is_near = np.zeros(rgb.shape[:2], np.uint8)
    for centre, edge in zip(points.astype(int).tolist(), edges, strict=True):
        cv2.circle(is_near, centre, int(1.6 * edge), 1, -1)
    near = np.argwhere(is_near)[:, ::-1]
    away, nearest = KDTree(points).query(near)
    reach = np.minimum(away, (3 * edges[nearest] - 2 * away).clip(0))
    pull = (1 - 1 / factor) * reach / np.maximum(away, 1e-9)
    sources = np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in rgb.shape[1::-1])))
    sources[is_near > 0] += (points[nearest] - near) * pull[:, None]
    return cv2.remap(rgb, sources, None, cv2.INTER_LANCZOS4)
