"""Turn an exception inside a worker into an error that is safe to send back and to log."""

from funduswatch.core.logs import describe_exception, name_exception
from funduswatch.core.reasons import Reason
from funduswatch.imaging.raster import is_out_of_memory
from funduswatch.workers.protocol import JobFailedError


def as_job_failure(error: Exception) -> JobFailedError:
    """The error to send for an exception, without its text, which can quote the file."""
    reason = Reason.OUT_OF_MEMORY if is_out_of_memory(error) else Reason.INTERNAL_ERROR
    return JobFailedError(reason, name_exception(error), describe_exception(error))
