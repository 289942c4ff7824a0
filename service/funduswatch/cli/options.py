"""Options that several commands share. Pass them on to `load_settings(config, root)`."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Settings file. Without this or --root: /etc/funduswatch/funduswatch.toml.",
    ),
]
RootOption = Annotated[
    Path | None,
    typer.Option("--root", metavar="DIR", help="Use DIR/incoming, DIR/outbox and DIR/state."),
]
