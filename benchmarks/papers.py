"""Reproduce both papers: fit on DRIVE's training rows, and print our figures beside theirs.

python -m benchmarks.papers DATA_FOLDER
"""

import argparse
import sys
from pathlib import Path

from funduswatch.training.evaluation import FIELD, FRAME, MODEL, Score, evaluate, means
from funduswatch.training.examples import read_manifest
from funduswatch.training.trainer import Recipe, train

# Rows of the icf paper's Table I: (patch, features a node, trees) and its Se, Sp and Acc.
TABLE_I = {
    (8, 96, 20): (0.7191, 0.9849, 0.9614),
    (8, 24, 20): (0.7128, 0.9855, 0.9614),
    (4, 12, 20): (0.7005, 0.9860, 0.9608),
    (16, 48, 20): (0.7085, 0.9858, 0.9613),
    (8, 6, 20): (0.6438, 0.9872, 0.9570),
    (8, 24, 5): (0.7264, 0.9823, 0.9597),
    (8, 24, 40): (0.7080, 0.9862, 0.9616),
}
TABLE_I_SAMPLES = 100_000  # A quarter of the default keeps seven fits to a few minutes.


def mean_score(model, manifest: Path, dataset: str, region: str) -> Score:
    scores = means(evaluate(model, read_manifest(manifest, "test", [dataset])))
    return next(score for score in scores if (score.rater, score.region) == (MODEL, region))


def report(title: str, score: Score, third: str, paper: tuple, floors: tuple | None = None) -> bool:
    """Print one row, and return whether `third` and the matched sensitivity reach `floors`."""
    ours = [score.figures[name] for name in ("sensitivity", "specificity", third)]
    matched = score.sensitivity_at(paper[1])
    reached = floors is None or (ours[2] >= floors[0] and matched >= floors[1])
    print(
        f"{title:<44} Se, Sp, {third}: {ours[0]:.4f} {ours[1]:.4f} {ours[2]:.4f}",
        f"paper: {paper[0]:.4f} {paper[1]:.4f} {paper[2]:.4f}",
        f"our Se at the paper's Sp: {matched:.4f}{'' if reached else '  MISSED'}",
        sep=" | ",
        flush=True,
    )
    return reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["icf", "gabor", "table"])
    arguments = parser.parse_args()
    manifest = arguments.data / "manifest.csv"
    examples = read_manifest(manifest, "train", ["drive"])
    reached = []
    if arguments.only in (None, "icf"):
        icf = train(Recipe("icf", "icf-drive"), examples)
        for dataset, paper, floors in (
            ("drive", (0.7191, 0.9849, 0.9614), (0.960, 0.719)),
            ("stare", (0.6996, 0.9787, 0.9588), (0.957, 0.70)),
        ):
            score = mean_score(icf, manifest, dataset, FRAME)
            reached.append(report(f"icf, {dataset}, whole frame", score, "accuracy", paper, floors))
    if arguments.only in (None, "gabor"):
        score = mean_score(
            train(Recipe("gabor", "gabor-drive"), examples), manifest, "drive", FIELD
        )
        paper = (0.879, 0.916, 0.718)
        reached.append(report("gabor, drive, in the field", score, "dice", paper, (0.718, 0.879)))
    if arguments.only in (None, "table"):
        for row, paper in TABLE_I.items():
            changes = dict(zip(("patch_px", "features_per_node", "trees"), row, strict=True))
            recipe = Recipe("icf", "table", parameters=changes | {"samples": TABLE_I_SAMPLES})
            score = mean_score(train(recipe, examples), manifest, "drive", FRAME)
            title = "icf, patch {}, {} features a node, {} trees".format(*row)
            report(title, score, "accuracy", paper)
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
