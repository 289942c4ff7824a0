"""`funduswatch serve`."""

from typing import Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption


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
    from funduswatch.daemon import supervisor
    from funduswatch.logs import configure_logging
    from funduswatch.settings import load_settings

    settings = load_settings(config, root, workers=workers)
    configure_logging(settings.log_level, settings.log_format)
    supervisor.serve(settings, once)
