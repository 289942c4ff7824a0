"""The released program itself, taken from the project's history, to make what users have stored."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.service import CHECKOUT

RELEASED_COMMIT = "71b10eb"


def released_source(folder):
    """Unpack it into `folder`, which keeps its compiled kernels from one test run to the next."""
    if not (folder / "service").exists():
        parts = ["config", "migrations", "systemd", "service"]
        command = ["git", "-C", CHECKOUT, "archive", RELEASED_COMMIT, *parts]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            why = f"needs commit {RELEASED_COMMIT} of the project's history"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
    return folder / "service"
