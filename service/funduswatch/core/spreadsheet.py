"""Keeps people's text, such as a file's name, from being run by a spreadsheet."""

from typing import TypeVar

_FORMULA_STARTS = tuple("=+-@\t\r\n")
Cell = TypeVar("Cell")


def as_text(cell: Cell) -> Cell | str:
    """The CSV cell, behind an apostrophe if it is text that starts like a formula."""
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
