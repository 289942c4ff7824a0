"""Runs the real service in a scratch root and feeds it a photograph, as a camera would."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from funduswatch.core.errors import FunduswatchError, RefusedError, TransientError
from funduswatch.core.settings import PREFIX
from funduswatch.imaging.sample import sample_files
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter
from funduswatch.store.records import ViewRow, find_runs
from funduswatch.store.schema import UNFINISHED

_DEADLINE_SECONDS = 600


def run_demo(root: Path, tell: Callable[[str], None]) -> list[ViewRow]:
    """The audit rows, once every file has ended and the service has stopped."""
    if root.exists() and any(root.iterdir()):
        raise RefusedError(f"{root} is not empty. The demo needs a folder of its own.")
    incoming = root / "incoming"
    incoming.mkdir(parents=True)
    # A site's own variables must not point the demo at the site's folders or cluster.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
    environment[f"{PREFIX}WORKERS"] = "1"
    tell(f"Starting the service in {root}. The very first start compiles its kernels.")
    command = [sys.executable, "-m", "funduswatch", "serve", "--root", str(root)]
    with subprocess.Popen(command, env=environment) as service:
        try:
            files = sample_files()
            for name, data in files.items():
                (incoming / name).write_bytes(data)
            tell(f"Copied {', '.join(files)} into {incoming}")
            return _await_runs(root / "state", len(files), service)
        finally:
            service.terminate()


def _await_runs(state: Path, count: int, service: "subprocess.Popen[bytes]") -> list[ViewRow]:
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while service.poll() is None and time.monotonic() < deadline:
        # Until the service has made its database, there is none to read.
        with suppress(FunduswatchError), Database(state, "read") as database:
            with database.read() as connection:
                runs = list(find_runs(connection, RunFilter()))
            if len(runs) >= count and not any(run["status"] in UNFINISHED for run in runs):
                return runs
        time.sleep(0.2)
    raise TransientError("The service did not finish the demo's files. Its log is above.")
