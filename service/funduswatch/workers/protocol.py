"""What the service and `segment` ask of workers, whether they are local or on a cluster."""

from concurrent.futures import Future
from typing import Protocol

from funduswatch.core.errors import TransientError
from funduswatch.core.reasons import Reason
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result


class JobFailedError(TransientError):
    """One job crashed, overran or raised. `detail` and `trace` hold no text from the file."""

    def __init__(self, reason: Reason, detail: str, trace: str = "") -> None:
        super().__init__(reason, detail, trace)
        self.reason, self.detail, self.trace = reason, detail, trace

    def __str__(self) -> str:
        return self.reason.describe(self.detail)


class WorkersUnavailableError(TransientError):
    """No worker could take the job. That is not the job's fault, so it costs no attempt."""


class Workers(Protocol):
    """Threads may share one instance."""

    @property
    def capacity(self) -> int:
        """How many unfinished jobs keep every worker busy. It may change, and never blocks."""

    def warm(self, models: ModelSet) -> None:
        """Return once the workers are ready for these models, or raise WorkersUnavailableError."""

    def submit(self, data: bytes, models: ModelSet, options: Options) -> Future[Result | Refusal]:
        """Run `process_image`. The future raises JobFailedError or WorkersUnavailableError."""

    def close(self) -> None:
        """Stop at once. Unfinished futures raise WorkersUnavailableError."""
