"""Starts the service's parts, runs its loop, and stops it cleanly.

The loop touches only the local database, so it keeps answering systemd while a share hangs.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress

from funduswatch.analysis.naming import PathRules
from funduswatch.daemon.checks import check_folders, staff_group_id
from funduswatch.daemon.context import Context
from funduswatch.daemon.dispatcher import Dispatcher
from funduswatch.daemon.intakes import Intakes
from funduswatch.daemon.jobs import JobRunner
from funduswatch.daemon.mover import Mover
from funduswatch.daemon.notify import Notifier
from funduswatch.daemon.publisher import Publisher
from funduswatch.daemon.reporter import Reporter
from funduswatch.daemon.site_models import SiteModels
from funduswatch.daemon.troubles import Troubles
from funduswatch.errors import PassingError
from funduswatch.logs import get_logger
from funduswatch.operations.settings_history import record_changes
from funduswatch.outbox.destination import Destination
from funduswatch.settings import Settings
from funduswatch.store import originals, queue, unread_headers
from funduswatch.store.arrivals import Sightings
from funduswatch.store.database import Database, StoreUnavailableError
from funduswatch.store.history import SERVICE
from funduswatch.store.instance import sole_instance
from funduswatch.store.layout import Layout
from funduswatch.store.schema import Priority
from funduswatch.workers.seam import Workers, WorkersUnavailableError
from funduswatch.workers.start import start_workers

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
    with (
        _stop_signals() as signals,
        sole_instance(Layout(settings.state)),
        Database(settings.state, "create") as database,
        closing(start_workers(settings)) as workers,
    ):
        troubles = Troubles(settings.stall_seconds, time.monotonic)
        rules = PathRules.from_settings(settings)
        context = Context(settings, database, troubles, rules, time.monotonic, once)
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


class Supervisor:
    def __init__(
        self,
        context: Context,
        workers: Workers,
        notifier: Notifier,
        group_id: int | None,
        on_tick: Callable[[], object] | None,
    ) -> None:
        settings, database = context.settings, context.database
        self._context = context
        self._workers = workers
        self._notifier = notifier
        self._on_tick = on_tick
        self._priorities = [Priority.REPROCESS] if on_tick else list(Priority)
        self._models = SiteModels(database)
        with database.read() as connection:
            sightings = Sightings(connection)
        tag = sightings.site_tag
        self._publisher = Publisher(
            context,
            Destination(settings.outbox, tag, group_id),
            Destination(database.layout.results, tag, private=True),
        )
        runner = JobRunner(context, workers, self._models, self._publisher)
        self._dispatcher = Dispatcher(context, workers, runner, self._publisher, self._priorities)
        processed = settings.processed
        mover = Mover(context, Destination(processed, tag, group_id)) if processed else None
        self._intakes = Intakes(context, sightings, mover)
        self._reporter = Reporter(context, notifier, lambda: self._intakes.last_scan_at)
        self._drained_at: float | None = None
        self._troubled_at: float | None = None

    def run(self, signals: list[int]) -> None:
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
        model = self._models.open(self._models.active_id())
        context.repeat("publishing", self._publisher.tend)
        # In a thread, so that a signal need not wait for the kernels to compile.
        pool = ThreadPoolExecutor(1)
        warming = pool.submit(self._workers.warm, model)
        pool.shutdown(wait=False)
        while not wait([warming], 0.1).done:
            if signals:
                return
        try:
            warming.result()
        except WorkersUnavailableError as error:
            # Files are still taken in, and each job tries the workers again.
            context.troubles.report("workers", error)
        self._reporter.ready(model.label)
        # Only now, so that the size of the share has no bearing on the time to start.
        if not self._on_tick:
            context.repeat("mounts", self._intakes.survey)

    def _tick(self) -> None:
        context = self._context
        context.wake.clear()
        try:
            self._dispatcher.dispatch()
        except StoreUnavailableError as error:
            context.troubles.report("database", error)
        with suppress(StoreUnavailableError):
            self._reporter.tick(self._dispatcher.active_count)
        if self._on_tick:
            self._on_tick()
        period = min(self._notifier.watchdog_period_seconds or _TICK_SECONDS, _TICK_SECONDS)
        context.wake.wait(0.05 if context.once else period)

    def _is_finished(self) -> bool:
        """Whether a single pass is over. Raises if a problem keeps it from ever being so."""
        context, now = self._context, self._context.clock()
        is_drained = not self._dispatcher.active_count
        if is_drained:
            with context.database.read() as connection:
                is_drained = not queue.count_queued(connection, self._priorities, 1)
        problems = context.troubles.current()
        self._drained_at = (self._drained_at or now) if is_drained else None
        self._troubled_at = (self._troubled_at or now) if problems else None
        # Intake must have found nothing to do since the queue ran empty.
        idle_at = now if self._on_tick else self._intakes.idle_at
        is_over = bool(self._drained_at and idle_at and idle_at >= self._drained_at)
        is_blocked = self._troubled_at and now - self._troubled_at > _ONCE_PATIENCE_SECONDS
        is_hopeless = any(not part.startswith(("subfolders", "processed")) for part in problems)
        if problems and (is_over or (is_blocked and is_hopeless and self._is_stuck(is_drained))):
            raise PassingError(" ".join(problems.values()))
        return is_over and self._publisher.is_open

    def _is_stuck(self, is_drained: bool) -> bool:
        """A queue can still drain while intake is in trouble."""
        return is_drained or self._context.troubles.has(
            "outbox", "publishing", "workers", "database"
        )

    def _stop(self) -> None:
        self._reporter.stopping()
        self._context.stopping.set()
        self._intakes.wake()
        self._wait_while(lambda: self._dispatcher.active_count > 0, _GRACE_SECONDS)
        self._workers.close()
        threads = self._context.threads
        self._wait_while(
            lambda: self._dispatcher.active_count > 0 or any(t.is_alive() for t in threads), 2
        )
        self._reporter.stopped()

    def _wait_while(self, is_busy: Callable[[], bool], seconds: float) -> None:
        until = self._context.clock() + seconds
        while is_busy() and self._context.clock() < until:
            time.sleep(0.02)
