"""`funduswatch compare`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduswatch.cli.printing import print_table, printable
from funduswatch.core.errors import ImageRefusedError, RefusedError

if TYPE_CHECKING:
    from funduswatch.library.analysis import Analysis
    from funduswatch.pipeline.comparison import Change, Comparison

_LABELS = {
    "artery_calibre": "Arterial calibre",
    "vein_calibre": "Venous calibre",
    "avr": "AVR",
    "tortuosity": "Tortuosity",
}


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="The earlier photograph.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The later photograph.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Write comparison.json and aligned pictures here."
        ),
    ] = None,
) -> None:
    """Say whether two photographs are of one eye, align them, and measure what has changed.

    It exits 0 for any answer, and 1 if a file is refused.
    """
    from funduswatch.core.durable import write_synced
    from funduswatch.library import comparison

    if out and (taken := [name for name in comparison.FILES if os.path.lexists(out / name)]):
        path = printable(out / taken[-1])
        raise RefusedError(f"{path} exists, and is never overwritten. Choose another folder.")
    first, second = _analyse(a), _analyse(b)
    found = comparison.compare(first, second)
    if out:
        files = comparison.comparison_files(first, second, found)
        out.mkdir(0o750, parents=True, exist_ok=True)
        for name, content in files.items():
            write_synced(out / name, content, 0o640)
    _print(found)


def _analyse(path: Path) -> "Analysis":
    from funduswatch.library.analysis import analyse

    try:
        return analyse(path)
    except ImageRefusedError as error:
        raise RefusedError(f"{printable(path)}: {error}") from None


def _print(found: "Comparison") -> None:
    if not found.same_eye:
        print(f"Cannot tell. {found.reason}" if found.same_eye is None else "Not the same eye.")
        return
    print("The same eye. B against A, with 95% margins:")
    print_table([(_LABELS[name], *_cells(each)) for name, each in found.changes.items()], (), "  ")
    if found.note:
        print(found.note)


def _cells(change: "Change | None") -> tuple[str, str]:
    if change is None:
        return "not measured", ""
    is_clear = abs(change.fraction) > change.margin_fraction
    return (
        f"{change.fraction:+.1%} ± {change.margin_fraction:.1%}",
        "beyond the margin" if is_clear else "",
    )
