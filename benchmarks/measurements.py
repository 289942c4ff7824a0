"""How steady the vessel measurements are, how they agree with human labels, and what they cost.

python -m benchmarks.measurements DATA_FOLDER
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import cv2
import numpy as np

import funduswatch
from benchmarks.accuracy import turned
from funduswatch.admin.comparison import MEASURES
from funduswatch.measures.catalogue import Measurements
from funduswatch.measures.graph import trace_graph
from funduswatch.measures.vessels import measure_vessels
from funduswatch.training.examples import read_manifest
from funduswatch.training.labelled import load


def values(measurements: Measurements) -> np.ndarray:
    return np.array([getattr(measurements, name) for name in MEASURES], float)


def print_table(title: str, columns: dict[str, list[str]]) -> None:
    print(f"\n{title}\n\n| Measure | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, *cells in zip(MEASURES, *columns.values(), strict=True):
        print(f"| `{name}` | {' | '.join(cells)} |")


def steadiness(manifest: Path) -> None:
    changes = {
        "HRF turned 90°": ("hrf", np.rot90),
        "HRF turned 30°": ("hrf", turned),
        "HRF halved": ("hrf", lambda rgb: cv2.resize(rgb, None, fx=0.5, fy=0.5)),
        "DRIVE turned 90°": ("drive", np.rot90),
        "DRIVE turned 30°": ("drive", turned),
    }
    columns = {}
    for title, (dataset, change) in changes.items():
        shifts = []
        for example in read_manifest(manifest, "test", [dataset]):
            rgb = load(example).rgb
            before, after = (
                values(funduswatch.analyse(x).measurements) for x in (rgb, change(rgb))
            )
            shifts.append(100 * np.abs(after / before - 1))
        columns[title] = [
            f"{np.mean(shift):.1f} ({max(shift):.1f})" for shift in np.transpose(shifts)
        ]
    print_table("Change in percent: mean (worst image)", columns)


def agreement(manifest: Path) -> None:
    columns = {}
    for dataset in ("drive", "stare", "chase", "hrf"):
        truths, raters = [], {dataset.upper(): [], "second observer": []}
        for example in read_manifest(manifest, "test", [dataset]):
            labelled = load(example)
            fov, diameter_px = labelled.field.mask, labelled.field.diameter_px
            truths.append(
                values(measure_vessels(trace_graph(labelled.vessels & fov, fov, diameter_px)))
            )
            raters[dataset.upper()].append(values(funduswatch.analyse(labelled.rgb).measurements))
            if dataset == "drive":
                second = measure_vessels(
                    trace_graph(labelled.second_observer & fov, fov, diameter_px)
                )
                raters["second observer"].append(values(second))
        for rater, rated in raters.items():
            if rated:
                columns[rater] = [
                    f"{np.corrcoef(ours, truth)[0, 1]:.2f}, {np.mean(ours / truth - 1):+.1%}"
                    for ours, truth in zip(np.transpose(rated), np.transpose(truths), strict=True)
                ]
    print_table("Against the first observer's labels: Pearson's r, and mean bias", columns)


def cost(manifest: Path) -> float:
    def cpu_ms(function, path):
        start = time.process_time()
        assert function(path).mask.any()
        return 1000 * (time.process_time() - start)

    paths = [example.image for example in read_manifest(manifest, "test", ["hrf"])]
    funduswatch.analyse(paths[0])
    pairs = [
        [cpu_ms(f, path) for f in (funduswatch.segment, funduswatch.analyse)] for path in paths * 3
    ]
    segmenting = statistics.median(plain for plain, _ in pairs)
    extra = statistics.median(full - plain for plain, full in pairs)
    print(
        f"\nHRF: segment takes {segmenting:.0f} ms of CPU; quality and measurements add",
        f"{extra:.0f} ms, or {extra / segmenting:.0%}",
    )
    return extra / segmenting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    manifest = parser.parse_args().data / "manifest.csv"
    cv2.setNumThreads(1)
    share = cost(manifest)
    steadiness(manifest)
    agreement(manifest)
    sys.exit(share > 0.5)


if __name__ == "__main__":
    main()
