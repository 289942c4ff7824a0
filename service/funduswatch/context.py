"""What the threads of the service share: the settings, the database, and their health."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from funduswatch.core.errors import StoreUnavailableError
from funduswatch.core.logs import get_logger, name_exception
from funduswatch.core.mounts import FolderAwayError
from funduswatch.core.settings import Settings
from funduswatch.pipeline.naming import PathRules
from funduswatch.store.database import Database
from funduswatch.workers.protocol import WorkersUnavailableError

log = get_logger()

_PAUSE_AFTER_FAULT_SECONDS = 2.0


class Health:
    """The service's present problems, as one sentence for each part. No sentence names a file."""

    def __init__(self, stall_seconds: float, clock: Callable[[], float]) -> None:
        self._stall_seconds = stall_seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._reported: dict[str, str] = {}
        self._busy: dict[object, tuple[str, Path, float]] = {}

    def report(self, part: str, problem: object) -> None:
        """Set a part's problem."""
        with self._lock:
            self._reported[part] = str(problem)

    def clear(self, part: str) -> None:
        """Note that a part has no problem."""
        with self._lock:
            self._reported.pop(part, None)

    @contextmanager
    def touching(self, part: str, folder: Path) -> Iterator[Callable[[], None]]:
        """Surrounds calls that hang when a share does. Call what it yields to show progress."""
        key = object()

        def show_progress() -> None:
            with self._lock:
                self._busy[key] = (part, folder, self._clock())

        show_progress()
        try:
            yield show_progress
        finally:
            with self._lock:
                del self._busy[key]

    def current(self) -> dict[str, str]:
        """Each problem by its part, with any call that has hung for too long."""
        with self._lock:
            return self._reported | {
                part: f"{folder} does not answer. Check its server and the network."
                for part, folder, since in self._busy.values()
                if self._clock() - since > self._stall_seconds
            }

    def has(self, *parts: str) -> bool:
        """Whether any of these parts has a problem."""
        return not self.current().keys().isdisjoint(parts)


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    health: Health
    rules: PathRules
    clock: Callable[[], float]
    # Handle what is there and exit.
    once: bool
    stopping: threading.Event = field(default_factory=threading.Event)
    # Set to make the supervising loop look at the queue at once.
    wake: threading.Event = field(default_factory=threading.Event)
    threads: list[threading.Thread] = field(default_factory=list)

    def has_room(self, size_bytes: int) -> bool:
        """Whether a file fits on the state's disk, leaving enough for the queue to drain."""
        disk = shutil.disk_usage(self.settings.state)
        return disk.free - size_bytes >= min(self.settings.min_free_mb << 20, disk.total // 10)

    def repeat(self, name: str, step: Callable[[], None]) -> None:
        """Call `step` in a thread until the service stops. A fault pauses it and is reported."""

        def loop() -> None:
            while not self.stopping.is_set():
                try:
                    step()
                    self.health.clear(name)
                except Exception as error:
                    if self.stopping.is_set() and isinstance(error, WorkersUnavailableError):
                        return
                    if not self.health.has(name):
                        log.exception("paused by a fault", part=name)
                    self.health.report(name, describe_fault(name, error))
                    self.stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)

        # A daemon thread, because it may be stuck in a share that hangs when the service stops.
        self.threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self.threads[-1].start()


def describe_fault(part: str, error: Exception) -> str:
    """A sentence for `status` about an error, which quotes no file."""
    if isinstance(error, StoreUnavailableError | FolderAwayError | WorkersUnavailableError):
        return str(error)
    return f"A fault has paused {part} ({name_exception(error)}). It keeps trying; see the log."
