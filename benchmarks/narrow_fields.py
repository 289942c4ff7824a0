"""Whether a model finds the widest vessels, on each camera and in narrower fields cut from HRF.

python -m benchmarks.narrow_fields DATA_FOLDER [--model M]

"Widest" is the share of the widest tenth of the labelled centre line that lies in the mask.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from skimage.morphology import skeletonize

import funduswatch
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load
from funduswatch.training.metrics import Counts

CUTS = {"2/3": 2 / 3, "1/2": 1 / 2, "1/3": 1 / 3}


def figures(model, rgb, vessels, region) -> tuple[float, float]:
    """Dice, and the share of the widest vessels that is found."""
    mask = funduswatch.segment(rgb, model).mask
    lines = skeletonize(vessels)
    radii = cv2.distanceTransform(vessels.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[lines]
    widest = mask[lines][radii >= np.percentile(radii, 90)]
    return Counts.of(mask.view(np.uint8), vessels, region).dice[0], widest.mean()


def cut(labelled, centre: tuple[int, int], share: float) -> list[np.ndarray]:
    """The photograph, its vessels and its region within a circle, with black around it."""
    (x, y), radius = centre, round(share * labelled.field.diameter_px / 2)
    circle = cv2.circle(np.zeros(labelled.vessels.shape, np.uint8), centre, radius, 1, -1) > 0
    reach = radius + 20
    box = np.s_[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]
    parts = labelled.rgb * circle[..., None], labelled.vessels & circle, labelled.region & circle
    return [np.ascontiguousarray(part[box]) for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    manifest = arguments.data / "manifest.csv"
    with (arguments.data / "anatomy.csv").open() as file:
        anatomy = {arguments.data / row["image"]: row for row in csv.DictReader(file)}
    rows = defaultdict(list)
    # LES-AV has only train rows. No shipped model is fitted on them.
    for example in read_manifest(manifest, "train", ["lesav"]) + read_manifest(manifest, "test"):
        whole = load(example)
        rows[example.dataset].append(
            figures(arguments.model, whole.rgb, whole.vessels, whole.region)
        )
        for name, share in CUTS.items() if example.dataset == "hrf" else ():
            disc = tuple(round(float(anatomy[example.image][f"disc_{axis}"])) for axis in "xy")
            rows[f"hrf, {name}"].append(figures(arguments.model, *cut(whole, disc, share)))
    print("| Set | Images | Dice | Widest | Widest, worst image |\n" + "|---" * 5 + "|")
    for name, table in rows.items():
        dice, widest = np.transpose(table)
        cells = f"{dice.mean():.4f} | {widest.mean():.3f} | {widest.min():.3f}"
        print(f"| {name} | {len(table)} | {cells} |")


if __name__ == "__main__":
    main()
