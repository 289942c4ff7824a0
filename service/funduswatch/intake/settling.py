"""Holds each file until it has been still for a while, then lines it up to be read."""

import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from funduswatch.clock import utc_now
from funduswatch.intake.litter import is_temporary
from funduswatch.intake.share import Stamp

# More files than this from one source within the window are bulk work, not captures.
_CROWD = 12
_CROWD_SECONDS = 10.0
_JUST_WRITTEN_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Found:
    path: str
    stamp: Stamp
    seen_at: str
    is_bulk: bool


class Crowds:
    """Tells a capture from bulk work by the company that it arrives in."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._batches: deque[tuple[float, Counter[str | None]]] = deque()
        self._counts: Counter[str | None] = Counter()

    def judge(self, files: Sequence[tuple[str, Stamp]]) -> list[Found]:
        while self._batches and self._batches[0][0] < self._clock() - _CROWD_SECONDS:
            self._counts -= self._batches.popleft()[1]
        sources = [_source(path, stamp) for path, stamp in files]
        self._batches.append((self._clock(), Counter(sources)))
        self._counts.update(sources)
        seen_at = utc_now()
        return [
            Found(path, stamp, seen_at, self._counts[source] > _CROWD)
            for (path, stamp), source in zip(files, sources, strict=True)
        ]


def _source(path: str, stamp: Stamp) -> str | None:
    """The top folder, which is usually one camera's. Old files count as one source together."""
    if time.time() - stamp.mtime_ns / 1e9 > _JUST_WRITTEN_SECONDS:
        return None
    return path.partition("/")[0] if "/" in path else ""


class Settling:
    """Whoever reads a settled file must check its stamp once more."""

    def __init__(self, seconds: float, temporary_seconds: float, clock: Callable[[], float]):
        self._clock = clock
        self._seconds = (seconds, temporary_seconds)
        # Everything in one of these waits equally long, so each is in the order of its deadlines.
        self._held: tuple[OrderedDict[str, tuple[float, Found]], ...] = (
            OrderedDict(),
            OrderedDict(),
        )

    @property
    def is_empty(self) -> bool:
        return not any(self._held)

    def hold(self, found: Found, may_be_temporary: bool = True) -> None:
        """Start, or start again, the wait of one file."""
        self.drop(found.path)
        kind = may_be_temporary and is_temporary(found.path.rpartition("/")[2])
        self._held[kind][found.path] = (self._clock() + self._seconds[kind], found)

    def drop(self, path: str) -> None:
        for held in self._held:
            held.pop(path, None)

    def next_deadline(self) -> float:
        firsts = (next(iter(held.values()))[0] for held in self._held if held)
        return min(firsts, default=float("inf"))

    def take_settled(self) -> list[Found]:
        now, settled = self._clock(), []
        for held in self._held:
            while held and next(iter(held.values()))[0] <= now:
                settled.append(held.popitem(last=False)[1][1])
        return settled


class Line:
    """Settled files. Turns alternate between the newest capture and the oldest file of all."""

    def __init__(self) -> None:
        self._filled = threading.Condition()
        self._fresh: deque[Found] = deque()
        self._bulk: deque[Found] = deque()
        self._newest_next = False

    def __len__(self) -> int:
        return len(self._fresh) + len(self._bulk)

    def add(self, settled: Iterable[Found]) -> None:
        with self._filled:
            for found in settled:
                (self._bulk if found.is_bulk else self._fresh).append(found)
                self._filled.notify()

    def wait(self, seconds: float) -> None:
        with self._filled:
            self._filled.wait_for(self.__len__, seconds)

    def take(self) -> Found | None:
        with self._filled:
            lines = [line for line in (self._fresh, self._bulk) if line]
            if not lines:
                return None
            self._newest_next = not self._newest_next
            if self._newest_next:
                return lines[0].pop()
            return min(lines, key=lambda line: line[0].seen_at).popleft()
