"""How long-running work reports its progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

_Item = TypeVar("_Item")


class Progress(Protocol):
    """Passes on the items of one step of the work, and may show how many have been taken."""

    def __call__(self, items: Sequence[_Item], step: str, /) -> Iterable[_Item]: ...


def silent(items: Sequence[_Item], step: str, /) -> Iterable[_Item]:
    """Return `items` and report nothing."""
    return items
