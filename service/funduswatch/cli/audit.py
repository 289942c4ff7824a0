"""`funduswatch audit`."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import print_table, printable
from funduswatch.core.errors import RefusedError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from funduswatch.store.filters import RunFilter
    from funduswatch.store.records import RunDetail, ViewRow

PAGE_ROWS = 50
_HEADINGS = (
    *("Run", "Received", "Taken", "Status", "Reason or flags"),
    *("Patient", "Eye", "Model", "File"),
)


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@with_filters()
def audit(
    wanted: "RunFilter",
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="RUN|FILE",
            help="Tell the whole story of one run, or of a path below the incoming folder.",
        ),
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Find the runs that made this mask.png.")
    ] = None,
    all_runs: Annotated[
        bool,
        typer.Option("--all-runs", help="Also list trials and earlier results."),
    ] = False,
    form: Annotated[
        Format | None, typer.Option("--format", help="Default: by --out's ending, else a table.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this new, private file.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"Default: {PAGE_ROWS} in a table, else all."),
    ] = None,
    before: Annotated[
        int | None, typer.Option(min=1, metavar="RUN", help="Go on after this run's row.")
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """List, explain or export what happened to each photograph, newest first."""
    from funduswatch.admin.export import write_csv, write_json
    from funduswatch.admin.filters import describe_export, resolve_runs
    from funduswatch.store import records
    from funduswatch.store.database import record_if_allowed
    from funduswatch.store.filters import RunFilter, as_photographs

    settings = settings_from(config, root)
    if form is None and out:
        form = Format.JSON if out.suffix.lower() == ".json" else Format.CSV
    wanted = replace(wanted, before_run=before)
    if mask:
        wanted = replace(wanted, mask_sha256=hashlib.sha256(mask.read_bytes()).hexdigest())
    with open_database(settings.state, "read") as database, database.read() as connection:
        if file is not None:
            wanted = replace(wanted, run_ids=resolve_runs(connection, file, settings.incoming))
        if not all_runs:
            wanted = as_photographs(wanted)
        if before and wanted.photographs:
            # Photographs stand in the order of arrival, whichever run is current.
            for run in records.find_runs(connection, RunFilter(run_ids=(before,))):
                wanted = replace(wanted, before_run=run["arrival_id"])
        with _output(out, form):
            if form in (Format.CSV, Format.JSON) or out:
                record_if_allowed(
                    settings.state, "exported", describe_export(connection, wanted, limit)
                )
            if form is Format.CSV:
                write_csv(records.export_runs(connection, wanted, limit or -1), sys.stdout)
            elif file is not None:
                _tell(connection, list(records.find_runs(connection, wanted, limit or -1)), form)
            elif form is Format.JSON:
                write_json(records.export_runs(connection, wanted, limit or -1), sys.stdout)
            else:
                _print_page(connection, wanted, limit or PAGE_ROWS)


def _print_page(connection: "Connection", wanted: "RunFilter", count: int) -> None:
    from funduswatch.store.records import find_runs

    page = list(find_runs(connection, wanted, count + 1))
    if not page and wanted.photographs:
        typer.echo("No photograph matches. --all-runs also lists trials and earlier results.")
        return
    print_runs(page[:count])
    if len(page) > count:
        more = f"There are more: add --before {page[-2]['run_id']}, or --format csv."
        typer.echo(more, err=True)


def print_runs(runs: Sequence["ViewRow"]) -> None:
    from funduswatch.admin.formatting import local_time, taken

    if not runs:
        typer.echo("No run matches.")
        return
    print_table(
        [
            (
                run["run_id"],
                local_time(run["received_at"]),
                taken(run).partition(" ")[0],
                run["status"],
                run["reason"] or run["flags"],
                run["patient_id"],
                run["eye"],
                run["model"],
                run["source_path"],
            )
            for run in runs
        ],
        _HEADINGS,
    )


@contextmanager
def _output(path: Path | None, form: Format | None) -> Iterator[None]:
    if path is None:
        yield
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise RefusedError(f"{path} exists already. Choose another name.") from None
    # Excel reads UTF-8 only after a byte order mark.
    encoding = "utf-8-sig" if form is Format.CSV else "utf-8"
    try:
        with (
            os.fdopen(descriptor, "w", encoding=encoding, newline="") as file,
            redirect_stdout(file),
        ):
            yield
    except BaseException:
        path.unlink()
        raise


def _tell(connection: "Connection", runs: Sequence["ViewRow"], form: Format | None) -> None:
    from funduswatch.store.records import read_detail

    details = [detail for run in runs if (detail := read_detail(connection, run["run_id"]))]
    if form is Format.JSON:
        typer.echo(json.dumps(list(map(asdict, details)), indent=2, ensure_ascii=False))
    elif details:
        for detail in details:
            _print_detail(detail)
    else:
        print_runs(())


def _print_detail(detail: "RunDetail") -> None:
    from funduswatch.admin import formatting

    run = detail.run
    typer.secho(f"Run {run['run_id']}: {run['status']}", bold=True)
    if reason := formatting.reason_of(run):
        typer.echo(printable(f"  {reason}: {reason.describe(run['reason_detail'] or '')}"))
    about = {
        "Patient": " ".join(filter(None, (run["patient_id"], formatting.patient_name(run)))),
        "Issuer": run["patient_issuer"],
        "Taken": formatting.taken(run),
        "Eye": formatting.EYES.get(run["eye"]),
        "Flags": ", ".join(formatting.flag_labels(run)),
    }
    facts = {label: text for label, text in about.items() if text}
    plain, technical = formatting.describe_provenance(detail)
    print_table((facts | plain | technical).items(), indent="  ")
    measured = formatting.describe_measurements(detail.measurements, detail.unmeasured)
    sections: dict[str, Sequence[Sequence[object]]] = {
        "Measurements": list(measured.items()),
        "Attempts": [
            (a["number"], formatting.local_time(a["started_at"]), a["outcome"], a["error"])
            for a in detail.attempts
        ],
        "History": [
            (formatting.local_time(event["at"]), event["actor"], formatting.describe_event(event))
            for event in detail.history
        ],
        "Other runs of this arrival": [
            (other["run_id"], other["status"], other["model"]) for other in detail.other_runs
        ],
    }
    for heading, rows in sections.items():
        if rows:
            typer.secho(heading, bold=True)
            print_table(rows, indent="  ")
    typer.echo()
