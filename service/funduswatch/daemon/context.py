"""What the service's threads share."""

import os
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from funduswatch.analysis.naming import PathRules
from funduswatch.daemon.troubles import Troubles
from funduswatch.logs import get_logger, name_exception
from funduswatch.mounts import FolderAwayError, Place, locate
from funduswatch.settings import Settings
from funduswatch.store.database import Database, StoreUnavailableError
from funduswatch.store.site import read_value, write_value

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


class KnownFolder:
    """A folder from the settings, and the memory of where it was last seen."""

    def __init__(self, database: Database, path: Path) -> None:
        self.path = path
        self._database = database
        self._key = f"place of {os.fsencode(path).decode(errors='backslashreplace')}"
        with database.read() as connection:
            value = read_value(connection, self._key)
        self._place = Place(**value) if value else None

    def find(self) -> Place:
        """Raises FolderAwayError. Only a folder that has never been seen is created."""
        if self._place is None:
            try:
                self.path.mkdir(0o750, exist_ok=True)
            except OSError as error:
                raise FolderAwayError(f"{self.path} cannot be made: {error.strerror}.") from error
        place = locate(self.path, self._place)
        if place != self._place:
            with self._database.write() as connection:
                write_value(connection, self._key, asdict(place))
            self._place = place
        return place
