"""Compares vessel maps in a process of its own.

In the supervisor, a comparison would hold the interpreter's lock against the threads that publish
results, and a crash in a kernel would end the service.
"""

from typing import Any

from funduswatch.core.logs import name_exception
from funduswatch.workers.process import WorkerProcess
from funduswatch.workers.protocol import JobFailedError, WorkersUnavailableError

# A comparison takes about a thousandth of this.
_PAIR_SECONDS = 15.0
# With an empty cache, the kernels are compiled first.
_WARM_SECONDS = 900.0


class MapComparer:
    """One bounded process, which starts when it is first needed. For one thread at a time."""

    def __init__(self, memory_mb: int) -> None:
        self._process = WorkerProcess(memory_mb)
        self._is_warm = False

    def warm(self) -> None:
        """Return once the process is ready, or raise `WorkersUnavailableError`."""
        if self._is_warm:
            return
        try:
            self._process.call(_warm_up, seconds=_WARM_SECONDS)
        except (JobFailedError, OSError) as error:
            raise _unavailable(error) from error
        self._is_warm = True

    def compare(self, first: bytes, second: bytes) -> dict[str, Any] | None:
        """As `compare_encoded`. Raises `JobFailedError` or `WorkersUnavailableError`."""
        self.warm()
        try:
            detail: dict[str, Any] | None = self._process.call(
                compare_encoded, first, second, seconds=_PAIR_SECONDS
            )
        except JobFailedError:
            self._is_warm = False
            raise
        except OSError as error:
            raise _unavailable(error) from error
        return detail

    def close(self) -> None:
        """End the process. Any thread may call this."""
        self._process.retire()


def compare_encoded(first: bytes, second: bytes) -> dict[str, Any] | None:
    """`Comparison.to_dict()` with `reversed_changes` added. None if a map cannot be decoded."""
    from funduswatch.pipeline.comparison import VesselMap, VesselMapError, compare_maps

    try:
        found = compare_maps(VesselMap.decode(first), VesselMap.decode(second))
    except VesselMapError:
        return None
    return found.to_dict() | {"reversed_changes": found.reversed().to_dict()["changes"]}


def _unavailable(error: JobFailedError | OSError) -> WorkersUnavailableError:
    detail = error.detail if isinstance(error, JobFailedError) else name_exception(error)
    return WorkersUnavailableError(
        f"Photographs cannot be compared, because the process for that does not start ({detail}). "
        "Check the free memory and worker_memory_mb."
    )


def _warm_up() -> None:
    from funduswatch.pipeline.comparison import warm_up

    warm_up()
