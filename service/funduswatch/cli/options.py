"""Options that several commands share. Pass them on to `settings_from(config, root)`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from funduswatch.core.settings import Settings
    from funduswatch.store.database import Database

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


def settings_from(config: Path | None, root: Path | None = None, **flags: Any) -> "Settings":
    """`load_settings`, imported only when a command runs, so that `--help` need not wait."""
    from funduswatch.core.settings import load_settings

    return load_settings(config, root, **flags)


def open_database(state: Path, access: Literal["read", "write", "create"] = "write") -> "Database":
    """A state folder's `Database`, imported only when a command runs."""
    from funduswatch.store.database import Database

    return Database(state, access)
