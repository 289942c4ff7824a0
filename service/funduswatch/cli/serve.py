"""The commands that start a server: `serve`, `demo` and `review`."""

import shlex
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from funduswatch.cli.audit import print_runs
from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.core.errors import TransientError


def serve(
    config: ConfigOption = None,
    root: RootOption = None,
    once: Annotated[
        bool, typer.Option("--once", help="Handle the files that are there now, then exit.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker processes. The default is one for each core.")
    ] = None,
) -> None:
    """Watch the incoming folder, and publish a result or a reason for every file."""
    from funduswatch.core.logs import configure_logging
    from funduswatch.daemon import supervisor

    settings = settings_from(config, root, workers=workers)
    configure_logging(settings.log_level, settings.log_format)
    supervisor.serve(settings, once)


def demo(
    root: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An empty folder to work in. Default: a temporary one."),
    ] = None,
) -> None:
    """Run the service on a sample photograph, as JPEG, PPM and DICOM, and show the results."""
    from funduswatch.admin.demo import run_demo

    root = root.absolute() if root else Path(tempfile.mkdtemp(prefix="funduswatch-demo-"))
    runs = run_demo(root, typer.echo)
    typer.echo()
    print_runs(runs)
    if any(run["status"] != "done" for run in runs):
        raise TransientError("Not every file got a result.")
    typer.secho("\nOverlays", bold=True)
    for run in runs:
        typer.echo(root / "outbox" / run["result_dir"] / "overlay.jpg")
    typer.echo(f"\nTo see them in a browser: funduswatch review --root {shlex.quote(str(root))}")


def review(
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8750.")] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Only print the link that signs a browser in.")
    ] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Serve the web page on which staff see the results and sign them off."""
    from funduswatch.core.logs import configure_logging
    from funduswatch.web.access import sign_in_link
    from funduswatch.web.server import serve

    settings = settings_from(config, root, review_port=port)
    if link:
        open_database(settings.state, "read").close()  # Says so if this is no state folder.
        typer.echo(sign_in_link(settings, port or None))
        return

    def announce(port: int) -> None:
        # Anything but a terminal is likely a log, which more people can read than may see images.
        address = sign_in_link(settings, port, with_token=sys.stdout.isatty())
        hint = "" if sys.stdout.isatty() else " (`funduswatch review --link` gives the token)"
        typer.echo(f"The review page is at {address}{hint}")

    configure_logging(settings.log_level, settings.log_format)
    serve(settings, announce)
