"""How fast the service drains a folder, and how soon a capture is done. Part of `product`."""

import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.bench_site import (
    capture_seconds,
    count,
    cpu_seconds,
    family,
    make_batch,
    say,
    scratch_site,
    spread,
    wait_for,
)
from tests.support.shares import Share


def yardstick_rate(paths: list[Path]) -> float:
    """Images a second of two processes at once, by their own CPU time, which favours them."""
    command = [sys.executable, "-m", "benchmarks.yardstick", "1024", *paths]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    return sum(1 / float(process.communicate()[0]) for process in both)


def drain_rate(photographs: list[bytes], total: int, **settings) -> float:
    """From the folder's arrival to the last result, so settling and copying are included."""
    with scratch_site(**settings) as site, site.serving():
        batch = make_batch(site, photographs, total)
        supervisor, *workers = family(site)
        before = cpu_seconds([supervisor]), cpu_seconds(workers)
        start = time.time()
        batch.rename(site.incoming / "batch")
        wait_for(site, "done", total)
        last = site.query("SELECT max(at) AS at FROM history WHERE kind = 'done'")[0]["at"]
        rate = total / (datetime.fromisoformat(last).timestamp() - start)
        own_ms = 1000 * (cpu_seconds([supervisor]) - before[0]) / total
        worker_ms = 1000 * (cpu_seconds(workers) - before[1]) / total
        say(
            f"Draining {total} HRF JPEGs, {len(workers)} worker(s)",
            f"{rate:.2f} a second; CPU each: worker {worker_ms:.0f} ms, supervisor {own_ms:.0f} ms",
        )
        peak_mib = max(map(_peak_mib, workers))
        sizes_mb = [_size_mb(path.parent) for path in site.outbox.rglob("result.json")]
        say("  A worker's peak memory (target 400 MiB)", f"{peak_mib:.0f} MiB")
        say(
            "  A result's folder (target 3.6 MB)",
            f"mean {sum(sizes_mb) / len(sizes_mb):.2f} MB, largest {max(sizes_mb):.2f} MB",
        )
        return rate


def _peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def measure_draining(paths: list[Path], total: int) -> None:
    photographs = [path.read_bytes() for path in paths]
    peer = yardstick_rate(paths[:: max(1, len(paths) // min(total, 15))])
    say("Two yardstick processes at 1024", f"{peer:.2f} a second")
    two = drain_rate(photographs, total, workers=2)
    say("  Against the yardstick (target 2.5x)", f"{two / peer:.2f}x")
    one = drain_rate(photographs, total, workers=1)
    say("  Two workers against one (target 1.7x)", f"{two / one:.2f}x")


def measure_latency(photographs: list[bytes], captures: int) -> None:
    names = [f"camera/{number}.jpg" for number in range(captures)]
    with scratch_site() as site, site.serving():
        seconds = capture_seconds(site, site.incoming, names, photographs)
        say("Capture to result, idle (target p95 2 s)", spread(seconds))
    with (
        scratch_site() as site,
        Share(site.root / "server", site.incoming) as share,
        site.serving(),
    ):
        seconds = capture_seconds(site, share.server, names, photographs)
        say("  On a mount without events (target 10 s)", spread(seconds))


def measure_backlog(photographs: list[bytes], backlog: int, captures: int) -> None:
    """The captures land in the backlog's own folder, from the moment that it arrives."""
    with scratch_site() as site, site.serving():
        batch = make_batch(site, photographs, backlog)
        batch.rename(site.incoming / "batch")
        names = [f"batch/capture {number}.jpg" for number in range(captures)]
        seconds = capture_seconds(site, site.incoming, names, photographs)
        say(f"Capture to result behind {backlog:,} (target 5 s)", spread(seconds))
        say("  Of the backlog, done meanwhile", f"{count(site, 'done') - captures}")
