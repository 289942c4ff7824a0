"""Kills the service at each of its durable steps in turn: `python -m ... ROOT [--commits]`.

For step N, ROOT/start is copied to ROOT/N. A service is run there until SIGKILL ends it just
before its Nth sync, rename, deletion or commit, and then another is run to the end. Each is a
fork of this process and computes in a thread, because hundreds of cold starts would take minutes.
With `--commits`, only commits count. ROOT/outcomes may hold pickled outcomes by their file's hash.
"""

import hashlib
import itertools
import os
import pickle
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
from sqlalchemy import Engine, event

from funduswatch.core.logs import configure_logging
from funduswatch.core.settings import load_settings
from funduswatch.daemon import comparer, supervisor
from funduswatch.pipeline.comparison import warm_up
from funduswatch.workers.comparing import compare_encoded
from tests.support.rigged import process_image


class ThreadWorkers(ThreadPoolExecutor):
    capacity = 1

    def __init__(self, function):
        super().__init__()
        self._function = function

    def warm(self, models):
        pass

    def submit(self, *job):
        return super().submit(self._function, *job)

    def close(self):
        pass


class ThreadComparer:
    def __init__(self, _memory_mb):
        pass

    def compare(self, first, second):
        return compare_encoded(first, second)

    def close(self):
        pass


def prepared_outcome(folder, data, *job):
    """The outcome that the folder has for these bytes, or else the rigged one."""
    file = folder / hashlib.sha256(data).hexdigest()
    return pickle.loads(file.read_bytes()) if file.exists() else process_image(data, *job)


def die_at(step):
    counter = itertools.count(1)

    def count(*_arguments):
        if next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        return lambda *arguments, **options: count() or function(*arguments, **options)

    for name in () if "--commits" in sys.argv else ("fsync", "rename", "replace", "unlink"):
        setattr(os, name, counted(getattr(os, name)))
    event.listen(Engine, "commit", lambda connection: _has_written(connection) and count())


def _has_written(connection):
    total = connection.connection.driver_connection.total_changes
    before, connection.info["changes"] = connection.info.get("changes", 0), total
    return total != before


def live(root, step=None):
    """The exit code of one life."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        if step:
            die_at(step)
        processed = root / "processed" if (root / "processed").exists() else None
        supervisor.serve(load_settings(root / "site.toml", processed=processed), once=True)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def main(root):
    configure_logging("warning")
    supervisor.start_workers = lambda _: ThreadWorkers(partial(prepared_outcome, root / "outcomes"))
    comparer.MapComparer = ThreadComparer
    if (root / "outcomes").exists():
        # A fork would wait for ever for the threads of OpenCV that it has not inherited.
        cv2.setNumThreads(1)
        warm_up()
    for step in itertools.count(1):
        site = shutil.copytree(root / "start", root / str(step))
        code = live(site, step)
        assert code in (0, -signal.SIGKILL), (step, code)
        assert live(site) == 0, step
        if code == 0:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
