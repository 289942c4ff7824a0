"""Tells systemd, the log and `funduswatch status` how the service is."""

import os
import socket
from collections.abc import Callable
from dataclasses import replace

from funduswatch import __version__
from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.errors import StoreUnavailableError
from funduswatch.core.logs import get_logger
from funduswatch.store import queue
from funduswatch.store.history import record_event
from funduswatch.store.schema import Priority
from funduswatch.store.site import (
    HEARTBEAT_SECONDS,
    Heartbeat,
    read_heartbeat,
    write_heartbeat,
)
from funduswatch.workers.local import count_cores

log = get_logger()
log = get_logger()

_COUNT_LIMIT = 10_000
_STATUS_SECONDS = 2.0


class Notifier:
    """Sends sd_notify datagrams to the socket that systemd names. Without one, it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no worker can speak for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog_seconds = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
        self.watchdog_period_seconds = watchdog_seconds / 3 or None

    def send(self, **fields: str | int) -> None:
        """Send each argument as a line KEY=value."""
        if not self._address:
            return
        lines = (f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.sendto("\n".join(lines).encode(errors="replace"), self._address)
        except OSError as error:
            log.warning("cannot notify systemd", error=error)


class Reporter:
    """Writes the heartbeat, logs problems as they come and go, and keeps systemd informed."""

    def __init__(
        self, context: Context, notifier: Notifier, last_scan_at: Callable[[], str | None]
    ) -> None:
        self._context = context
        self._notifier = notifier
        self._last_scan_at = last_scan_at
        workers = context.settings.workers or count_cores()
        self._heartbeat = Heartbeat(os.getpid(), __version__, workers, utc_now(), utc_now())
        with context.database.read() as connection:
            earlier = read_heartbeat(connection)
        self._earlier_scan_at = earlier.last_scan_at if earlier else None
        self._status = ""
        self._next_heartbeat = self._next_status = self._next_watchdog = 0.0

    def ready(self, model_label: str) -> None:
        """Announce that the service has started with these models."""
        self._write("service_started")
        self._notifier.send(ready=1, status="Started")
        log.info("ready", version=__version__, model=model_label, workers=self._heartbeat.workers)

    def tick(self, active_count: int) -> None:
        """Report whatever is due. Only the supervising loop calls it, as it feeds the watchdog."""
        now, problems = self._context.clock(), self._context.health.current()
        if (period := self._notifier.watchdog_period_seconds) and now >= self._next_watchdog:
            self._notifier.send(watchdog=1)
            self._next_watchdog = now + period
        has_changed = problems != self._heartbeat.problems
        if has_changed:
            self._log_changes(problems)
            self._heartbeat = replace(self._heartbeat, problems=problems)
        is_first_scan = self._heartbeat.last_scan_at is None and self._last_scan_at() is not None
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
        """Announce that the service has begun to stop."""
        self._notifier.send(stopping=1, status="Stopping")

    def stopped(self) -> None:
        """Record a clean stop."""
        self._heartbeat = replace(self._heartbeat, stopped_at=utc_now(), problems={})
        self._write("service_stopped", self._earlier_scan_at)
        log.info("stopped")

    def _describe_work(self, active_count: int) -> str:
        with self._context.database.read() as connection:
            queued = queue.count_queued(connection, list(Priority), _COUNT_LIMIT)
        if not queued and not active_count:
            return "Idle"
        return f"{active_count} running, {queued}{'+' * (queued == _COUNT_LIMIT)} queued"

    def _log_changes(self, problems: dict[str, str]) -> None:
        for part, problem in problems.items() - self._heartbeat.problems.items():
            log.warning("problem", part=part, problem=problem)
        for part in self._heartbeat.problems.keys() - problems.keys():
            log.info("problem over", part=part)

    def _write(self, event: str | None = None, if_unscanned: str | None = None) -> None:
        self._heartbeat = replace(
            self._heartbeat,
            heartbeat_at=utc_now(),
            last_scan_at=self._last_scan_at() or if_unscanned,
        )
        try:
            with self._context.database.write() as connection:
                write_heartbeat(connection, self._heartbeat)
                if event:
                    record_event(connection, event, detail=__version__)
        except StoreUnavailableError as error:
            self._context.health.report("database", error)
        else:
            self._context.health.clear("database")
