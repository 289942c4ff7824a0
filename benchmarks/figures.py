"""Draw the README's overlay and the model card's failures.

python -m benchmarks.figures DATA_FOLDER docs/images
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import skimage.data

import funduswatch
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_models
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load
from funduswatch.training.pictures import draw_errors

# An image of a data set that may be published, and the middle and side of a square in it.
FAILURES = (
    ("06_dr", (0.47, 0.74), 0.28),
    ("06_dr", (0.2, 0.52), 0.28),
    ("09_dr", (0.42, 0.7), 0.28),
)


def square(picture: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.resize(picture, (side_px, side_px), interpolation=cv2.INTER_AREA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()

    retina = skimage.data.retina()
    result = process_image(encode_jpeg(retina, 98), load_models(), Options())
    overlay = decode_image(result.files["overlay.jpg"]).rgb
    pair = np.hstack([square(retina, 600), square(overlay, 600)])
    (arguments.out / "overlay.jpg").write_bytes(encode_jpeg(pair))

    manifest = arguments.data / "manifest.csv"
    examples = {row.image.stem: row for row in read_manifest(manifest, "test", ["hrf"])}
    columns = []
    for stem, (x, y), share in FAILURES:
        labelled = load(examples[stem])
        height, width = labelled.vessels.shape
        side = round(share * width)
        top, left = round(y * height - side / 2), round(x * width - side / 2)
        part = np.s_[top : top + side, left : left + side]
        mask = funduswatch.segment(labelled.rgb).mask
        errors = draw_errors(labelled.rgb[part], mask[part], labelled.vessels[part])
        columns.append(np.vstack([square(labelled.rgb[part], 420), square(errors, 420)]))
    (arguments.out / "failures.jpg").write_bytes(encode_jpeg(np.hstack(columns)))


if __name__ == "__main__":
    main()
