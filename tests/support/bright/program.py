"""`funduswatch` with the task registered. BRIGHT_MODEL names the file that ships for it."""

import os
from pathlib import Path

from funduswatch.cli.main import app
from funduswatch.retina import tasks

tasks.TASKS.append(tasks.Task("bright", "tests.support.bright", ("level",)))
shipped = [*tasks.shipped_models(), Path(os.environ["BRIGHT_MODEL"])]
tasks.shipped_models = lambda: shipped
if __name__ == "__main__":
    app()
