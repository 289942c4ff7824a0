"""Where things lie in the state folder, and its locks, which end with their holder's life."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from funduswatch.core.durable import opened, sync_folder
from funduswatch.core.errors import RefusedError


@dataclass(frozen=True)
class Layout:
    state: Path

    @property
    def database(self) -> Path:
        return self.state / "funduswatch.db"

    @property
    def has_database(self) -> bool:
        return self.database.exists() and self.database.stat().st_size > 0

    @property
    def has_been_used(self) -> bool:
        """Whether files are here that only a site with a database stores."""
        return (self.state / "models").exists() or (self.state / "originals").exists()

    @property
    def lock(self) -> Path:
        return self.state / "serve.lock"

    @property
    def backups(self) -> Path:
        """Copies of the database, each taken before a migration."""
        return self.state / "backups"

    @property
    def scratch(self) -> Path:
        """Originals on their way in or out. The service empties it when it starts."""
        return self.state / "scratch"

    @property
    def captures(self) -> Path:
        """Copies of files that have just been written, until the database has them."""
        return self.state / "captures"

    @property
    def results(self) -> Path:
        """Results of `reprocess` that were not published."""
        return self.state / "results"

    def original(self, sha256: str) -> Path:
        """The path of the stored original with this hash."""
        return self.state / "originals" / sha256[:2] / sha256

    def model(self, sha256: str) -> Path:
        """The path of the site's copy of the model with this hash."""
        return self.state / "models" / f"{sha256}.fwm"

    def unpublished_result(self, run_id: int) -> Path:
        """The folder of a run's result that was not published."""
        return self.results / unpublished_path(run_id)

    def make_folder(self, folder: Path) -> None:
        """Create a private folder inside the state folder, with its parents."""
        if not folder.is_dir():
            if folder.parent != self.state:
                self.make_folder(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            self.hand_over(folder)
            sync_folder(folder.parent)

    @property
    def other_owner_id(self) -> int | None:
        """The service's user, if this process is root and the state folder is not root's."""
        return (self.state.stat().st_uid or None) if os.geteuid() == 0 else None

    def hand_over(self, path: Path) -> None:
        """Give the service what a command run as root has made, or it could not read it."""
        if user_id := self.other_owner_id:
            os.chown(path, user_id, self.state.stat().st_gid, follow_symlinks=False)


class AlreadyServingError(RefusedError):
    """Another process is working through this state folder's queue."""


def unpublished_path(run_id: int) -> str:
    """Where a result that was not published lies, relative to `Layout.results`."""
    return f"{run_id // 1000:04d}/{run_id}"


@contextmanager
def sole_instance(layout: Layout) -> Iterator[None]:
    """Hold the lock that only one service on a state folder can have."""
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


@contextmanager
def maintenance(layout: Layout) -> Iterator[None]:
    """Makes `backup`, `republish` and `forget` take turns, so that none revives what is erased."""
    with opened(layout.state, os.O_RDONLY | os.O_DIRECTORY) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def is_serving(layout: Layout) -> bool:
    """Whether a service is running. An auditor, who cannot tell, gets a PermissionError."""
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
