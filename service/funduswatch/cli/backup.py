"""`funduswatch backup` and `funduswatch restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption
from funduswatch.cli.printing import counted

if TYPE_CHECKING:
    from funduswatch.operations.backup import Copy


def backup(
    folder: Annotated[
        Path | None,
        typer.Argument(help="Default: the `backup_folder` setting, where old backups are removed."),
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Copy the database, originals and models, consistently, while the service runs."""
    from funduswatch.operations.backup import back_up
    from funduswatch.settings import load_settings

    settings = load_settings(config, root)
    keep = None if folder else settings.backups_kept
    _report("Backed up", back_up(settings, folder or settings.backup_folder, keep))


def restore(
    backup: Annotated[Path, typer.Argument(help="One backup: a funduswatch-* folder.")],
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Fill an empty state folder from a backup, checking every file."""
    from funduswatch.operations.backup import restore as restore_state
    from funduswatch.settings import load_settings

    _report("Restored", restore_state(load_settings(config, root), backup))


def _report(verb: str, copy: "Copy") -> None:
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
