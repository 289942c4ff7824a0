"""The calling process as the only worker: for one file, starting another would double the wait."""

from concurrent.futures import Future

import cv2

from funduswatch.analysis.facts import Options, Refusal, Result
from funduswatch.analysis.worker import process_image, warm_up
from funduswatch.forest.model import Model
from funduswatch.logs import describe_exception, name_exception
from funduswatch.reasons import Reason
from funduswatch.workers.seam import JobFailedError


def as_job_failure(error: Exception) -> JobFailedError:
    """An exception from the worker function, without its text, which can quote the file."""
    is_starved = isinstance(error, MemoryError) or (
        isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem
    )
    reason = Reason.OUT_OF_MEMORY if is_starved else Reason.INTERNAL_ERROR
    return JobFailedError(reason, name_exception(error), describe_exception(error))


class InlineWorker:
    """It has no deadline and no memory limit, and `submit` returns when the work is done."""

    capacity = 1

    def warm(self, model: Model) -> None:
        warm_up(model)

    def submit(self, data: bytes, model: Model, options: Options) -> Future[Result | Refusal]:
        future: Future[Result | Refusal] = Future()
        try:
            future.set_result(process_image(data, model, options))
        except Exception as error:
            future.set_exception(as_job_failure(error))
        return future

    def close(self) -> None:
        pass
