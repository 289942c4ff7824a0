"""The decorators that compile the project's hot loops with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile for this CPU on first use, and cache on disk. Nothing checks a kernel's indices."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # A user who can write to no cache folder compiles in each process instead.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast("_Function", compiled)


def inline(function: _Function) -> _Function:
    """Compile a small function into each kernel that calls it."""
    return cast("_Function", numba.njit(inline="always", error_model="numpy")(function))
