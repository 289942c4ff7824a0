"""Draw a model's vessels on every photograph in a folder, as one sheet to look over.

python -m benchmarks.gallery FOLDER SHEET.jpg [--model M]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import funduswatch
from funduswatch.imaging.decode import decode_image

SIDE_PX, COLUMNS = 620, 3


def tile(path: Path, model: str | None) -> np.ndarray:
    rgb = decode_image(path.read_bytes()).rgb
    result = funduswatch.segment(rgb, model)
    drawn = np.where(result.mask[..., None], np.uint8([0, 255, 255]), rgb)[result.field.box]
    scale = SIDE_PX / max(drawn.shape)
    drawn = cv2.resize(drawn, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return np.pad(drawn, [(0, SIDE_PX - side) for side in drawn.shape[:2]] + [(0, 0)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    tiles = [tile(path, arguments.model) for path in sorted(arguments.folder.iterdir())]
    tiles += [tiles[0] * 0] * (-len(tiles) % COLUMNS)
    rows = [np.hstack(tiles[first : first + COLUMNS]) for first in range(0, len(tiles), COLUMNS)]
    cv2.imwrite(arguments.sheet, np.vstack(rows)[..., ::-1])


if __name__ == "__main__":
    main()
