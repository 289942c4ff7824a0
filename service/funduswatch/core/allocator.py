"""Keep the C library from handing one photograph's memory back just before the next needs it."""

import ctypes
import functools
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """Let glibc keep up to 160 MiB of freed memory, where by itself it keeps up to 64.

    An 8-megapixel photograph passes through about 100 MiB, and faulting those pages in afresh takes
    a tenth of its time. The peak does not change.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 160 * 2**20)
