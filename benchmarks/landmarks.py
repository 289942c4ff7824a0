"""The landmarks' figures that `funduswatch evaluate` does not give: side, absence and time.

python -m benchmarks.landmarks DATA_FOLDER [--split train] [--model M]
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

from funduswatch.core.errors import ImageRefusedError
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.decode import decode_image, picture_from_array
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.tasks import ARTERY_VEIN, load_model, load_models, task_of
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load_photograph
from funduswatch.training.landmarks.evaluation import compare
from funduswatch.training.landmarks.examples import load_landmarks, read_landmarks

OTHER = {"L": "R", "R": "L"}


def landmarks(rgb, models):
    return Pipeline(picture_from_array(np.ascontiguousarray(rgb)), models, Options()).landmarks


def sides(rgb, eye, models):
    """The outcome for the photograph as it is, mirrored and upside down."""
    views = {"upright": rgb, "mirrored": rgb[:, ::-1], "upside down": rgb[::-1, ::-1]}
    for view, pixels in views.items():
        seen, true = landmarks(pixels, models).eye, OTHER[eye] if view == "mirrored" else eye
        yield view, "none" if seen is None else "right" if seen == true else "wrong"


def without_disc(labelled):
    """The photograph cut a quarter of a disc clear of it: straight, and to a round field."""
    rgb, disc, field = labelled.rgb, labelled.disc, labelled.field
    (x, y), away = field.centre_px, 1 if field.centre_px[0] > disc.x_px else -1
    edge = disc.x_px + away * 0.75 * disc.diameter_px
    yield "straight", rgb[:, int(edge) :] if away > 0 else rgb[:, : int(edge)]
    radius = min(abs(x + away * field.diameter_px / 2 - edge), len(rgb)) / 2
    stop = np.zeros(rgb.shape[:2], np.uint8)
    cv2.circle(stop, (int(edge + away * radius), int(y)), int(radius), 1, cv2.FILLED)
    yield "round", rgb * stop[..., None]


def added_ms(paths, models):
    """The median CPU time that predicting, judging and drawing the landmarks adds to a result."""
    differences = []
    with_them = ModelSet(tuple(model for model in models if task_of(model).name != ARTERY_VEIN))
    sides = ModelSet((load_model(),)), with_them
    for path in paths:
        data, best = path.read_bytes(), [np.inf, np.inf]
        for turn in range(6):
            picture, start = decode_image(data), time.process_time()
            Pipeline(picture, sides[turn % 2], Options()).render()
            best[turn % 2] = min(best[turn % 2], time.process_time() - start)
        differences.append(best[1] - best[0])
    return 1000 * np.median(differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=("train", "test"), default="test")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    models, counts, grey = load_models(arguments.model), defaultdict(Counter), defaultdict(list)
    examples = read_landmarks(arguments.data / "anatomy.csv", arguments.split)
    for example in examples:
        labelled = load_landmarks(example)
        if example.fovea_px:
            eye = "L" if example.fovea_px[0] > labelled.disc.x_px else "R"
            for view, outcome in sides(labelled.rgb, eye, models):
                counts[f"Side, {example.dataset}, {view}"][outcome] += 1
        if example.disc:
            red_free = landmarks(labelled.rgb[..., 1], models)
            grey[example.dataset].append(compare(red_free, labelled)["disc_dice"])
        for shape, pixels in without_disc(labelled):
            try:
                outcome = "found" if landmarks(pixels, models).disc else "null"
            except ImageRefusedError:
                outcome = "refused"
            counts[f"Disc cut away, {shape}"][outcome] += 1
    # No CHASE image is fitted on, so both of its splits count.
    for split in sorted({"train", arguments.split}):
        for example in read_manifest(arguments.data / "manifest.csv", split, ["chase"]):
            rgb, _ = load_photograph(example.image)
            for view, outcome in sides(rgb, example.image.stem[-1], models):
                counts[f"Side, chase, {view}"][outcome] += 1
    for title, outcomes in sorted(counts.items()):
        print(f"{title}: {dict(outcomes.most_common())}")
    for dataset, dice in grey.items():
        print(f"Disc Dice on green alone, {dataset}: {np.mean(dice):.3f}")
    hrf = [example.image for example in examples if example.dataset == "hrf"]
    print(f"Added CPU time on HRF: {added_ms(hrf[:8], models):.1f} ms")


if __name__ == "__main__":
    main()
