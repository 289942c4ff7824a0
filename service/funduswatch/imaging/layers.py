"""A result's masks as see-through pictures, which a browser lays over the photograph."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image

from funduswatch.imaging.overlay import ARTERY_COLOUR, CROSSING_COLOUR, VEIN_COLOUR, VESSEL_COLOUR

Colours = Mapping[int, tuple[int, int, int]]

LAYERS: dict[str, tuple[str, Colours]] = {
    "arteries": ("artery_vein.png", {1: ARTERY_COLOUR, 3: CROSSING_COLOUR}),
    "veins": ("artery_vein.png", {2: VEIN_COLOUR, 3: CROSSING_COLOUR}),
    "vessels": ("mask.png", {255: VESSEL_COLOUR}),
}
"""By name: the result's file that a layer is made from, and the colour of that file's levels."""
LEGEND = {
    "arteries": ARTERY_COLOUR,
    "veins": VEIN_COLOUR,
    "crossings": CROSSING_COLOUR,
    "vessels": VESSEL_COLOUR,
}


def layer_png(mask_png: bytes, colours: Colours) -> bytes:
    """An 8-bit grey or palette PNG with these levels in colour, and all others transparent."""
    palette = np.zeros((256, 4), np.uint8)
    for level, colour in colours.items():
        palette[level] = (*colour, 255)
    with Image.open(io.BytesIO(mask_png), formats=["PNG"]) as image:
        image.putpalette(palette.tobytes(), "RGBA")
        layer = io.BytesIO()
        image.save(layer, "PNG", compress_level=1)
    return layer.getvalue()
