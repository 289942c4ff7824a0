"""`segment` and `analyse`, from a file, against a small neural network on ONNX Runtime.

python -m benchmarks.segmentation DATA_FOLDER [--model M]

Times are warm CPU seconds on one thread. The two take turns on each image.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

import funduswatch
from benchmarks import yardstick
from funduswatch.training.examples import read_manifest

YARDSTICK_SIZES = {"drive": 512, "stare": 512, "chase": 512, "hrf": 1024}


def compare(title: str, paths: list[Path], size: int, work: Callable[[Path], object]) -> None:
    network, rows = yardstick.network(), []
    for path in [paths[0], *paths]:
        start = time.process_time()
        work(path)
        rows.append((time.process_time() - start, yardstick.seconds(network, path, size)))
    ours, theirs = map(statistics.median, zip(*rows[1:], strict=True))
    print(f"| {title} | {ours:.3f} | {size} | {theirs:.3f} | {theirs / ours:.2f} |", flush=True)


def command(*arguments: object) -> str:
    """The median CPU time and the peak memory of a whole `funduswatch` process."""
    seconds, peaks = [], []
    for attempt in range(5):
        words = [str(word).format(attempt) for word in arguments]
        child = subprocess.Popen(
            [sys.executable, "-m", "funduswatch", *words], stdout=subprocess.DEVNULL
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            sys.exit(f"funduswatch {words[0]} failed")
        seconds.append(usage.ru_utime + usage.ru_stime)
        peaks.append(usage.ru_maxrss / 1024)
    return f"{statistics.median(seconds):.2f} s, {statistics.median(peaks):.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    images = {
        name: [row.image for row in read_manifest(arguments.data / "manifest.csv", "test", [name])]
        for name in YARDSTICK_SIZES
    }

    def segment(path: Path) -> object:
        return funduswatch.segment(path, arguments.model).mask

    def analyse(path: Path) -> object:
        found = funduswatch.analyse(path, arguments.model)
        return found.measurements, found.artery_vein, found.anatomy.disc_mask

    with tempfile.TemporaryDirectory() as scratch:
        # Commands come first: a child's peak memory counts what this process held at the fork.
        for name in ("drive", "hrf"):
            out = f"{scratch}/{name}{{}}"
            print(
                f"funduswatch segment, {name}:", command("segment", images[name][0], "--out", out)
            )
        cv2.setNumThreads(1)
        threadpool_limits(1)
        print("\n| Input | Ours, s | Network's size | Network, s | Ratio |\n" + "|---" * 5 + "|")
        for name, size in YARDSTICK_SIZES.items():
            compare(f"segment, {name}", images[name], size, segment)
        large = [Path(scratch, path.name) for path in images["hrf"][:5]]
        for source, target in zip(images["hrf"], large, strict=False):
            cv2.imwrite(target, cv2.resize(cv2.imread(source), (6000, 4000)))
        compare("segment, 24-megapixel JPEG", large, 1024, segment)
        compare("analyse, hrf", images["hrf"], 1024, analyse)


if __name__ == "__main__":
    main()
