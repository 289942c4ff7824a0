"""Check that a quality flag means that the segmentation suffers, or derive the flags' limits.

python -m benchmarks.quality DATA_FOLDER               the flags on the test rows
python -m benchmarks.quality DATA_FOLDER --calibrate   limits from the training rows
python -m benchmarks.quality DATA_FOLDER --rates       how many of each set are flagged as they are
"""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import funduswatch
from benchmarks.degrade import degradations
from funduswatch.measures.flags import Flag
from funduswatch.measures.quality import LIMITS, Limit, flags_for
from funduswatch.retina.field import find_field
from funduswatch.training.examples import Example, Split, read_manifest
from funduswatch.training.labelled import load

DATASETS = ("drive", "chase", "hrf")
HARM = 0.15
NO_HARM = 0.05
# A limit keeps this far from the worst clean training image, for cameras that differ from ours.
MARGIN = 0.15
# A harmed picture that passes in silence is worse than a needless second look.
MISS_COST = 2
_MAX_WIDTH_PX = 1800
# The other limits are a matter of geometry, or were set on real faults.
SIMULATED = {"brightness_level", "shadow_fraction", "clipped_fraction", "contrast_ratio"}
SIMULATED |= {"sharpness_ratio", "contrast_to_noise_ratio", "even_fraction"}
SIMULATED |= {"centre_line_length_field_diameters"}


@dataclass(frozen=True)
class Trial:
    fault: Flag | None
    name: str
    dice_lost: float
    scores: dict[str, float] | None
    """None if the picture was refused."""

    def is_flagged(self, limits) -> bool:
        return bool(flags_for(self.scores, limits))


def run_trials(manifest: Path, split: Split, model: str | None) -> list[Trial]:
    """Every image clean, and every second one spoilt in every way."""
    return [
        trial
        for number, example in enumerate(read_manifest(manifest, split, DATASETS))
        for trial in islice(trials(example, model), 1 if number % 2 else None)
    ]


def trials(example: Example, model: str | None) -> Iterator[Trial]:
    labelled = load(example)
    rgb, truth = labelled.rgb, labelled.vessels
    yield Trial(None, "clean", 0, funduswatch.analyse(rgb, model).quality.scores)
    if rgb.shape[1] > _MAX_WIDTH_PX:
        # Only to save time: every score is taken at a lower resolution still.
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        truth = truth[::2, ::2]

    def dice(mask):
        return 2 * np.count_nonzero(mask & truth) / (np.count_nonzero(mask) + truth.sum())

    before = dice(funduswatch.segment(rgb, model).mask)
    for fault, name, spoilt in degradations(rgb, find_field(rgb)):
        try:
            found = funduswatch.analyse(spoilt, model)
        except funduswatch.ImageRefusedError:
            yield Trial(fault, name, before, None)
        else:
            yield Trial(fault, name, before - dice(found.mask), found.quality.scores)


def calibrate(limit: Limit, results: list[Trial]) -> Limit:
    """The value that best parts the pictures harmed by this flag's fault from the unharmed ones."""
    if limit.score not in SIMULATED:
        return limit
    sign = -1 if limit.is_floor else 1
    results = [trial for trial in results if trial.scores]
    badness = np.array([sign * trial.scores[limit.score] for trial in results])
    lost = np.array([trial.dice_lost for trial in results])
    is_own = np.array([limit.flag in (trial.fault, Flag.FEW_VESSELS) for trial in results])
    worst_clean = badness[[trial.fault is None for trial in results]].max()
    margin = MARGIN * (1 if limit.score.endswith("fraction") else abs(worst_clean))
    candidates = np.unique(badness[badness >= worst_clean + margin])
    harmed, unharmed = badness[is_own & (lost > HARM)], badness[lost < NO_HARM]
    gains = [
        MISS_COST * np.mean(harmed > value) - np.mean(unharmed > value) for value in candidates
    ]
    best = int(np.argmax(gains))
    value = np.mean(candidates[best : best + 2])
    return replace(limit, value=float(f"{sign * value:.2g}"))


def report(results: list[Trial], limits) -> bool:
    groups = defaultdict(list)
    for trial in results:
        groups[trial.name].append(trial)
    print(f"{'':36} Dice lost  flagged  refused  commonest flag")
    for name, group in groups.items():
        given = [trial for trial in group if trial.scores]
        flags = Counter(flag for t in given for flag in flags_for(t.scores, limits))
        print(
            f"{name:36} {np.mean([trial.dice_lost for trial in group]):9.3f}",
            f"{sum(trial.is_flagged(limits) for trial in given):8} {len(group) - len(given):8} ",
            max(flags, key=flags.get, default=""),
        )
    spoilt = [trial for trial in results if trial.fault and trial.scores]
    shares = []
    for title, group in (
        ("Clean", groups["clean"]),
        (f"Dice fell by over {HARM}", [trial for trial in spoilt if trial.dice_lost > HARM]),
        (f"Dice fell by under {NO_HARM}", [trial for trial in spoilt if trial.dice_lost < NO_HARM]),
    ):
        flagged = sum(trial.is_flagged(limits) for trial in group)
        shares.append(flagged / len(group))
        print(f"{title}: {flagged} of {len(group)} flagged ({shares[-1]:.1%})")
    print(f"Refused as no fundus: {sum(not trial.scores for trial in results)} of {len(results)}")
    return shares[0] < 0.05 and shares[1] >= 0.9


def report_rates(data: Path, model: str | None) -> None:
    """Every photograph of every set, whatever its split."""
    for folder in sorted(path for path in data.iterdir() if path.is_dir()):
        if folder.name == "formats":
            continue
        paths = sorted((folder / "images" if (folder / "images").is_dir() else folder).iterdir())
        flags, flagged, unmeasured = Counter(), 0, 0
        for path in paths:
            found = funduswatch.analyse(path, model)
            flags.update(map(str, found.quality.flags))
            flagged += bool(found.quality.flags)
            unmeasured += found.measurements.vessel_density_fraction is None
        print(f"{folder.name}: {flagged} of {len(paths)} flagged, {unmeasured} not measured")
        print("   ", dict(flags.most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--calibrate", action="store_true")
    parser.add_argument("--rates", action="store_true")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.rates:
        return report_rates(arguments.data, arguments.model)
    split = "train" if arguments.calibrate else "test"
    results = run_trials(arguments.data / "manifest.csv", split, arguments.model)
    limits = LIMITS
    if arguments.calibrate:
        limits = [calibrate(limit, results) for limit in LIMITS]
        for now, derived in zip(LIMITS, limits, strict=True):
            print(f"{now.score:36} in use {now.value:<8} derived {derived.value}")
    sys.exit(not report(results, limits))


if __name__ == "__main__":
    main()
