"""The pictures that an evaluation draws on request."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

# Okabe and Ito's colours, which colour-blind readers tell apart.
_FOUND, _MISSED, _FALSE = (255, 255, 255), (86, 180, 233), (230, 159, 0)


def draw_errors(
    rgb: NDArray[np.uint8], mask: NDArray[np.bool_], truth: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Return an (H, W, 3) photograph, dimmed, with the errors of an (H, W) mask and a key."""
    picture = np.repeat(rgb[..., 1:2] // 2, 3, axis=2)
    kinds = {
        "found": (mask & truth, _FOUND),
        "missed": (truth & ~mask, _MISSED),
        "false": (mask & ~truth, _FALSE),
    }
    scale = picture.shape[1] / 700
    for line, (word, (pixels, colour)) in enumerate(kinds.items(), start=1):
        picture[pixels] = colour
        corner = round(8 * scale), round(26 * scale * line)
        weight = max(1, round(1.5 * scale))
        cv2.putText(picture, word, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.7 * scale, colour, weight)
    return picture


def write_roc(
    path: Path, title: str, rates: NDArray[np.float64], curves: Mapping[str, NDArray[np.float64]]
) -> None:
    """Plot named ROC curves. The file's extension picks the format."""
    from matplotlib.figure import Figure  # Slow to import, and rarely wanted.

    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(rates, sensitivities)[0] for sensitivities in curves.values()]
    axes.set(xlim=(0, 0.3), ylim=(0, 1), xlabel="1 - specificity", ylabel="Sensitivity")
    axes.set_title(title)
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(curves), loc="lower right").get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=150)
