"""Calls that may never return, because they touch a share that hangs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def answer_within(seconds: float, call: Callable[[], T]) -> T | None:
    """What `call` returns, or None if it raises OSError or takes longer. It is not interrupted."""
    answers: list[T] = []

    def run() -> None:
        with suppress(OSError):
            answers.append(call())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    return answers[0] if answers else None
