"""A share that holds years of handled files, and a burst of new ones. Part of `product`.

python -m benchmarks.large_share [--folders N]

By itself it times only returning patients on a mount without events, which needs root and bindfs.
"""

import argparse
import os
import sys
import time
from contextlib import contextmanager, nullcontext

from benchmarks.bench_site import (
    capture_seconds,
    count,
    cpu_seconds,
    distinct,
    family,
    say,
    scratch_site,
    spread,
    wait_for,
)
from funduswatch.core.clock import utc_now
from funduswatch.ingest.share import stamp_of
from funduswatch.pipeline.identity import Identity
from funduswatch.store.database import Database
from funduswatch.store.schema import Priority, Status
from funduswatch.store.seen_files import SeenFiles
from funduswatch.store.transitions import NewArrival, arrive
from tests.support.service import Site, jpeg, sha256
from tests.support.shares import Share

# Each gives the path of the Nth file. New captures carry on from the last.
LAYOUTS = {
    "one folder": lambda number: f"camera/{number}.jpg",
    "a folder for each 4": lambda number: f"patients/{number // 4}/{number}.jpg",
}
RETURNING = 10
LIMIT_SECONDS = 30
LIMIT_IDLE = 0.05


def _record_as_handled(site: Site, paths: list[str]) -> None:
    """Written straight to the database. A handled file is never opened, so all can share a run."""
    with Database(site.state, "create") as database, database.write() as connection:
        about = (paths[0], Identity(), None, 0, sha256(b""), False, utc_now())
        run_id = arrive(connection, NewArrival(*about, Priority.BULK, Status.SKIPPED))
        seen_files = SeenFiles(connection)
        for path in paths:
            site.drop(path, b"")
            seen_files.note(connection, path, stamp_of(site.incoming, path).signature, run_id)
    os.sync()


def measure_handled(
    photographs: list[bytes], total: int, captures: int, idle_seconds: float
) -> None:
    for layout, path_of in LAYOUTS.items():
        with scratch_site() as site:
            _record_as_handled(site, [path_of(number) for number in range(total)])
            site.serve_once()  # A site's first start also checks its models.
            for index, kind in enumerate(["local", "no events"]):
                server = site.incoming.rename(site.root / "server") if index else site.incoming
                first = total + 4 * captures * index
                names = [path_of(first + 4 * number) for number in range(captures)]
                quiet = [path_of(total * n // RETURNING) + f" {kind}.jpg" for n in range(RETURNING)]
                with Share(server, site.incoming) if index else nullcontext():
                    say(f"{total:,} handled files, {layout}, {kind}", "")
                    with _restarted(site):
                        _measure_returning(site, server, quiet)
                        _measure_idle(site, idle_seconds)
                        seconds = capture_seconds(site, server, names, photographs)
                        say("  Capture to result, beside the newest files", spread(seconds))


@contextmanager
def _restarted(site: Site):
    start = time.monotonic()
    with site.serving():
        ready = time.monotonic() - start
        query = "SELECT 1 FROM site WHERE key = 'health' AND value ->> 'last_scan_at' IS NOT NULL"
        site.until(lambda: site.query(query), 600)
        say(
            "  Restart (target 10 s)",
            f"ready {ready:.1f} s, all scanned {time.monotonic() - start:.1f} s",
        )
        yield


def _measure_idle(site: Site, seconds: float) -> float:
    processes = family(site)
    before = cpu_seconds(processes)
    time.sleep(seconds)
    share = (cpu_seconds(processes) - before) / seconds
    megabytes = processes[0].memory_info().rss >> 20
    say("  Idle, of a core (target 2%, or 5% without events)", f"{share:.1%}, {megabytes} MiB")
    return share


def _measure_returning(site: Site, server, paths: list[str]) -> float:
    """Small photographs into quiet folders all over the share, so that one waits a whole round."""
    total, start = count(site, "done") + len(paths), time.monotonic()
    for path in paths:
        site.drop(path, distinct(jpeg()), server)
    wait_for(site, "done", total)
    seconds = time.monotonic() - start
    say(f"  Into {len(paths)} quiet folders at once, the last result", f"{seconds:.1f} s")
    return seconds


def measure_burst(total: int) -> None:
    """Each picture comes under four names, so that twins race with each other too."""
    with scratch_site() as site, site.serving():
        files = {f"{number % 50}/{number}.jpg": jpeg(number // 4) for number in range(total)}
        samples = []

        def sample(done: int) -> None:
            supervisor, *workers = family(site)
            memory = [process.memory_info().rss >> 20 for process in (supervisor, *workers)]
            samples.append((4 * done // total, memory[0], max(memory[1:]), supervisor.num_fds()))

        start = time.monotonic()
        for path, data in files.items():
            site.drop(path, data)
        wait_for(site, "done", total, sample)
        seconds = time.monotonic() - start
        site.stop()
        found = sorted((row["source_path"], row["source_sha256"]) for row in site.rows())
        assert found == sorted((path, sha256(data)) for path, data in files.items())
        site.assert_sound()
        say(
            f"A burst of {total:,} small JPEGs",
            f"none lost or doubled, {total / seconds:.1f} a second",
        )
        for column, name in enumerate(["Supervisor MiB", "Worker MiB", "Open files"], 1):
            peaks = (
                max((s[column] for s in samples if s[0] == part), default="-") for part in range(4)
            )
            say(f"  {name}, peak in each quarter", " ".join(map(str, peaks)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", type=int, default=25_000)
    folders = parser.parse_args().folders
    path_of = LAYOUTS["a folder for each 4"]
    with scratch_site() as site:
        _record_as_handled(site, [path_of(number) for number in range(4 * folders)])
        site.serve_once()
        server = site.incoming.rename(site.root / "server")
        with Share(server, site.incoming), _restarted(site):
            # The first time is straight after the start, when no folder has been confirmed yet.
            seconds = []
            for turn in range(2):
                numbers = [4 * (folders * n // RETURNING + turn) for n in range(RETURNING)]
                paths = [f"{path_of(number)} again.jpg" for number in numbers]
                seconds.append(_measure_returning(site, server, paths))
            idle = _measure_idle(site, 20)
    return int(max(seconds) > LIMIT_SECONDS or idle > LIMIT_IDLE)


if __name__ == "__main__":
    sys.exit(main())
