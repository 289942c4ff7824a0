"""The task `vessels`, as `retina.tasks.TaskCode` describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from funduswatch.forest.model import Model
from funduswatch.measures.graph import VesselGraph, trace_graph
from funduswatch.retina.field import Field
from funduswatch.retina.vessels.methods import prepare
from funduswatch.retina.vessels.segmentation import Segmentation, segment_pixels, warm_up

__all__ = ["describe", "from_mask", "planes", "predict", "prepare", "warm_up"]


@dataclass(frozen=True, eq=False)
class GivenVessels:
    """A mask that no model made, with the arrays of a `Segmentation`."""

    field: Field
    mask: NDArray[np.bool_]
    fov: NDArray[np.bool_]
    probability_u8: NDArray[np.uint8]

    @property
    def probability(self) -> NDArray[np.float32]:
        return self.mask.astype(np.float32)


_graphs: WeakKeyDictionary[Segmentation | GivenVessels, VesselGraph] = WeakKeyDictionary()


def graph_of(vessels: Segmentation | GivenVessels) -> VesselGraph:
    """The graph of a prediction's mask. It is traced once, however many steps ask for it."""
    if vessels not in _graphs:
        _graphs[vessels] = trace_graph(vessels.mask, vessels.fov, vessels.field.diameter_px)
    return _graphs[vessels]


def predict(
    rgb: NDArray[np.uint8], field: Field, model: Model, _: Mapping[str, Any]
) -> Segmentation:
    return segment_pixels(rgb, field, model)


def from_mask(mask: NDArray[Any], field: Field) -> GivenVessels:
    inside = (mask != 0) & field.mask
    return GivenVessels(field, inside, field.mask, inside * np.uint8(255))


def planes(vessels: Segmentation | GivenVessels) -> dict[str, NDArray[Any]]:
    return {"mask": vessels.mask, "fov": vessels.fov, "probability": vessels.probability_u8}


def describe(vessels: Segmentation | GivenVessels) -> dict[str, Any]:
    return {
        "field_px": int(np.count_nonzero(vessels.fov)),
        "vessel_px": int(np.count_nonzero(vessels.mask)),
    }
