"""Keeps the workers fed from the queue, and decides what each fault costs a run."""

import threading
from collections.abc import Collection

from funduswatch.context import Context, describe_fault
from funduswatch.core.errors import ModelError, StoreUnavailableError
from funduswatch.core.logs import describe_exception, get_logger, name_exception
from funduswatch.core.mounts import FolderAwayError
from funduswatch.core.reasons import Reason
from funduswatch.daemon.jobs import JobRunner
from funduswatch.delivery.destination import PathRefusedError
from funduswatch.delivery.publisher import Publisher
from funduswatch.store import queue, transitions
from funduswatch.store.queue import ClaimedRun
from funduswatch.store.schema import Priority, Step
from funduswatch.workers.protocol import JobFailedError, Workers, WorkersUnavailableError

log = get_logger()

# Results that may be on their way to a slow outbox before the workers have to wait.
_PUBLISHING = 3
# Each job holds its original in memory, so very large ones take turns.
_MAX_HELD_BYTES = 1 << 30
_MAX_PAUSE_SECONDS = 60.0
_MAX_BACK_OFF_SECONDS = 3600.0


class Dispatcher:
    """Starts queued runs. Each gets a thread, because reading, waiting and publishing block."""

    def __init__(
        self,
        context: Context,
        workers: Workers,
        runner: JobRunner,
        publisher: Publisher,
        priorities: Collection[Priority],
    ) -> None:
        self._context = context
        self._workers = workers
        self._runner = runner
        self._publisher = publisher
        self._priorities = priorities
        self._lock = threading.Lock()
        self._active: dict[int, ClaimedRun] = {}
        self._computing: set[int] = set()
        self._newest_next = True
        self._paused_until = 0.0
        self._pause_seconds = 0.0

    @property
    def active_count(self) -> int:
        return len(self._active)

    def dispatch(self) -> None:
        """Start jobs until the workers have enough or the queue has none."""
        database = self._context.database
        while self._has_room():
            with self._lock:
                busy = {job.sha256 for job in self._active.values() if job.sha256}
            with database.read() as connection:
                run_id = queue.choose(connection, self._newest_next, busy, self._priorities)
            # A run is put back an instant before its thread ends.
            if run_id is None or run_id in self._active:
                return
            with database.write() as connection:
                job = queue.claim(connection, run_id)
            if job is None:
                return
            self._newest_next = not self._newest_next
            with self._lock:
                self._active[run_id] = job
                self._computing.add(run_id)
            threading.Thread(target=self._see_through, args=(job,), name="job", daemon=True).start()

    def _has_room(self) -> bool:
        capacity = self._workers.capacity
        with self._lock:
            held_bytes = sum(job.size_bytes for job in self._active.values())
        return (
            len(self._computing) < capacity
            and len(self._active) < capacity + _PUBLISHING
            and held_bytes < _MAX_HELD_BYTES
            and self._publisher.is_open
            and self._context.clock() >= self._paused_until
        )

    def _see_through(self, job: ClaimedRun) -> None:
        try:
            self._runner.run(job, lambda: self._free_worker(job))
            self._pause_seconds = 0
            self._context.health.clear("workers")
        except Exception as error:
            self._free_worker(job)
            self._persist(job, error)
        finally:
            with self._lock:
                del self._active[job.run_id]
            self._free_worker(job)

    def _free_worker(self, job: ClaimedRun) -> None:
        with self._lock:
            self._computing.discard(job.run_id)
        self._context.wake.set()

    def _persist(self, job: ClaimedRun, error: Exception) -> None:
        """A run must not stay `running` just because the disk was full when it failed."""
        while True:
            try:
                return self._handle(job, error)
            except (StoreUnavailableError, OSError) as fault:
                self._pause(describe_fault("the queue", fault))
                if self._context.stopping.wait(1):
                    return None

    def _handle(self, job: ClaimedRun, error: Exception) -> None:
        if isinstance(error, JobFailedError):
            self._count_failure(job, error.reason, error.detail, error.trace)
            return
        if isinstance(error, PathRefusedError):
            self._count_failure(job, Reason.OUTBOX_REFUSED, str(error))
            return
        if isinstance(error, FolderAwayError):
            self._publisher.close(error)
        elif isinstance(error, ModelError) and job.is_reprocess:
            # Pausing for this would hold up the captures, whose own model may be well.
            self._count_failure(job, Reason.INTERNAL_ERROR, str(error))
            return
        elif isinstance(error, WorkersUnavailableError | ModelError):
            self._pause(str(error))
        elif isinstance(error, StoreUnavailableError):
            self._pause(describe_fault("the queue", error))
        else:
            reason = (
                Reason.OUT_OF_MEMORY if isinstance(error, MemoryError) else Reason.INTERNAL_ERROR
            )
            self._count_failure(job, reason, name_exception(error), describe_exception(error))
            return
        with self._context.database.write() as connection:
            transitions.put_back(connection, job.run_id)

    def _pause(self, problem: str) -> None:
        """For faults that are no image's own."""
        now = self._context.clock()
        if self._context.stopping.is_set() or now < self._paused_until:
            return
        self._context.health.report("workers", problem)
        self._pause_seconds = min(2 * self._pause_seconds or 1, _MAX_PAUSE_SECONDS)
        self._paused_until = now + self._pause_seconds

    def _count_failure(self, job: ClaimedRun, reason: Reason, detail: str, trace: str = "") -> None:
        settings = self._context.settings
        log.warning(
            "attempt failed", run_id=job.run_id, reason=reason.value, detail=detail, trace=trace
        )
        self._publisher.abandon(job)
        if job.step is Step.NOTIFY and job.reason:
            # Not even the notice can be written. The reason is on record all the same.
            self._publisher.end_without_notice(job, job.reason)
            return
        is_last = job.failure_count + 1 >= settings.max_attempts
        back_off_seconds = min(settings.retry_seconds * 4**job.failure_count, _MAX_BACK_OFF_SECONDS)
        with self._context.database.write() as connection:
            transitions.fail_attempt(
                connection, job.run_id, reason, detail, None if is_last else back_off_seconds
            )
