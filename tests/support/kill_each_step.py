"""Kills the service at each of its durable steps in turn: `python -m ... ROOT`.

For step N, ROOT/start is copied to ROOT/N. A service is run there until SIGKILL ends it just
before its Nth sync, rename, deletion or commit, and then another is run to the end. Each is a
fork of this process and computes in a thread, because hundreds of cold starts would take minutes.
"""

import itertools
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import Engine, event

from funduswatch.core.logs import configure_logging
from funduswatch.core.settings import load_settings
from funduswatch.daemon import supervisor
from tests.support.rigged import process_image


class ThreadWorkers(ThreadPoolExecutor):
    capacity = 1

    def warm(self, models):
        pass

    def submit(self, *job):
        return super().submit(process_image, *job)

    def close(self):
        pass


def die_at(step):
    counter = itertools.count(1)

    def count(*_arguments):
        if next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        return lambda *arguments, **options: count() or function(*arguments, **options)

    for name in ("fsync", "rename", "replace", "unlink"):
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
    supervisor.start_workers = lambda _settings: ThreadWorkers()
    for step in itertools.count(1):
        site = shutil.copytree(root / "start", root / str(step))
        code = live(site, step)
        assert code in (0, -signal.SIGKILL), (step, code)
        assert live(site) == 0, step
        if code == 0:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
