"""Tells systemd, the log and `funduswatch status` how the service is."""

import os
from collections.abc import Callable
from dataclasses import replace

from funduswatch import __version__
from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.daemon.notify import Notifier
from funduswatch.logs import get_logger
from funduswatch.store import queue
from funduswatch.store.database import StoreUnavailableError
from funduswatch.store.health import HEARTBEAT_SECONDS, Health, read_health, write_health
from funduswatch.store.history import record_event
from funduswatch.store.schema import Priority
from funduswatch.workers.local import count_cores

log = get_logger()

_COUNT_LIMIT = 10_000
_STATUS_SECONDS = 2.0


class Reporter:
    def __init__(
        self, context: Context, notifier: Notifier, last_scan_at: Callable[[], str | None]
    ) -> None:
        self._context = context
        self._notifier = notifier
        self._last_scan_at = last_scan_at
        workers = context.settings.workers or count_cores()
        self._health = Health(os.getpid(), __version__, workers, utc_now(), utc_now())
        with context.database.read() as connection:
            earlier = read_health(connection)
        self._earlier_scan_at = earlier.last_scan_at if earlier else None
        self._status = ""
        self._next_heartbeat = self._next_status = self._next_watchdog = 0.0

    def ready(self, model_label: str) -> None:
        self._write("service_started")
        self._notifier.send(ready=1, status="Started")
        log.info("ready", version=__version__, model=model_label, workers=self._health.workers)

    def tick(self, active_count: int) -> None:
        """Call it from the supervising loop only: the watchdog vouches for that loop."""
        now, problems = self._context.clock(), self._context.troubles.current()
        if (period := self._notifier.watchdog_period_seconds) and now >= self._next_watchdog:
            self._notifier.send(watchdog=1)
            self._next_watchdog = now + period
        has_changed = problems != self._health.problems
        if has_changed:
            self._log_changes(problems)
            self._health = replace(self._health, problems=problems)
        is_first_scan = self._health.last_scan_at is None and self._last_scan_at() is not None
        if has_changed or is_first_scan or now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._write()
        if has_changed or now >= self._next_status:
            self._next_status = now + _STATUS_SECONDS
            status = " ".join(dict.fromkeys(problems.values())) or self._describe_work(active_count)
            if status != self._status:
                self._notifier.send(status=status)
                self._status = status

    def stopping(self) -> None:
        self._notifier.send(stopping=1, status="Stopping")

    def stopped(self) -> None:
        self._health = replace(self._health, stopped_at=utc_now(), problems={})
        self._write("service_stopped", self._earlier_scan_at)
        log.info("stopped")

    def _describe_work(self, active_count: int) -> str:
        with self._context.database.read() as connection:
            queued = queue.count_queued(connection, list(Priority), _COUNT_LIMIT)
        if not queued and not active_count:
            return "Idle"
        return f"{active_count} running, {queued}{'+' * (queued == _COUNT_LIMIT)} queued"

    def _log_changes(self, problems: dict[str, str]) -> None:
        for part, problem in problems.items() - self._health.problems.items():
            log.warning("problem", part=part, problem=problem)
        for part in self._health.problems.keys() - problems.keys():
            log.info("problem over", part=part)

    def _write(self, event: str | None = None, if_unscanned: str | None = None) -> None:
        self._health = replace(
            self._health, heartbeat_at=utc_now(), last_scan_at=self._last_scan_at() or if_unscanned
        )
        try:
            with self._context.database.write() as connection:
                write_health(connection, self._health)
                if event:
                    record_event(connection, event, detail=__version__)
        except StoreUnavailableError as error:
            self._context.troubles.report("database", error)
        else:
            self._context.troubles.clear("database")
