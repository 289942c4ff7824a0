"""A watcher and an admitter for each file system in the incoming folder.

Each camera's share can be mounted on a folder of its own there. One that hangs, as it does when
its computer is switched off, then holds up only its own threads.
"""

from funduswatch.daemon.admitter import Admitter
from funduswatch.daemon.context import Context
from funduswatch.daemon.mover import Mover
from funduswatch.daemon.watcher import Watcher
from funduswatch.intake.area import Area, divide
from funduswatch.intake.captures import Captures
from funduswatch.intake.litter import is_litter_folder
from funduswatch.intake.settling import Line
from funduswatch.mounts import mounts_below
from funduswatch.store.arrivals import Sightings


class Intakes:
    def __init__(self, context: Context, sightings: Sightings, mover: Mover | None) -> None:
        self._context = context
        self._sightings = sightings
        self._mover = mover
        layout = context.database.layout
        layout.make_folder(layout.captures)
        root = context.settings.incoming
        self._captures = Captures(root, layout.captures, context.has_room, context.clock)
        # One that is unmounted stays in this set, so that its absence is reported.
        self._mount_points: set[str] = set()
        self._pairs: dict[str, tuple[Watcher, Admitter]] = {}

    @property
    def last_scan_at(self) -> str | None:
        return self._pairs[""][0].last_scan_at if self._pairs else None

    @property
    def idle_at(self) -> float | None:
        """A time at which every area had nothing to take in."""
        times = [admitter.idle_at for _, admitter in self._pairs.values()]
        return None if not times or None in times else min(filter(None, times))

    def survey(self) -> None:
        """Start on whatever has been mounted since the last call."""
        context, root = self._context, self._context.settings.incoming
        with context.troubles.touching("incoming", root):
            points = mounts_below(root)
        self._mount_points |= {p for p in points if not any(map(is_litter_folder, p.split("/")))}
        areas = divide(root, self._mount_points)
        self._pairs = {area.top: self._pairs.get(area.top) or self._start(area) for area in areas}
        for area in areas:
            self._pairs[area.top][0].next_area = area
        context.stopping.wait(context.settings.scan_seconds)

    def wake(self) -> None:
        for watcher, _ in self._pairs.values():
            watcher.hint("")

    def _start(self, area: Area) -> tuple[Watcher, Admitter]:
        line = Line()
        watcher = Watcher(self._context, area, self._sightings, line, self._captures)
        admitter = Admitter(self._context, self._sightings, line, watcher, self._mover)
        self._context.repeat(f"scanning {area.top}".rstrip(), watcher.step)
        self._context.repeat(f"intake {area.top}".rstrip(), admitter.step)
        return watcher, admitter
