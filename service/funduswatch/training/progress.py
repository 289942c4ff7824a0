"""How long-running work reports its progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

_Item = TypeVar("_Item")


class Progress(Protocol):
    """Passes on the items of one step, which takes about `share`, 0..1, of the work's time."""

    def __call__(
        self, items: Sequence[_Item], step: str, share: float = 1, /
    ) -> Iterable[_Item]: ...


def silent(items: Sequence[_Item], step: str, share: float = 1, /) -> Iterable[_Item]:
    """Return `items` and report nothing."""
    return items


def part_of(whole: Progress, part: float) -> Progress:
    """Return the progress of a piece of work that takes `part`, 0..1, of the whole's time."""

    def report(items: Sequence[_Item], step: str, share: float = 1, /) -> Iterable[_Item]:
        return whole(items, step, share * part)

    return report
