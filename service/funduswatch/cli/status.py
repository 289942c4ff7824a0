"""The commands that check on a site: `status` and `verify`."""

import json
import re
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import counted, print_table, printable
from funduswatch.core.errors import FunduswatchError

if TYPE_CHECKING:
    from funduswatch.admin.status import StatusReport
if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


def status(
    config: ConfigOption = None,
    root: RootOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    metrics: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write Prometheus metrics here.")
    ] = None,
) -> None:
    """Show how the service is doing. Exits 0 if ok, 1 warning, 2 critical, 3 unknown."""
    from funduswatch.admin.status import Level, read_status

    now = datetime.now().astimezone()
    found: StatusReport | None = None
    try:
        settings = settings_from(config, root)
        with open_database(settings.state, "read") as database:
            found = read_status(settings, database, now)
    except (FunduswatchError, OSError) as error:
        problem = {"level": "unknown", "part": "records", "message": str(error)}
        report = {"level": "unknown", "alive": False, "problems": [problem]}
        typer.echo(json.dumps(report, indent=2) if as_json else f"UNKNOWN: {error}")
    if found:
        (_print_json if as_json else _print_text)(found)
    if metrics:
        from funduswatch.admin.metrics import write_metrics

        write_metrics(metrics, found, now)
    raise typer.Exit(int(found.level if found else Level.UNKNOWN))


def _print_json(found: "StatusReport") -> None:
    report = {"level": found.level.name.lower(), **asdict(found)}
    for problem in report["problems"]:
        problem["level"] = problem["level"].name.lower()
    typer.echo(json.dumps(report, indent=2))


def _print_text(found: "StatusReport") -> None:
    from funduswatch.admin.formatting import local_time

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
        ("Model", ", ".join(found.active_models.values()) or "none yet"),
        ("Last good scan", local_time(service.last_scan_at if service else None) or "never"),
        ("Backlog", queue),
        ("Last 24 hours", ", ".join(f"{count:,} {key}" for key, count in asdict(day).items())),
    ]
    rows += [
        ("Camera", f"{name}: " + (f"last arrival {local_time(at)}" if at else "nothing yet"))
        for name, at in found.last_arrivals.items()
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
    rows += [("Better model", found.advice)] if found.advice else []
    print_table([*rows, ("History's head", found.history_head or "none yet")])


@with_filters()
def verify(
    wanted: "RunFilter",
    recompute: Annotated[
        bool, typer.Option("--recompute", help="Also segment a sample again, and compare masks.")
    ] = False,
    sample: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many results --recompute picks.")
    ] = 10,
    head: Annotated[
        str | None,
        typer.Option(metavar="ID-HASH", help="A head of the history that you noted earlier."),
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Check the records, models, originals and outputs. Exits 1 if any is missing or altered."""
    import os
    from itertools import chain

    from rich.console import Console

    from funduswatch.admin.verify import Verification
    from funduswatch.core.logs import goes_to_journal
    from funduswatch.store.database import DatabaseLostError, record_if_allowed
    from funduswatch.store.filters import RunFilter
    from funduswatch.store.history import read_head

    if head is not None and not re.fullmatch(
        r"\d{1,18}-[0-9a-f]{64}", head := head.strip().lower()
    ):
        raise typer.BadParameter(
            "give --head as `verify` printed it: a number, a dash and 64 digits"
        )
    settings = settings_from(config, root)
    with_files = os.access(settings.state, os.R_OK)
    # Paths name patients, so under systemd, where this is a log, run ids must do.
    is_logged = goes_to_journal()
    faults = 0
    with open_database(settings.state, "read") as database, Console().status("Checking") as spinner:
        with database.read() as connection:
            checked_head = read_head(connection)
        work = Verification(settings, database, sample, with_files)
        findings = work.check(wanted, head, lambda runs: spinner.update(f"Checked {runs:,} runs"))
        try:
            for found in chain(findings, work.recompute() if recompute else ()):
                faults += 1
                run = f" of run {found.run_id}" if found.run_id else ""
                where = "" if is_logged else f": {found.path}"
                print(printable(f"{found.kind.upper()} {found.subject}{run}{where}"))
        except DatabaseLostError as error:
            faults += 1
            print(f"DAMAGED database: {error}")
    checked = ", ".join(counted(count, noun) for noun, count in work.checked.items())
    if faults:
        with suppress(FunduswatchError):
            record_if_allowed(settings.state, "verify_failed", counted(faults, "fault"))
    else:
        record_if_allowed(
            settings.state, "verified" if wanted == RunFilter() else "partly_verified", checked
        )
    if checked_head and not faults:
        typer.echo(f"Head of the history: {checked_head}")
    if not with_files:
        typer.echo("This account may read only the database, so no file was checked.")
    verdict = f"Found {counted(faults, 'fault')}." if faults else "All is as recorded."
    typer.echo(f"Checked the database{', ' if checked else ''}{checked}. {verdict}")
    raise typer.Exit(1 if faults else 0)
