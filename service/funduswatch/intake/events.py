"""File system events. They find a file sooner than the scan, which finds it in any case."""

import os
from collections.abc import Callable

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from funduswatch.intake.area import Area

# Not modifications, which come with every write, nor our own reads.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class Events(events.FileSystemEventHandler):
    """Calls `notice` from another thread, with paths relative to the root.

    Its arguments are the path, whether a file was written or put there, and any former path.
    """

    def __init__(self, area: Area, notice: Callable[[str, bool, str | None], None]) -> None:
        self._area = area
        self._prefix = ""
        self._notice = notice
        self._observer: BaseObserver | None = None

    @property
    def is_running(self) -> bool:
        return self._observer is not None

    def restart(self) -> None:
        """Watch the folder that is there now. Raises OSError past the kernel's limits."""
        self.stop()
        self._prefix = f"{self._area.root.resolve()}/"
        self._observer = Observer()
        folder = self._area.folder.resolve()
        self._observer.schedule(self, str(folder), recursive=True, event_filter=_WANTED)
        self._observer.start()

    def stop(self) -> None:
        observer, self._observer = self._observer, None
        if observer is not None:
            observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        *former, path = (os.fsdecode(each) for each in (event.src_path, event.dest_path) if each)
        if path.startswith(self._prefix):
            old_path = former[0].removeprefix(self._prefix) if former else None
            self._notice(path.removeprefix(self._prefix), not event.is_directory, old_path)
