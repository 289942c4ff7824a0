"""A model's accuracy on the test rows, and how little it depends on the way a picture is stored.

python -m benchmarks.accuracy DATA_FOLDER [--model M | --fit-on-drive]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import funduswatch
from funduswatch.retina.tasks import load_model
from funduswatch.training.cascade.augment import as_jpeg
from funduswatch.training.evaluation import FIELD, evaluate, means
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load
from funduswatch.training.metrics import Counts
from funduswatch.training.trainer import Recipe, train

DATASETS = ("drive", "stare", "chase", "hrf")
ONE_CAMERA = {
    "min_diameter_px": 1080,
    "sharpening": 0.7,
    "taps": 160,
    "projections": 48,
    "trees": 220,
    "lessons": 400,
    "augmented_share": 1,
    "zoomed_share": 0.6,
    "jpeg_share": 1,
    "grey_share": 0,
}
"""Chosen by fitting on half of DRIVE's training images and scoring the other half.

Twenty small images are soon learned by heart, so every lesson is altered. They are also enlarged,
which places the edges of thin vessels more finely.
"""


def same(array: np.ndarray) -> np.ndarray:
    return array


def turned(array: np.ndarray) -> np.ndarray:
    """By 30°, on a canvas that holds all of the field."""
    height, width = array.shape[:2]
    side = max(height, width)
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 30, 1)
    turn[:, 2] += (side - width) / 2, (side - height) / 2
    if array.dtype == bool:
        return cv2.warpAffine(array * np.uint8(255), turn, (side, side)) > 127
    return cv2.warpAffine(array, turn, (side, side), flags=cv2.INTER_CUBIC)


# What is done to the photograph, and what is done to its labels.
CHANGES = {
    "Turned 90°": (np.rot90, np.rot90),
    "Turned 30°": (turned, turned),
    "Mirrored": (np.fliplr, np.fliplr),
    "JPEG quality 85": (lambda rgb: as_jpeg(rgb, 85), same),
    "Half the exposure": (lambda rgb: rgb // 2, same),
    "Green channel alone": (lambda rgb: rgb[..., 1], same),
}


def dice(model, labelled, change_picture=same, change_labels=same) -> float:
    mask = funduswatch.segment(change_picture(labelled.rgb), model).mask
    truth, region = change_labels(labelled.vessels), change_labels(labelled.region)
    return Counts.of(mask.view(np.uint8), truth, region).dice[0]


def print_scores(model, examples) -> None:
    names = ("dice", "sensitivity", "specificity", "auc", "cl_dice", "thin_recall")
    scores = [score for score in evaluate(model, examples) if score.region == FIELD]
    print(f"| Set | Rater | {' | '.join(names)} | worst dice |\n" + "|---" * 9 + "|")
    for mean in means(scores):
        own = [s for s in scores if (s.dataset, s.rater) == (mean.dataset, mean.rater)]
        cells = [f"{mean.figures[name]:.4f}" if name in mean.figures else "" for name in names]
        worst = min(score.figures["dice"] for score in own)
        print(f"| {mean.dataset} | {mean.rater} | {' | '.join(cells)} | {worst:.4f} |", flush=True)


def print_changes(model, examples) -> None:
    shifts = {name: [] for name in DATASETS}
    for example in examples:
        labelled = load(example)
        changed = np.array([dice(model, labelled, *change) for change in CHANGES.values()])
        shifts[example.dataset].append(changed - dice(model, labelled))
    print(f"\n| Change in mean Dice | {' | '.join(DATASETS)} |\n" + "|---" * 5 + "|")
    table = np.transpose([np.mean(rows, axis=0) for rows in shifts.values()])
    for title, row in zip(CHANGES, table, strict=True):
        print(f"| {title} | {' | '.join(f'{shift:+.4f}' for shift in row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--fit-on-drive", action="store_true")
    arguments = parser.parse_args()
    manifest = arguments.data / "manifest.csv"
    if arguments.fit_on_drive:
        recipe = Recipe("cascade", "cascade-drive", parameters=ONE_CAMERA)
        model = train(recipe, read_manifest(manifest, "train", ["drive"]))
        print_scores(model, read_manifest(manifest, "test", ["drive"]))
    else:
        model, examples = load_model(arguments.model), read_manifest(manifest, "test", DATASETS)
        print_scores(model, examples)
        print_changes(model, examples)


if __name__ == "__main__":
    main()
