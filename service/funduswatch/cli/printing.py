"""Plain, aligned text in which a file's name cannot act as markup or as a terminal's command."""

from collections.abc import Iterable, Sequence

import typer


def printable(value: object) -> str:
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = ""
) -> None:
    """Nothing is cut or wrapped, so put the longest column last."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        typer.secho(indent + "  ".join(cells).rstrip(), bold=(bool(header) and number == 0) or None)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
