"""The decorators that compile the project's hot loops with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

_cached: list[Any] = []


def kernel(function: _Function) -> _Function:
    """Compile for this CPU on first use, and cache on disk. Nothing checks a kernel's indices."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # A user who can write to no cache folder compiles in each process instead.
    with suppress(RuntimeError):
        compiled.enable_caching()
        _cached.append(compiled)
    return cast("_Function", compiled)


def inline(function: _Function) -> _Function:
    """Compile a small function into each kernel that calls it."""
    return cast("_Function", numba.njit(inline="always", error_model="numpy")(function))


def count_compiled() -> int:
    """How many kernels this process has compiled, which the next one will find in the cache."""
    return sum(compiled.stats.cache_misses.total() for compiled in _cached)
