"""`funduswatch republish`."""

from typing import TYPE_CHECKING

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted

if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


@with_filters()
def republish(wanted: "RunFilter", config: ConfigOption = None, root: RootOption = None) -> None:
    """Rebuild missing result folders from the stored originals, as after a restore."""
    import os
    from contextlib import closing

    from rich.console import Console

    from funduswatch.daemon.checks import check_folders, staff_group_id
    from funduswatch.operations.republish import Outcome, Republisher
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database
    from funduswatch.workers.start import start_workers

    settings = load_settings(config, root)
    check_folders(settings)
    os.umask(0o027)
    rebuilt = 0
    with Database(settings.state) as database, Console().status("Looking") as spinner:
        republisher = Republisher(settings, database, staff_group_id(settings))
        if not (missing := republisher.find_missing(wanted)):
            typer.echo("No result is missing.")
            return
        with closing(start_workers(settings)) as workers:
            for run_id, outcome in republisher.rebuild(missing, workers):
                rebuilt += outcome in (Outcome.REBUILT, Outcome.REPLACED)
                spinner.update(f"Rebuilt {rebuilt:,} of {len(missing):,}")
                if outcome is not Outcome.REBUILT:
                    print(f"Run {run_id}: {outcome}.")
    typer.echo(f"Rebuilt {rebuilt:,} of {counted(len(missing), 'missing result')}.")
    raise typer.Exit(0 if rebuilt == len(missing) else 1)
