"""The list of commands, and the one place where an error becomes a message."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from funduswatch import __version__
from funduswatch.cli import (
    audit,
    backup,
    compare,
    correct,
    evaluate,
    forget,
    install,
    models,
    reprocess,
    segment,
    serve,
    status,
    train,
    users,
)
from funduswatch.core.errors import FunduswatchError

_COMMANDS: dict[str, list[Any]] = {
    "Images": [segment.segment, compare.compare, serve.serve, serve.demo],
    "Records": [
        status.status,
        audit.audit,
        status.verify,
        correct.correct,
        correct.reidentify,
        serve.review,
    ],
    "Models": [train.train, evaluate.evaluate, models.app, reprocess.reprocess],
    "Operations": [
        reprocess.retry,
        install.install,
        users.app,
        backup.backup,
        backup.restore,
        backup.republish,
        forget.forget,
    ],
}
_SERVICE_CACHE = "/var/cache/funduswatch"


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading in _COMMANDS:
            rows = [
                (name, command.get_short_help_str(limit=200))
                for name, command in self.commands.items()
                if getattr(command, "rich_help_panel", None) == heading
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except FunduswatchError as error:
            message = str(error)
        except OSError as error:
            # What the daemon prints is a log, where a file's name must not appear.
            if isinstance(error, BrokenPipeError) or ctx.invoked_subcommand == "serve":
                raise
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        typer.echo(f"Error: {message}", err=True)
        raise typer.Exit(1)


# Rich's tracebacks are off because they can show variables, and so patients' names. Its help
# is off because importing it takes longer than all the rest.
app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"funduswatch {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Segment the retinal vessels in fundus photographs as they arrive in a folder."""
    # The service's user has no home, so its commands share the unit's compiled kernels.
    if os.geteuid() != 0 and os.access(_SERVICE_CACHE, os.W_OK):
        os.environ.setdefault("NUMBA_CACHE_DIR", _SERVICE_CACHE)


for heading, commands in _COMMANDS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=heading)
        else:
            app.command(rich_help_panel=heading)(command)
