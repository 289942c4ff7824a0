"""`funduswatch backup`, `restore` and `republish`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.filters import with_filters
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import counted

if TYPE_CHECKING:
    from funduswatch.admin.backup import CopyReport
if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter


def backup(
    folder: Annotated[
        Path | None,
        typer.Argument(help="Default: the `backup_folder` setting, where old backups are removed."),
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Copy the database, originals and models, consistently, while the service runs."""
    from funduswatch.admin.backup import back_up

    settings = settings_from(config, root)
    keep = None if folder else settings.backups_kept
    _report("Backed up", back_up(settings, folder or settings.backup_folder, keep))


def restore(
    backup: Annotated[Path, typer.Argument(help="One backup: a funduswatch-* folder.")],
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Fill an empty state folder from a backup, checking every file."""
    from funduswatch.admin.backup import restore as restore_state

    _report("Restored", restore_state(settings_from(config, root), backup))


def _report(verb: str, copy: "CopyReport") -> None:
    typer.echo(f"{verb} the database and {counted(copy.files, 'file')} to {copy.folder}")
    for path in copy.lost:
        typer.echo(f"Missing or altered, so not copied: {path}", err=True)
    for sign in copy.tampering:
        typer.echo(f"The records have been altered: {sign}.", err=True)
    if copy.adopted is None:
        typer.echo("The outbox does not answer, so results newer than the backup stay unknown.")
    elif copy.adopted:
        typer.echo(f"Recorded {counted(copy.adopted, 'newer result')} from the outbox.")
    raise typer.Exit(1 if copy.lost or copy.tampering else 0)


@with_filters()
def republish(wanted: "RunFilter", config: ConfigOption = None, root: RootOption = None) -> None:
    """Rebuild missing result folders from the stored originals, as after a restore."""
    import os
    from contextlib import closing

    from rich.console import Console

    from funduswatch.admin.folders import check_folders, staff_group_id
    from funduswatch.admin.republish import Outcome, Republisher
    from funduswatch.workers.local import start_workers

    settings = settings_from(config, root)
    check_folders(settings)
    os.umask(0o027)
    rebuilt = 0
    with open_database(settings.state) as database, Console().status("Looking") as spinner:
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
