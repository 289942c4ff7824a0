"""`funduswatch verify`."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted, printable
from funduswatch.errors import FunduswatchError

if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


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

    from funduswatch.logs import goes_to_journal
    from funduswatch.operations.verify import Verification
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database, DatabaseLostError, record_if_allowed
    from funduswatch.store.filters import RunFilter
    from funduswatch.store.history import read_head

    if head is not None and not re.fullmatch(
        r"\d{1,18}-[0-9a-f]{64}", head := head.strip().lower()
    ):
        raise typer.BadParameter(
            "give --head as `verify` printed it: a number, a dash and 64 digits"
        )
    settings = load_settings(config, root)
    with_files = os.access(settings.state, os.R_OK)
    # Paths name patients, so under systemd, where this is a log, run ids must do.
    is_logged = goes_to_journal()
    faults = 0
    with Database(settings.state, "read") as database, Console().status("Checking") as spinner:
        with database.read() as connection:
            checked_head = read_head(connection)
        work = Verification(settings, database, sample, with_files)
        findings = work.check(wanted, head, lambda runs: spinner.update(f"Checked {runs:,} runs"))
        try:
            for found in chain(findings, work.recompute() if recompute else ()):
                faults += 1
                run = f" of run {found.run_id}" if found.run_id else ""
                where = "" if is_logged else f": {found.path}"
                print(printable(f"{found.fault.upper()} {found.subject}{run}{where}"))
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
