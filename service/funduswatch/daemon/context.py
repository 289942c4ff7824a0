"""What the service's threads share."""

import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from funduswatch.analysis.naming import PathRules
from funduswatch.daemon.troubles import Troubles
from funduswatch.logs import get_logger, name_exception
from funduswatch.mounts import FolderAwayError
from funduswatch.settings import Settings
from funduswatch.store.database import Database, StoreUnavailableError

log = get_logger()

_PAUSE_AFTER_FAULT_SECONDS = 2.0


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    troubles: Troubles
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
                    self.troubles.clear(name)
                except Exception as error:
                    if not self.troubles.has(name):
                        log.exception("paused by a fault", part=name)
                    self.troubles.report(name, describe_fault(name, error))
                    self.stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)

        # A daemon thread, because it may be stuck in a share that hangs when the service stops.
        self.threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self.threads[-1].start()


def describe_fault(part: str, error: Exception) -> str:
    if isinstance(error, StoreUnavailableError | FolderAwayError):
        return str(error)
    return f"A fault has paused {part} ({name_exception(error)}). It keeps trying; see the log."
