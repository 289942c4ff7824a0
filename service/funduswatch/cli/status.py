"""`funduswatch status`."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted, print_table
from funduswatch.errors import FunduswatchError

if TYPE_CHECKING:
    from funduswatch.operations.status import Status


def status(
    config: ConfigOption = None,
    root: RootOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    metrics: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write Prometheus metrics here.")
    ] = None,
) -> None:
    """Show how the service is doing. Exits 0 if ok, 1 warning, 2 critical, 3 unknown."""
    from funduswatch.operations.status import Level, read_status
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database

    now = datetime.now().astimezone()
    found: Status | None = None
    try:
        settings = load_settings(config, root)
        with Database(settings.state, "read") as database:
            found = read_status(settings, database, now)
    except (FunduswatchError, OSError) as error:
        problem = {"level": "unknown", "part": "records", "message": str(error)}
        report = {"level": "unknown", "alive": False, "problems": [problem]}
        typer.echo(json.dumps(report, indent=2) if as_json else f"UNKNOWN: {error}")
    if found:
        (_print_json if as_json else _print_text)(found)
    if metrics:
        from funduswatch.operations.metrics import write_metrics

        write_metrics(metrics, found, now)
    raise typer.Exit(int(found.level if found else Level.UNKNOWN))


def _print_json(found: "Status") -> None:
    report = {"level": found.level.name.lower(), **asdict(found)}
    for problem in report["problems"]:
        problem["level"] = problem["level"].name.lower()
    typer.echo(json.dumps(report, indent=2))


def _print_text(found: "Status") -> None:
    from funduswatch.operations.wording import local_time

    messages = " ".join(problem.message for problem in found.problems)
    headline = f"{found.level.name}: {messages or 'The service is running.'}"
    typer.secho(headline, fg=("green", "yellow", "red")[found.level], bold=True)

    service, backlog, day = found.service, found.backlog, found.last_24_hours
    if service is None:
        life = "has never run"
    elif found.alive:
        life = (
            f"running since {local_time(service.started_at)}, {counted(service.workers, 'worker')}"
        )
    else:
        life = f"last heard at {local_time(service.stopped_at or service.heartbeat_at)}"
    queue = f"{backlog.waiting:,} waiting, {backlog.queued:,} queued, {backlog.running:,} running"
    if backlog.oldest_queued_at:
        queue += f"; the oldest arrived at {local_time(backlog.oldest_queued_at)}"
    rows = [
        ("Service", life),
        ("Model", found.active_model or "none yet"),
        ("Last good scan", local_time(service.last_scan_at if service else None) or "never"),
        ("Backlog", queue),
        ("Last 24 hours", ", ".join(f"{count:,} {key}" for key, count in asdict(day).items())),
    ]
    rows += [
        (f"Last good {name}", local_time(at) or "never") for name, at in found.last_good.items()
    ]
    for name, disk in found.disks.items():
        days = "" if disk.days_left is None else f", about {disk.days_left:,.0f} days of space"
        rows.append((f"Disk ({name})", f"{disk.free_bytes / 2**30:,.1f} GiB free{days}"))
    for run in found.recent_failures:
        event = f"run {run['run_id']} at {local_time(run['finished_at'])}: {run['reason']}"
        rows.append((run["status"].capitalize(), event))
    print_table([*rows, ("History's head", found.history_head or "none yet")])
