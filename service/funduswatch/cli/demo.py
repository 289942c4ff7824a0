"""`funduswatch demo`."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from funduswatch.cli.audit import print_runs
from funduswatch.errors import PassingError


def demo(
    root: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An empty folder to work in. Default: a temporary one."),
    ] = None,
) -> None:
    """Run the service on a sample photograph, as JPEG, PPM and DICOM, and show the results."""
    from funduswatch.operations.demo import run_demo

    root = root.absolute() if root else Path(tempfile.mkdtemp(prefix="funduswatch-demo-"))
    runs = run_demo(root, typer.echo)
    typer.echo()
    print_runs(runs)
    if any(run["status"] != "done" for run in runs):
        raise PassingError("Not every file got a result.")
    typer.secho("\nOverlays", bold=True)
    for run in runs:
        typer.echo(root / "outbox" / run["result_dir"] / "overlay.jpg")
    typer.echo(f"\nTo see them in a browser: funduswatch review --root {shlex.quote(str(root))}")
