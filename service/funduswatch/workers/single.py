"""One bounded process, for the two callers that need no pool: a single file and the review page."""

import atexit
from concurrent.futures import Future

import cv2

from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.workers.process import WorkerProcess
from funduswatch.workers.protocol import JobFailedError, WorkersUnavailableError


class SingleWorker:
    """A worker whose `submit` returns when the work is done. Only for a caller with one thread.

    It is forked, because loading the libraries a second time would double the wait for one file.
    """

    capacity = 1

    def __init__(self, deadline_seconds: float, memory_mb: int) -> None:
        cv2.setNumThreads(1)  # Ends OpenCV's threads, which a forked process would wait for.
        self._deadline_seconds = deadline_seconds
        self._process = WorkerProcess(memory_mb, "fork")

    def warm(self, models: ModelSet) -> None:
        self._process.load(models)

    def submit(self, data: bytes, models: ModelSet, options: Options) -> Future[Result | Refusal]:
        future: Future[Result | Refusal] = Future()
        try:
            future.set_result(self._process.analyse(data, models, options, self._deadline_seconds))
        except (JobFailedError, WorkersUnavailableError) as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        self._process.retire()
        self._process.stop()


class PhotographDecoder:
    """Decodes originals for display, for one caller at a time."""

    def __init__(self, deadline_seconds: float, memory_mb: int) -> None:
        self._deadline_seconds = deadline_seconds
        self._process = WorkerProcess(memory_mb)
        # At exit, multiprocessing asks its processes to end and waits. Ours ignore that signal.
        atexit.register(self._process.retire)

    def to_jpeg(self, data: bytes) -> bytes | Refusal:
        """A file's picture as displayed. Raises `JobFailedError` or `WorkersUnavailableError`."""
        return self._process.display(data, self._deadline_seconds)
