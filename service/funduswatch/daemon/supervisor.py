"""Starts the service's parts, runs its loop, and stops it cleanly.

The loop touches only the local database, so it keeps answering systemd while a share hangs.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from typing import Protocol

from funduswatch.admin.folders import check_folders, staff_group_id
from funduswatch.admin.site_models import SiteModels
from funduswatch.context import Context, Health
from funduswatch.core.allocator import keep_freed_memory
from funduswatch.core.errors import StoreUnavailableError, TransientError
from funduswatch.core.logs import get_logger
from funduswatch.core.settings import Settings
from funduswatch.daemon.comparer import Comparer
from funduswatch.daemon.dispatcher import Dispatcher
from funduswatch.daemon.jobs import JobRunner
from funduswatch.daemon.reporter import Notifier, Reporter
from funduswatch.daemon.upkeep import Upkeep
from funduswatch.delivery.publisher import Publisher
from funduswatch.ingest.admitter import Intakes
from funduswatch.pipeline.naming import PathRules
from funduswatch.store import originals, queue, unread_headers
from funduswatch.store.database import Database
from funduswatch.store.history import SERVICE, record_changes
from funduswatch.store.layout import Layout, sole_instance
from funduswatch.store.schema import Priority
from funduswatch.workers.local import start_workers
from funduswatch.workers.protocol import Workers, WorkersUnavailableError

log = get_logger()

# Other commands add work through the database, so an idle loop looks at the queue this often.
_TICK_SECONDS = 0.5
# After this, jobs are cut short and queued again at no cost to them.
_GRACE_SECONDS = 10.0
# A single pass gives up on a problem that lasts this long.
_ONCE_PATIENCE_SECONDS = 3.0


def serve(
    settings: Settings, once: bool = False, on_tick: Callable[[], object] | None = None
) -> bool:
    """Run until SIGTERM or SIGINT or, with `once`, until what is there has been handled.

    With `on_tick`, only runs queued by `reprocess` are handled, and it is called as they go.
    Returns False if a signal ended it.
    """
    notifier = Notifier()
    check_folders(settings)
    group_id = staff_group_id(settings)
    # Results are for the staff group, whatever mask the service was started with.
    os.umask(0o027)
    keep_freed_memory()
    with (
        _stop_signals() as signals,
        sole_instance(Layout(settings.state)),
        Database(settings.state, "create") as database,
        closing(start_workers(settings)) as workers,
    ):
        health = Health(settings.stall_seconds, time.monotonic)
        rules = PathRules.from_settings(settings)
        context = Context(settings, database, health, rules, time.monotonic, once)
        Supervisor(context, workers, notifier, group_id, on_tick).run(signals)
    return not signals


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """A handler may interrupt the holder of any lock, so it only adds to a list."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class BackgroundPart(Protocol):
    """Work that follows results, in a thread of its own. A single pass waits for it."""

    name: str
    """Names its thread, and its problem in the service's health."""

    def step(self) -> None:
        """Do some work or, if there is none, wait for well under a second."""

    def is_finished(self) -> bool:
        """Whether the records hold nothing more for it. The supervising loop calls this."""


class Supervisor:
    """Owns the service's parts, from their start to their stop."""

    def __init__(
        self,
        context: Context,
        workers: Workers,
        notifier: Notifier,
        group_id: int | None,
        on_tick: Callable[[], object] | None,
    ) -> None:
        self._context = context
        self._workers = workers
        self._notifier = notifier
        self._on_tick = on_tick
        self._priorities = [Priority.REPROCESS] if on_tick else list(Priority)
        self._models = SiteModels(context.database)
        self._publisher = Publisher(context, group_id)
        runner = JobRunner(context, workers, self._models, self._publisher)
        self._dispatcher = Dispatcher(context, workers, runner, self._publisher, self._priorities)
        self._intakes = Intakes(context, group_id)
        self._reporter = Reporter(context, notifier, lambda: self._intakes.last_scan_at)
        self._comparer = Comparer(context, workers, self._models, self._is_busy)
        # A part may give work to those after it, so they are asked in this order.
        self._parts: list[BackgroundPart] = [
            Upkeep(context, self._publisher, group_id),
            self._comparer,
        ]
        self._drained_at: float | None = None
        self._unhealthy_at: float | None = None

    def run(self, signals: list[int]) -> None:
        """Serve until `signals` is no longer empty or, in a single pass, until the work is done."""
        try:
            self._start(signals)
            while not signals and not (self._context.once and self._is_finished()):
                self._tick()
        finally:
            self._stop()

    def _start(self, signals: list[int]) -> None:
        context = self._context
        self._notifier.send(status="Starting the workers")
        originals.tidy(context.database)
        unread_headers.identify_runs(context.database, context.rules)
        with context.database.write() as connection:
            record_changes(connection, context.settings, SERVICE)
            if interrupted := queue.recover(connection):
                log.warning("recovered after a crash", runs=interrupted)
        models = self._models.choose()
        context.repeat("publishing", self._publisher.tend)
        # In a thread, so that a signal need not wait for the kernels to compile.
        pool = ThreadPoolExecutor(1)
        warming = pool.submit(self._workers.warm, models)
        pool.shutdown(wait=False)
        while not wait([warming], 0.1).done:
            if signals:
                return
        try:
            warming.result()
        except WorkersUnavailableError as error:
            # Files are still taken in, and each job tries the workers again.
            context.health.report("workers", error)
        self._reporter.ready(models.label)
        for part in self._parts:
            context.repeat(part.name, part.step)
        # Only now, so that the size of the share has no bearing on the time to start.
        if not self._on_tick:
            context.repeat("mounts", self._intakes.survey)

    def _tick(self) -> None:
        context = self._context
        context.wake.clear()
        # The end of each job brings a tick, and so does each half second for other commands' work.
        self._comparer.wake()
        try:
            self._dispatcher.dispatch()
        except StoreUnavailableError as error:
            context.health.report("database", error)
        with suppress(StoreUnavailableError):
            self._reporter.tick(self._dispatcher.active_count)
        if self._on_tick:
            self._on_tick()
        period = min(self._notifier.watchdog_period_seconds or _TICK_SECONDS, _TICK_SECONDS)
        context.wake.wait(0.05 if context.once else period)

    def _is_busy(self) -> bool:
        return self._dispatcher.active_count > 0

    def _is_finished(self) -> bool:
        """Whether a single pass is over. Raises if a problem keeps it from ever being so."""
        context, now = self._context, self._context.clock()
        is_drained = not self._is_busy()
        if is_drained:
            with context.database.read() as connection:
                is_drained = not queue.count_queued(connection, self._priorities, 1)
        problems = context.health.current()
        self._drained_at = (self._drained_at or now) if is_drained else None
        self._unhealthy_at = (self._unhealthy_at or now) if problems else None
        # Intake must have found nothing to do since the queue ran empty.
        idle_at = now if self._on_tick else self._intakes.idle_at
        is_over = bool(self._drained_at and idle_at and idle_at >= self._drained_at)
        is_over = is_over and all(part.is_finished() for part in self._parts)
        is_blocked = self._unhealthy_at and now - self._unhealthy_at > _ONCE_PATIENCE_SECONDS
        is_hopeless = any(not part.startswith(("subfolders", "processed")) for part in problems)
        if problems and (is_over or (is_blocked and is_hopeless and self._is_stuck(is_drained))):
            raise TransientError(" ".join(problems.values()))
        return is_over and self._publisher.is_open

    def _is_stuck(self, is_drained: bool) -> bool:
        """A queue can still drain while intake is in trouble."""
        return is_drained or self._context.health.has("outbox", "publishing", "workers", "database")

    def _stop(self) -> None:
        self._reporter.stopping()
        self._context.stopping.set()
        self._intakes.wake()
        self._comparer.close()
        self._wait_while(self._is_busy, _GRACE_SECONDS)
        self._workers.close()
        threads = self._context.threads
        self._wait_while(lambda: self._is_busy() or any(t.is_alive() for t in threads), 2)
        self._reporter.stopped()

    def _wait_while(self, is_busy: Callable[[], bool], seconds: float) -> None:
        until = self._context.clock() + seconds
        while is_busy() and self._context.clock() < until:
            time.sleep(0.02)
