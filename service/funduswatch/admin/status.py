"""How the service is doing. Nothing here names a patient or a file, so it may go in a log."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from pathlib import Path

from sqlalchemy import Connection

from funduswatch.core.mounts import answer_within
from funduswatch.core.settings import Settings
from funduswatch.retina.tasks import VESSELS, shipped_models
from funduswatch.store import registry, summaries
from funduswatch.store.database import Database
from funduswatch.store.history import read_head, site_event
from funduswatch.store.layout import is_serving
from funduswatch.store.records import ViewRow
from funduswatch.store.site import HEARTBEAT_SECONDS, Heartbeat, read_heartbeat
from funduswatch.store.summaries import Backlog, Tally

_SILENT_SECONDS = 12 * HEARTBEAT_SECONDS
_FEW_DAYS = 14
_RATE_PERIOD = timedelta(days=14)
_RECORD_BYTES = 4096
_DISK_TIMEOUT_SECONDS = 2
_FAILURES_LISTED = 5
# Each task's events for success and failure, its command, and when its timer has missed a turn.
_CHORES = {
    "backup": ("backup", "backup_failed", "backup", timedelta(days=2)),
    "verification": ("verified", "verify_failed", "verify", timedelta(days=10)),
}


class Level(IntEnum):
    """The exit codes that Nagios and its kin expect."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Problem:
    level: Level
    part: str
    message: str


@dataclass(frozen=True)
class Disk:
    free_bytes: int
    days_left: float | None
    """At the rate of the last two weeks. None if nothing arrived in them."""


@dataclass(frozen=True)
class StatusReport:
    alive: bool
    service: Heartbeat | None
    active_model: str | None
    """The vessel model."""
    active_models: dict[str, str]
    advice: str | None
    """Set if this release ships a model that mends a known fault of the active one."""
    backlog: Backlog
    backlog_age_seconds: float | None
    disks: dict[str, Disk]
    """For `state` and `outbox`, unless it is out of reach."""
    last_24_hours: Tally
    last_arrivals: dict[str, str | None]
    """By camera. None for one in the settings that has sent nothing."""
    recent_failures: list[ViewRow]
    last_good: dict[str, str | None]
    """When `backup` and `verification` last went well."""
    history_head: str | None
    problems: list[Problem]

    @property
    def level(self) -> Level:
        return max((problem.level for problem in self.problems), default=Level.OK)


def read_status(settings: Settings, database: Database, now: datetime) -> StatusReport:
    """Gather the state of the service, its queue and its disks at the time `now`."""
    yesterday = now - timedelta(days=1)
    with database.read() as connection:
        health = read_heartbeat(connection)
        models = {task: each.label for task, each in registry.active_models(connection).items()}
        backlog = summaries.read_backlog(connection)
        arrivals = summaries.last_arrivals(connection)
        lately = summaries.tally_since(connection, yesterday)
        failed = summaries.count_failed(connection, yesterday)
        failures = summaries.latest_gone_wrong(connection, yesterday, _FAILURES_LISTED)
        start = max(summaries.first_arrival(connection) or now, now - _RATE_PERIOD)
        days = max(1.0, (now - start) / timedelta(days=1))
        per_day = summaries.tally_since(connection, start).done / days
        original_bytes, result_bytes = summaries.typical_sizes(connection)
        removed = summaries.count_removed(connection, yesterday)
        chores = {name: _chore(connection, name, now) for name in _CHORES}
        head = read_head(connection)

    alive, problems = service_problems(database, health, now)
    age_seconds = seconds_since(backlog.oldest_queued_at, now)
    if age_seconds and age_seconds > 60 * settings.backlog_warning_minutes:
        message = f"An image has been queued for {age_seconds / 60:.0f} minutes."
        problems.append(Problem(Level.WARNING, "backlog", message))
    if failed:
        message = f"{failed} failed in the last 24 hours. See `funduswatch audit --status failed`."
        problems.append(Problem(Level.WARNING, "failures", message))
    if removed:
        message = (
            f"{removed} went from the incoming folder in the last 24 hours before they could be "
            "copied. See `funduswatch audit --status skipped`, and have the camera keep its files."
        )
        problems.append(Problem(Level.WARNING, "removed", message))
    problems += [problem for _, problem in chores.values() if problem]
    disks = _measure_disks(
        {
            "state": (settings.state, per_day * (original_bytes + _RECORD_BYTES)),
            "outbox": (settings.outbox, per_day * result_bytes),
        }
    )
    for name, disk in disks.items():
        if disk.days_left is not None and disk.days_left < _FEW_DAYS:
            message = f"The {name} folder's disk will be full in {disk.days_left:.1f} days."
            problems.append(Problem(Level.WARNING, "space", message))
    last_good = {name: at for name, (at, _) in chores.items()}
    return StatusReport(
        alive,
        health,
        models.get(VESSELS),
        models,
        _model_advice(models.get(VESSELS)),
        backlog,
        age_seconds,
        disks,
        lately,
        {camera.name or folder: None for folder, camera in settings.cameras.items()} | arrivals,
        failures,
        last_good,
        head,
        problems,
    )


def service_problems(
    database: Database, health: Heartbeat | None, now: datetime
) -> tuple[bool, list[Problem]]:
    """Whether the service is alive, and what keeps it from working."""
    is_beating = (
        health is not None
        and not health.stopped_at
        and (seconds_since(health.heartbeat_at, now) or 0) < _SILENT_SECONDS
    )
    try:
        is_running = is_serving(database.layout)
    except PermissionError:  # An auditor may read the database and nothing else.
        is_running = is_beating
    if health and is_running and is_beating:
        return True, [Problem(Level.CRITICAL, *problem) for problem in health.problems.items()]
    state = "is starting, or has stopped responding" if is_running else "is not running"
    return False, [Problem(Level.CRITICAL, "service", f"The service {state}.")]


def seconds_since(timestamp: str | None, now: datetime) -> float | None:
    """The seconds from a stored time to `now`, or None if there is no such time."""
    return (now - datetime.fromisoformat(timestamp)).total_seconds() if timestamp else None


def _model_advice(active: str | None) -> str | None:
    if active not in ("cascade@1", "cascade@2"):
        return None
    better = [path.stem for path in shipped_models() if path.stem.startswith("cascade@")][-1]
    return (
        f"{better} is better than {active}, which can lose whole main veins on cameras with a "
        f"field of 30° or less. To use it: funduswatch models activate {better}"
    )


def _chore(connection: Connection, name: str, now: datetime) -> tuple[str | None, Problem | None]:
    """When a regular task last went well, and a warning if it has failed since or is overdue."""
    good_kind, failed_kind, command, period = _CHORES[name]
    good, failed = site_event(connection, good_kind), site_event(connection, failed_kind)
    starts = [good, site_event(connection, "restored")]
    if good is None:
        starts += [
            site_event(connection, kind, first=True) for kind in ("service_started", "upgraded")
        ]
    start = max(filter(None, starts), key=lambda event: event.id, default=None)
    message = None
    if failed and not (good and good.id > failed.id):
        message = f"The last {name} failed."
    elif start and now - datetime.fromisoformat(start.at) > period:
        message = f"There has been no good {name} for over {period.days} days."
    advice = f"Run `funduswatch {command}`."
    problem = Problem(Level.WARNING, name, f"{message} {advice}") if message else None
    return good and good.at, problem


def _measure_disks(growth: dict[str, tuple[Path, float]]) -> dict[str, Disk]:
    """`growth` has each folder's bytes a day. Folders on one disk fill it together."""
    found: dict[str, tuple[int, int]] = {}

    def measure() -> None:
        for name, (folder, _) in growth.items():
            with suppress(OSError):
                usage = os.statvfs(folder)
                found[name] = folder.stat().st_dev, usage.f_bavail * usage.f_frsize

    # A hung share blocks for ever, and then `status` is needed most.
    answer_within(_DISK_TIMEOUT_SECONDS, measure)
    measured = found.copy()
    disks = {}
    for name, (device, free_bytes) in measured.items():
        rate = sum(growth[other][1] for other in measured if measured[other][0] == device)
        disks[name] = Disk(free_bytes, round(free_bytes / rate, 1) if rate else None)
    return disks
