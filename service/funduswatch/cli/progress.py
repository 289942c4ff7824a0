"""Show how far a long command is, and how long is left."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

_Item = TypeVar("_Item")

_LINE_EVERY_S = 30
_MIN_SHARE_FOR_ESTIMATE = 0.03


class ProgressReport:
    """A `Progress` that writes to standard error.

    A terminal shows one line that is rewritten. A log gets a line for each step, and another every
    half minute. The time left assumes that the rest of the work goes at the pace so far.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started = clock()
        self._done = 0.0

    def __call__(self, items: Sequence[_Item], step: str, share: float = 1, /) -> Iterator[_Item]:
        on_terminal, shown = sys.stderr.isatty(), -math.inf
        try:
            for item in items:
                if on_terminal:
                    typer.echo(f"\r{self._line(step)}\x1b[K", nl=False, err=True)
                elif self._clock() - shown >= _LINE_EVERY_S:
                    typer.echo(self._line(step), err=True)
                    shown = self._clock()
                yield item
                self._done += share / len(items)
        finally:
            if on_terminal:
                typer.echo("\r\x1b[K", nl=False, err=True)

    def _line(self, step: str) -> str:
        line = f"{self._done:4.0%}  {step}"
        if self._done < _MIN_SHARE_FOR_ESTIMATE:
            return line
        left_s = (self._clock() - self._started) * (1 - self._done) / self._done
        left = f"about {round(left_s / 60)} min" if left_s >= 55 else "under a minute"
        return f"{line}, {left} left"


def counting_bar(is_wanted: bool = True) -> "Progress":
    """A bar with counts, on standard error if that is a terminal. It has a thread while shown."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    # Otherwise lines meant for a file or a pipe would go to the terminal, above the bar.
    options: dict[str, Any] = {"redirect_stdout": sys.stdout.isatty(), "transient": True}
    return Progress(
        *columns, console=console, disable=not (is_wanted and console.is_terminal), **options
    )
