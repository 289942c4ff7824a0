"""One service for each state folder. The kernel drops the lock when its holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from funduswatch.durable import opened
from funduswatch.errors import RefusedError
from funduswatch.store.layout import Layout


class AlreadyServingError(RefusedError):
    """Another process is working through this state folder's queue."""


@contextmanager
def sole_instance(layout: Layout) -> Iterator[None]:
    layout.state.mkdir(0o700, parents=True, exist_ok=True)
    with opened(layout.lock, os.O_RDWR | os.O_CREAT) as descriptor:
        layout.hand_over(layout.lock)
        # `is_serving` holds the lock for an instant, which must not look like a second service.
        for _ in range(10):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            raise AlreadyServingError(
                f"Another funduswatch is already running on {layout.state}. Stop it first, "
                "or give this one a state folder of its own."
            )
        yield


def is_serving(layout: Layout) -> bool:
    """Raises PermissionError for somebody who may read only the database."""
    try:
        with opened(layout.lock, os.O_RDONLY) as descriptor:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
