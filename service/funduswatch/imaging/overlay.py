"""Draw the vessels, the landmarks and a caption on the photograph."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from funduswatch.forest.compiled import kernel
from funduswatch.forest.lanes import bits_between, load, lowest_bit, prefetch

# Cyan differs from a retina in lightness and on the blue-yellow axis as well as the red-green
# one, so it stands out under each kind of colour blindness.
VESSEL_COLOUR = (0, 229, 255)
# Light yellow and deep blue differ on that axis too, and in lightness. Red would not show.
ARTERY_COLOUR, VEIN_COLOUR, CROSSING_COLOUR = (255, 255, 70), (0, 80, 255), (255, 255, 255)
_LEGEND = {"artery": ARTERY_COLOUR, "vein": VEIN_COLOUR, "crossing": CROSSING_COLOUR}
"""In the order of the classes 1, 2 and 3."""
LANDMARK_COLOUR = (255, 255, 255)
_OPACITY_PERCENT = 70
_SUBPIXEL_BITS = 4
_CAPTION_COLOUR = (48, 48, 48)
_WARNING_COLOUR = (255, 214, 0)
_LINES_PER_SIDE = 48
_MIN_TEXT_PX = 11
_RUN_PX = 64


def draw_overlay(
    canvas: NDArray[np.uint8],
    vessels: NDArray[np.bool_] | NDArray[np.uint8],
    caption: str,
    warnings: Sequence[str],
    outline_px: NDArray[np.float64] | None = None,
    fovea_px: NDArray[np.float64] | None = None,
) -> None:
    """Draw on `canvas`, (H, W, 3), in place: the caption at the bottom, warnings at the top.

    `vessels` is as for `draw_vessels`. Classes get a legend, above the caption.
    """
    draw_vessels(canvas, vessels)
    draw_landmarks(canvas, outline_px, fovea_px)
    text_px = max(_MIN_TEXT_PX, min(canvas.shape[:2]) // _LINES_PER_SIDE)
    label = _label(caption, text_px, ink=(255, 255, 255), paper=_CAPTION_COLOUR)
    # On the right, because cameras burn their time stamps into the left.
    _paste(canvas[::-1, ::-1], label[::-1, ::-1], top=0)
    if vessels.dtype != np.bool_:
        _paste(canvas[::-1, ::-1], _legend(text_px)[::-1, ::-1], top=len(label))
    for line, warning in enumerate(warnings):
        label = _label(f"! {warning}", text_px * 5 // 4, ink=(0, 0, 0), paper=_WARNING_COLOUR)
        _paste(canvas, label, top=line * (len(label) + text_px // 4))


def draw_vessels(canvas: NDArray[np.uint8], vessels: NDArray[np.bool_] | NDArray[np.uint8]) -> None:
    """Tint a C-contiguous (H, W, 3) in place.

    `vessels` is an (H, W) mask, or classes: 1 artery, 2 vein, 3 crossing.
    """
    colours = [VESSEL_COLOUR] if vessels.dtype == np.bool_ else list(_LEGEND.values())
    added = np.array(colours)[..., None] * _OPACITY_PERCENT
    tinted = (np.arange(256) * (100 - _OPACITY_PERCENT) + added) // 100
    _tint(canvas, np.ascontiguousarray(vessels).view(np.uint8), tinted.astype(np.uint8))


def draw_landmarks(
    canvas: NDArray[np.uint8],
    outline_px: NDArray[np.float64] | None,
    fovea_px: NDArray[np.float64] | None,
    colour: tuple[int, int, int] = LANDMARK_COLOUR,
) -> None:
    """Draw the disc's (N, 2) outline, and a cross that leaves the fovea's (x, y) itself clear.

    `canvas` is a C-contiguous (H, W, 3). The lines have a dark edge, to show on a pale disc too.
    """
    side = min(canvas.shape[:2])
    lines = [] if outline_px is None else [np.concatenate([outline_px, outline_px[:1]])]
    if fovea_px is not None:
        ends = side * np.array([[0.012], [0.035]])
        lines += [fovea_px + ends * arm for arm in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    corners = [np.rint(line * 2**_SUBPIXEL_BITS).astype(np.int32) for line in lines]
    width = max(1, round(side / 500))
    for ink, thickness in ((_CAPTION_COLOUR, 2 * width), (colour, width)):
        cv2.polylines(canvas, corners, False, ink, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


@kernel
def _tint(canvas: NDArray[np.uint8], mask: NDArray[np.uint8], tinted: NDArray[np.uint8]) -> None:
    """`tinted` is (classes, 3, 256): what each level of each colour becomes."""
    u64, width = np.uint64, mask.shape[1]
    classes, pixels = mask.ravel(), canvas.reshape(-1)
    for first in range(0, len(classes), _RUN_PX):
        count = min(_RUN_PX, len(classes) - first)
        marked = u64(2**64 - 1) >> u64(_RUN_PX - count)
        if count == _RUN_PX:
            marked = bits_between(load(classes, first, _RUN_PX), 1, 255)
        if marked:  # The vessel is likely to go on below.
            for line in range(3):
                prefetch(pixels, 3 * (first + 2 * width) + 64 * line)
        while marked:
            at = u64(first + lowest_bit(marked))
            marked &= marked - u64(1)
            if classes[at]:
                table = u64(min(classes[at], len(tinted)) - 1)
                for colour in range(3):
                    byte = u64(3) * at + u64(colour)
                    pixels[byte] = tinted[table, colour, pixels[byte]]


@lru_cache(maxsize=8)
def _legend(text_px: int) -> NDArray[np.uint8]:
    """Each class's name on its colour, one above another so that they fit the picture's corner."""
    labels = [
        _label(name, text_px, (255, 255, 255) if colour == VEIN_COLOUR else (0, 0, 0), colour)
        for name, colour in _LEGEND.items()
    ]
    width = max(label.shape[1] for label in labels)
    return np.vstack([np.pad(x, ((0, 0), (0, width - x.shape[1]), (0, 0)), "edge") for x in labels])


@lru_cache(maxsize=32)
def _label(
    text: str, text_px: int, ink: tuple[int, int, int], paper: tuple[int, int, int]
) -> NDArray[np.uint8]:
    font = ImageFont.load_default(text_px)
    image = Image.new("RGB", (round(font.getlength(text)) + text_px, text_px * 3 // 2), paper)
    ImageDraw.Draw(image).text((text_px // 2, image.height // 2), text, ink, font, anchor="lm")
    return np.asarray(image)


def _paste(canvas: NDArray[np.uint8], label: NDArray[np.uint8], top: int) -> None:
    place = canvas[top : top + label.shape[0], : label.shape[1]]
    place[:] = label[: place.shape[0], : place.shape[1]]
