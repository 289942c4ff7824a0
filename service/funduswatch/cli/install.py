"""`funduswatch install`."""

from pathlib import Path
from typing import Annotated

import typer

_NEXT_STEPS = """
Start the service, and its backup and health timers:
  systemctl daemon-reload
  systemctl enable --now funduswatch funduswatch-backup.timer funduswatch-health.timer
If it is already running: systemctl daemon-reload && systemctl restart funduswatch"""


def install(
    staff_group: Annotated[
        str | None, typer.Option(metavar="GROUP", help="The group that may read the results.")
    ] = None,
    incoming: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the cameras write.")
    ] = None,
    outbox: Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The database and originals: a local disk.")
    ] = None,
    backup_folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where backups go: best on another disk.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The service's user, created if missing.")
    ] = None,
    auditor_group: Annotated[
        str | None,
        typer.Option(metavar="GROUP", help="The group that may read the records, but no image."),
    ] = None,
    write_to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write the units and settings, into this folder."),
    ] = None,
) -> None:
    """Set up the systemd service: its user, folders, settings and units.

    An option that is left out keeps its installed value, or else its default.
    """
    from funduswatch.admin import install as setup

    settings, config_text = setup.site_settings(
        {
            "incoming": incoming,
            "outbox": outbox,
            "state": state,
            "backup_folder": backup_folder,
            "service_user": user,
            "staff_group": staff_group,
            "auditor_group": auditor_group,
        }
    )
    steps = (
        setup.write_files(settings, config_text, write_to, write_to / "funduswatch.toml")
        if write_to
        else setup.install(settings, config_text)
    )
    for step in steps:
        typer.echo(step)
    if not write_to:
        typer.echo(_NEXT_STEPS)
