"""`funduswatch review`."""

import sys
from typing import Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption


def review(
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8750.")] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Only print the link that signs a browser in.")
    ] = False,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Serve a read-only web page on which staff see the results."""
    from funduswatch.logs import configure_logging
    from funduswatch.review.access import sign_in_link
    from funduswatch.review.server import serve
    from funduswatch.settings import load_settings
    from funduswatch.store.database import Database

    settings = load_settings(config, root, review_port=port)
    if link:
        Database(settings.state, "read").close()  # Says so if this is no state folder.
        typer.echo(sign_in_link(settings, settings.review_port))
        return

    def announce(port: int) -> None:
        # Anything but a terminal is likely a log, which more people can read than may see images.
        address = sign_in_link(settings, port, with_token=sys.stdout.isatty())
        hint = "" if sys.stdout.isatty() else " (`funduswatch review --link` gives the token)"
        typer.echo(f"The review page is at {address}{hint}")

    configure_logging(settings.log_level, settings.log_format)
    serve(settings, announce)
