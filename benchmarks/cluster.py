"""How many images a second one supervisor can feed to a cluster, and so how many workers.

python -m benchmarks.cluster DATA_FOLDER

The real service drains distinct HRF JPEGs through a real scheduler on loopback. The worker answers
at once with a real result that it computed before, so what is left is the supervisor's own work:
copying, hashing, TLS, the database and the outbox.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import psutil

from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_models
from funduswatch.training.examples import read_manifest
from tests.support.cluster import Cluster

ANSWER_AT_ONCE = """
from funduswatch.pipeline import worker
def answer(data, model, options, real=worker.process_image, known=[]):
    if not known:
        known.append(real(data, model, options))
    return known[0]
worker.process_image = answer
"""


def worker_seconds(photographs: list[bytes]) -> float:
    cv2.setNumThreads(1)
    seconds = []
    for data in photographs:
        start = time.process_time()
        process_image(data, load_models(), Options())
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def count_done(root: Path) -> int:
    try:
        with closing(sqlite3.connect(f"file:{root}/state/funduswatch.db?mode=ro", uri=True)) as db:
            return db.execute("SELECT count(*) FROM audit WHERE status = 'done'").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def drain(root: Path, cluster: Cluster, photographs: list[bytes], count: int) -> np.ndarray:
    """Wall seconds an image, then the supervisor's and the scheduler's CPU seconds an image."""
    scheduler = cluster.start_scheduler()
    for _ in range(2):
        cluster.start_worker(preload=ANSWER_AT_ONCE)
    for folder in ("incoming", "ready"):
        (root / folder).mkdir()
    for number in range(count):
        data = photographs[number % len(photographs)] + str(number).encode()
        (root / f"ready/{number}.jpg").write_bytes(data)
    (root / "incoming/first.jpg").write_bytes(photographs[0])
    config = root / "site.toml"
    config.write_text("".join(f'{key} = "{value}"\n' for key, value in cluster.settings.items()))
    command = [sys.executable, "-m", "funduswatch", "serve", "--root", root, "--config", config]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as service:

        def clocks_at(done: int) -> np.ndarray:
            while count_done(root) < done:
                if service.poll() is not None:
                    sys.exit("The service stopped.")
                time.sleep(0.1)
            cpu = [sum(psutil.Process(p.pid).cpu_times()[:2]) for p in (service, scheduler)]
            return np.array([time.monotonic(), *cpu])

        try:
            start = clocks_at(1)
            (root / "ready").rename(root / "incoming/ready")
            return (clocks_at(1 + count) - start) / count
        finally:
            service.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=600)
    arguments = parser.parse_args()
    examples = read_manifest(arguments.data / "manifest.csv", "test", ["hrf"])
    photographs = [example.image.read_bytes() for example in examples]
    worker = worker_seconds(photographs)
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder, "dask"))) as cluster:
        wall, supervisor, scheduler = drain(Path(folder), cluster, photographs, arguments.images)
    print(f"One worker computes {1 / worker:.1f} images a second.")
    print(f"With all on this machine: {1 / wall:.1f} a second, as {worker / wall:.1f} workers.")
    for name, seconds in (("supervisor", supervisor), ("scheduler", scheduler)):
        print(
            f"The {name} takes {1000 * seconds:.1f} ms of CPU an image: on one core",
            f"{1 / seconds:.0f} a second, as {worker / seconds:.0f} workers.",
        )


if __name__ == "__main__":
    main()
