"""Files between being seen and being read: they settle, wait their turn, or are lost."""

import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from funduswatch.core.clock import utc_now
from funduswatch.ingest.litter import is_temporary
from funduswatch.ingest.share import Stamp
from funduswatch.ingest.versions import Sample

# More files than this from one source within the window are bulk work, not captures.
_BURST_FILES = 12
_BURST_SECONDS = 10.0
_JUST_WRITTEN_SECONDS = 300
_RENAME_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Found:
    """A file as it was seen. `is_bulk` marks part of an import, which new photographs overtake."""

    path: str
    stamp: Stamp
    seen_at: str
    is_bulk: bool


class BurstDetector:
    """Marks files as bulk work when many arrive from one source in a short time."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._batches: deque[tuple[float, Counter[str | None]]] = deque()
        self._counts: Counter[str | None] = Counter()

    def judge(self, files: Sequence[tuple[str, Stamp]]) -> list[Found]:
        """Turn paths and stamps that were just seen into `Found` files."""
        while self._batches and self._batches[0][0] < self._clock() - _BURST_SECONDS:
            self._counts -= self._batches.popleft()[1]
        sources = [_source(path, stamp) for path, stamp in files]
        self._batches.append((self._clock(), Counter(sources)))
        self._counts.update(sources)
        seen_at = utc_now()
        return [
            Found(path, stamp, seen_at, self._counts[source] > _BURST_FILES)
            for (path, stamp), source in zip(files, sources, strict=True)
        ]


def _source(path: str, stamp: Stamp) -> str | None:
    """The top folder, which is usually one camera's. Old files count as one source together."""
    if time.time() - stamp.mtime_ns / 1e9 > _JUST_WRITTEN_SECONDS:
        return None
    return path.partition("/")[0] if "/" in path else ""


class Settling:
    """Holds each file until it has been still. Its reader must check its stamp once more."""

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
        """Stop holding the file at a path."""
        for held in self._held:
            held.pop(path, None)

    def next_deadline(self) -> float:
        """The clock's time at which the next file settles, or infinity."""
        firsts = (next(iter(held.values()))[0] for held in self._held if held)
        return min(firsts, default=float("inf"))

    def take_settled(self) -> list[Found]:
        """Remove and return the files that have been still for long enough."""
        now, settled = self._clock(), []
        for held in self._held:
            while held and next(iter(held.values()))[0] <= now:
                settled.append(held.popitem(last=False)[1][1])
        return settled


class ReadyQueue:
    """Settled files. Turns alternate between the newest capture and the oldest file of all."""

    def __init__(self) -> None:
        self._filled = threading.Condition()
        self._fresh: deque[Found] = deque()
        self._bulk: deque[Found] = deque()
        self._newest_next = False

    def __len__(self) -> int:
        return len(self._fresh) + len(self._bulk)

    def add(self, settled: Iterable[Found]) -> None:
        """Queue settled files."""
        with self._filled:
            for found in settled:
                (self._bulk if found.is_bulk else self._fresh).append(found)
                self._filled.notify()

    def wait(self, seconds: float) -> None:
        """Return once a file is queued, or after `seconds`."""
        with self._filled:
            self._filled.wait_for(self.__len__, seconds)

    def take(self) -> Found | None:
        """Remove and return the file whose turn it is, or None."""
        with self._filled:
            lines = [line for line in (self._fresh, self._bulk) if line]
            if not lines:
                return None
            self._newest_next = not self._newest_next
            if self._newest_next:
                return lines[0].pop()
            return min(lines, key=lambda line: line[0].seen_at).popleft()


class Losses:
    """The watcher says what it sees, and the admitter what it records. Threads may share it."""

    def __init__(self, grace_seconds: float, clock: Callable[[], float]) -> None:
        """A file that went is given `grace_seconds` to turn up under another name."""
        self._grace_seconds, self._clock = grace_seconds, clock
        self._lock = threading.Lock()
        self._unrecorded: dict[str, tuple[Found, Sample | None]] = {}
        self._gone: list[tuple[float, Found]] = []
        # The latest path with each size and modification time, which a rename keeps.
        self._appeared: OrderedDict[tuple[int, int], tuple[float, str]] = OrderedDict()

    @property
    def is_empty(self) -> bool:
        return not self._gone

    def sample_of(self, path: str) -> Sample | None:
        """The sample that was taken when an unrecorded file was last seen."""
        return self._unrecorded.get(path, (None, None))[1]

    def saw(self, found: Found, sample: Sample | None = None) -> None:
        """Note a file that the records do not have yet."""
        now, key = self._clock(), found.stamp[:2]
        with self._lock:
            self._unrecorded[found.path] = found, sample
            self._appeared.pop(key, None)
            self._appeared[key] = now, found.path

    def went(self, path: str) -> None:
        """The file that was last seen at the path has been deleted, renamed or overwritten."""
        with self._lock:
            if seen := self._unrecorded.pop(path, None):
                self._gone.append((self._clock() + self._grace_seconds, seen[0]))

    def recorded(self, found: Found) -> None:
        """Note that this version of a file is now in the records."""
        with self._lock:
            if (seen := self._unrecorded.get(found.path)) and seen[0].stamp == found.stamp:
                del self._unrecorded[found.path]

    def accounted_for(self, path: str) -> None:
        """Whatever was at the path has been renamed, or recorded from a capture."""
        with self._lock:
            self._unrecorded.pop(path, None)
            self._gone = [each for each in self._gone if each[1].path != path]

    def next_lost(self) -> Found | None:
        """The oldest loss. It stays the oldest until it is given to `settle`."""
        now = self._clock()
        with self._lock:
            while self._gone and self._gone[0][0] <= now:
                found = self._gone[0][1]
                _, last_path = self._appeared.get(found.stamp[:2], (0, found.path))
                if last_path == found.path or not found.stamp.size_bytes:
                    return found
                del self._gone[0]
            oldest = now - _RENAME_SECONDS - self._grace_seconds
            while self._appeared and next(iter(self._appeared.values()))[0] < oldest:
                self._appeared.popitem(last=False)
        return None

    def settle(self, lost: Found) -> None:
        """Drop a loss that has been recorded."""
        with self._lock:
            self._gone = [each for each in self._gone if each[1] is not lost]
