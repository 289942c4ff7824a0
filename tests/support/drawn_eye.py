"""Photographs of drawn vessels, whose widths, kinds and angles are known."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from funduswatch.measures.catalogue import in_all_units, reasons_in
from funduswatch.measures.graph import trace_graph
from funduswatch.measures.profiles import fit_widths
from funduswatch.measures.tree import VesselTree
from funduswatch.measures.vessels import measure_vessels
from funduswatch.measures.zones import Anchors

SIDE = 900
RADIUS = 80
CENTRE = complex(450.3, 449.6)


@dataclass(frozen=True)
class Vessel:
    line: np.ndarray
    """x + iy from the disc's centre in disc radii, with the fovea along x."""
    width_px: float
    kind: str


def polar(radii, degrees):
    return radii * np.exp(1j * np.radians(degrees))


def straight(start, end, width_px, kind):
    return Vessel(np.linspace(start, end, 1200), width_px, kind)


def ray(degrees, width_px, kind, start=1.1, end=5.3):
    return straight(polar(start, degrees), polar(end, degrees), width_px, kind)


def photograph(cover, blur_px=1.0, noise=0.0, seed=0):
    """An (H, W, 3) picture that is darker by the share of each pixel that vessels cover."""
    green = 120 - 40 * cv2.GaussianBlur(cover.astype(np.float32), (0, 0), blur_px)
    green += np.random.default_rng(seed).normal(0, noise, green.shape)
    return np.rint(green[..., np.newaxis] * (1.7, 1, 0.4)).clip(0, 255).astype(np.uint8)


class DrawnEye:
    """`turn` is the fovea's direction in degrees. The field ends at `view` disc radii nasally.

    The middle third of an artery is lighter by the share `reflex` of its depth, and of a vein by
    half of that. It is a flat stripe, which is not the shape that the fit assumes.
    """

    def __init__(self, vessels, turn=0, view=9, blur_px=1.0, noise=1.0, mask_excess_px=0, reflex=0):
        lines = [CENTRE + RADIUS * polar(each.line, turn) for each in vessels]
        y, x = np.mgrid[:SIDE, :SIDE]
        self.fov = ((x + 1j * y - CENTRE) * polar(1, -turn)).real > -view * RADIUS
        inside, light = np.full((SIDE, SIDE), -99.0), np.zeros((SIDE, SIDE))
        trees = [KDTree(np.column_stack([line.real, line.imag])) for line in lines]
        for tree, each in zip(trees, vessels, strict=True):
            corners, reach = tree.data.astype(np.int32), round(each.width_px) + 12
            near = cv2.polylines(np.zeros((SIDE, SIDE), np.uint8), [corners], False, 1, reach) > 0
            away = tree.query(np.column_stack([x[near], y[near]]))[0]
            inside[near] = np.maximum(inside[near], each.width_px / 2 - away)
            stripe = (each.width_px / 6 + 0.5 - away).clip(0, 1) / (1 + (each.kind == "vein"))
            light[near] = np.maximum(light[near], reflex * stripe)
        self.rgb = photograph((inside + 0.5).clip(0, 1) - light, blur_px, noise)
        self.mask = (inside > -mask_excess_px / 2) & self.fov
        graph = trace_graph(self.mask, self.fov, 1024)
        nearest = np.argmin([tree.query(graph.points_px)[0] for tree in trees], axis=0)
        is_artery = np.array([each.kind == "artery" for each in vessels], float)
        fovea = CENTRE + RADIUS * polar(5, turn)
        anchors = Anchors((CENTRE.real, CENTRE.imag), 2 * RADIUS, (fovea.real, fovea.imag))
        fitted = fit_widths(self.rgb, self.mask, self.fov, graph)
        self.tree = VesselTree(graph, fitted, is_artery[nearest], anchors)

    def measure(self, tree=None, scale=None):
        """The measurements, and the reasons for those that are null."""
        values = measure_vessels(tree or self.tree, self.fov)
        return in_all_units(values, scale), reasons_in(values)
