"""What is wrong at the moment. Threads report here, and the supervising loop tells the world."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class Troubles:
    """One sentence for each part. A sentence may name a folder from the settings, but no file."""

    def __init__(self, stall_seconds: float, clock: Callable[[], float]) -> None:
        self._stall_seconds = stall_seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._reported: dict[str, str] = {}
        self._busy: dict[object, tuple[str, Path, float]] = {}

    def report(self, part: str, problem: object) -> None:
        with self._lock:
            self._reported[part] = str(problem)

    def clear(self, part: str) -> None:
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
        with self._lock:
            return self._reported | {
                part: f"{folder} does not answer. Check its server and the network."
                for part, folder, since in self._busy.values()
                if self._clock() - since > self._stall_seconds
            }

    def has(self, *parts: str) -> bool:
        return not self.current().keys().isdisjoint(parts)
