"""The real service with its default settings, and what the benchmarks measure of it."""

import itertools
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from tests.support.service import Site, sha256

_SERIAL = itertools.count()


def distinct(jpeg: bytes) -> bytes:
    """The same picture with other bytes after its end, so that it is computed anew."""
    return jpeg + b"#%d" % next(_SERIAL)


@contextmanager
def scratch_site(**settings):
    root = Path(tempfile.mkdtemp(prefix="funduswatch-benchmark-"))
    site = Site(root, {}, **settings)
    try:
        yield site
    finally:
        shutil.rmtree(root)
        os.sync()


def make_batch(site: Site, photographs: list[bytes], total: int) -> Path:
    """A folder of distinct JPEGs beside the incoming folder, ready to be moved in."""
    for number, photograph in zip(range(total), itertools.cycle(photographs)):
        site.drop(f"batch/{number}.jpg", distinct(photograph), site.root)
    os.sync()
    return site.root / "batch"


def count(site: Site, status: str) -> int:
    return site.query("SELECT count(*) AS n FROM runs WHERE status = ?", status)[0]["n"]


def wait_for(site: Site, status: str, total: int, each_poll=lambda _count: None) -> None:
    while (reached := count(site, status)) < total:
        assert site.process.poll() is None, site.log
        each_poll(reached)
        time.sleep(0.5)


def capture_seconds(site: Site, folder: Path, paths: list[str], photographs: list[bytes]):
    """From the last byte written to the result on record, for one capture after another."""
    chance, seconds = np.random.default_rng(0), []
    query = "SELECT 1 FROM runs WHERE source_sha256 = ? AND status || '' = 'done'"
    for path, photograph in zip(paths, itertools.cycle(photographs)):
        data = distinct(photograph)
        digest = sha256(data)
        # Out of step with the scans.
        time.sleep(chance.uniform(0, 0.5))
        site.drop(path, data, folder)
        written = time.monotonic()
        site.until(lambda digest=digest: site.query(query, digest), 1200)
        seconds.append(time.monotonic() - written)
    return seconds


def spread(seconds: list[float]) -> str:
    median, p95 = np.percentile(seconds, [50, 95])
    return f"median {median:.2f} s, p95 {p95:.2f} s, worst {max(seconds):.2f} s of {len(seconds)}"


def family(site: Site) -> list[psutil.Process]:
    """The supervisor, then its workers."""
    return [psutil.Process(pid) for pid in (site.process.pid, *site.worker_pids())]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def say(what: str, figure: str) -> None:
    print(f"{what:<58} {figure}", flush=True)
