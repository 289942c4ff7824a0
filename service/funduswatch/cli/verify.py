"""`funduswatch verify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted, printable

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
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Check the database, models, originals and outputs. Exits 1 if any is missing or altered."""
    from itertools import chain

    from rich.console import Console

    from funduswatch.operations.verify import Verification
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database

    settings = load_settings(config, root)
    faults = 0
    with Database(settings.state, "read") as database, Console().status("Checking") as spinner:
        work = Verification(settings, database, sample)
        findings = work.check(wanted, lambda runs: spinner.update(f"Checked {runs:,} runs"))
        for found in chain(findings, work.recompute() if recompute else ()):
            faults += 1
            run = f" of run {found.run_id}" if found.run_id else ""
            print(printable(f"{found.fault.upper()} {found.subject}{run}: {found.path}"))
    checked = ", ".join(counted(count, noun) for noun, count in work.checked.items())
    verdict = f"Found {counted(faults, 'fault')}." if faults else "All is as recorded."
    typer.echo(f"Checked the database, {checked or 'which is empty'}. {verdict}")
    raise typer.Exit(1 if faults else 0)
