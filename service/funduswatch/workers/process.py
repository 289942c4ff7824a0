"""One worker process as its parent sees it, with a memory limit and a deadline for each job."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Literal

from funduswatch.core.logs import name_exception
from funduswatch.core.reasons import Reason
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.workers import child
from funduswatch.workers.protocol import JobFailedError, WorkersUnavailableError

STOPPED = "The workers were stopped."
# With an empty cache, loading a model compiles its kernels.
_LOAD_SECONDS = 900.0


class WorkerProcess:
    """One process, which is replaced after any failure because its state is then unknown."""

    _pipe: Connection

    def __init__(self, memory_mb: int, start_method: Literal["spawn", "fork"] = "spawn") -> None:
        self._memory_mb = memory_mb
        self._start_method = start_method
        self._process: BaseProcess | None = None
        self._models: set[str] = set()
        self._lock = threading.Lock()
        self._retired = False

    def analyse(
        self, data: bytes, models: ModelSet, options: Options, seconds: float
    ) -> Result | Refusal:
        """Run `process_image`. Raises `JobFailedError` or `WorkersUnavailableError`."""
        self.load(models)
        outcome: Result | Refusal = self._ask(child.Analyse(models.sha256, options), data, seconds)
        return outcome

    def display(self, data: bytes, seconds: float) -> bytes | Refusal:
        """The picture as a JPEG. Raises `JobFailedError` or `WorkersUnavailableError`."""
        if self._process is None or self._pipe.poll():
            self._start()
        outcome: bytes | Refusal = self._ask(child.Display(), data, seconds)
        return outcome

    def call(self, function: Callable[..., object], *arguments: object, seconds: float) -> Any:
        """Run a module's function. Raises `JobFailedError` or `WorkersUnavailableError`."""
        if self._process is None or self._pipe.poll():
            self._start()
        return self._ask(child.Call(function, arguments), b"", seconds)

    def load(self, models: ModelSet) -> None:
        """Start the process if need be, and have it ready for these models."""
        try:
            if self._process is None or self._pipe.poll():
                self._start()
            if models.sha256 not in self._models:
                if self._ask(child.Load(models), b"", _LOAD_SECONDS):
                    # Compiling leaves 200 MiB behind for good. A fresh process reads the cache.
                    self._start()
                    self._ask(child.Load(models), b"", _LOAD_SECONDS)
                if len(self._models) == child.MODELS_KEPT:
                    self._models.clear()
                self._models.add(models.sha256)
        except (JobFailedError, OSError) as error:
            detail = error.detail if isinstance(error, JobFailedError) else name_exception(error)
            raise WorkersUnavailableError(
                f"A worker could not start with {models.label} ({detail}). "
                "Check the free memory and worker_memory_mb."
            ) from error

    def retire(self) -> None:
        """Kill the process and start no other. Any thread may call this."""
        with self._lock:
            self._retired = True
            if self._process is not None:
                self._process.kill()

    def stop(self) -> int:
        """End the process, and return its exit code."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        process.join()
        self._pipe.close()
        self._models.clear()
        return process.exitcode or 0

    def _start(self) -> None:
        self.stop()
        context: Any = multiprocessing.get_context(self._start_method)
        with self._lock:
            if self._retired:
                raise WorkersUnavailableError(STOPPED)
            self._pipe, far_end = context.Pipe()
            with far_end:
                arguments = (far_end, os.getpid(), self._memory_mb)
                process = context.Process(target=child.work, args=arguments, daemon=True)
                process.start()
            self._process = process

    def _ask(self, request: child.Request, data: bytes, seconds: float) -> Any:
        # Killing the worker also ends a send or a receive that it has left half done.
        overran = threading.Event()
        timer = threading.Timer(seconds, self._kill_overrun, (self._process, overran))
        timer.daemon = True
        timer.start()
        try:
            # A worker with no memory for the bytes hangs up, but says so first.
            with suppress(ConnectionError):
                self._pipe.send(request)
                self._pipe.send_bytes(data)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            code = self.stop()
            if self._retired:
                raise WorkersUnavailableError(STOPPED) from None
            if overran.is_set():
                raise JobFailedError(Reason.TIMED_OUT, f"over {seconds:g} s") from None
            end = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            raise JobFailedError(Reason.WORKER_CRASHED, end) from None
        finally:
            timer.cancel()
        if isinstance(answer, JobFailedError):
            self.stop()
            raise answer
        return answer

    @staticmethod
    def _kill_overrun(process: BaseProcess, overran: threading.Event) -> None:
        overran.set()
        process.kill()
