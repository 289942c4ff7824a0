"""Warm worker processes on this machine, with a deadline and a memory limit for each job.

Each worker has a pipe and a thread to itself. In the pools of the standard library and of Pebble
the workers share a locked pipe, so one that is killed at the wrong moment takes the others' jobs
with it.
"""

import multiprocessing
import os
import queue
import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from funduswatch.analysis.facts import Options, Refusal, Result
from funduswatch.forest.model import Model
from funduswatch.logs import name_exception
from funduswatch.reasons import Reason
from funduswatch.workers import child
from funduswatch.workers.seam import JobFailedError, WorkersUnavailableError

# With an empty cache, loading a model compiles its kernels.
_LOAD_SECONDS = 900.0
_STOPPED = "The workers were stopped."


def count_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class _Job:
    future: Future[Result | Refusal]
    data: bytes
    model: Model
    options: Options


class LocalWorkers:
    """`count` processes, or one for each core if it is 0. They never outlive this process."""

    def __init__(self, count: int = 0, deadline_seconds: float = 120, memory_mb: int = 4096):
        self.count = count or count_cores()
        self._deadline_seconds = deadline_seconds
        self._jobs: queue.SimpleQueue[_Job | Model | None] = queue.SimpleQueue()
        self._warmed: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._everyone = threading.Barrier(self.count)
        self._closing = threading.Lock()
        self._closed = False
        self._workers = [_Worker(memory_mb) for _ in range(self.count)]
        self._threads = [
            threading.Thread(target=self._feed, args=(worker,), name="worker", daemon=True)
            for worker in self._workers
        ]
        for thread in self._threads:
            thread.start()

    @property
    def capacity(self) -> int:
        # One job waits its turn, so that no worker idles while the caller fetches the next.
        return self.count + 1

    def warm(self, model: Model) -> None:
        for _ in self._workers:
            self._put(model)
        for error in [self._warmed.get() for _ in self._workers]:
            if error:
                raise error

    def submit(self, data: bytes, model: Model, options: Options) -> Future[Result | Refusal]:
        job = _Job(Future(), data, model, options)
        try:
            self._put(job)
        except WorkersUnavailableError as error:
            job.future.set_exception(error)
        return job.future

    def close(self) -> None:
        with self._closing:
            self._closed = True
        for worker in self._workers:
            worker.retire()
            self._jobs.put(None)
        self._everyone.abort()
        for thread in self._threads:
            thread.join()

    def _put(self, job: _Job | Model) -> None:
        with self._closing:
            if self._closed:
                raise WorkersUnavailableError(_STOPPED)
            self._jobs.put(job)

    def _feed(self, worker: "_Worker") -> None:
        # The kernel kills a worker when the thread that started it ends, so start it only here.
        while (job := self._jobs.get()) is not None:
            if isinstance(job, Model):
                self._warm_one(worker, job)
            elif job.future.set_running_or_notify_cancel():
                try:
                    job.future.set_result(worker.run(job, self._deadline_seconds))
                except Exception as error:
                    job.future.set_exception(error)
            del job
        worker.stop()

    def _warm_one(self, worker: "_Worker", model: Model) -> None:
        try:
            # Holds each thread until all have a request, so that none takes two.
            self._everyone.wait()
            worker.load(model)
        except threading.BrokenBarrierError:
            self._warmed.put(WorkersUnavailableError(_STOPPED))
        except Exception as error:
            self._warmed.put(error)
        else:
            self._warmed.put(None)


class _Worker:
    """One process, which is replaced after any failure because its state is then unknown."""

    _pipe: Connection

    def __init__(self, memory_mb: int) -> None:
        self._memory_mb = memory_mb
        self._process: BaseProcess | None = None
        self._models: set[str] = set()
        self._lock = threading.Lock()
        self._retired = False

    def run(self, job: _Job, deadline_seconds: float) -> Result | Refusal:
        self.load(job.model)
        outcome: Result | Refusal = self._ask(job.model, job.options, job.data, deadline_seconds)
        return outcome

    def load(self, model: Model) -> None:
        try:
            if self._process is None or self._pipe.poll():
                self._start()
            if model.sha256 not in self._models:
                self._ask(model, None, model.data, _LOAD_SECONDS)
                if len(self._models) == child.MODELS_KEPT:
                    self._models.clear()
                self._models.add(model.sha256)
        except (JobFailedError, OSError) as error:
            detail = error.detail if isinstance(error, JobFailedError) else name_exception(error)
            raise WorkersUnavailableError(
                f"A worker could not start with {model.label} ({detail}). "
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
        context = multiprocessing.get_context("spawn")
        with self._lock:
            if self._retired:
                raise WorkersUnavailableError(_STOPPED)
            self._pipe, far_end = context.Pipe()
            with far_end:
                arguments = (far_end, os.getpid(), self._memory_mb)
                process = context.Process(target=child.work, args=arguments, daemon=True)
                process.start()
            self._process = process

    def _ask(self, model: Model, options: Options | None, data: bytes, seconds: float) -> Any:
        # Killing the worker also ends a send or a receive that it has left half done.
        overran = threading.Event()
        timer = threading.Timer(seconds, self._kill_overrun, (self._process, overran))
        timer.daemon = True
        timer.start()
        try:
            # A worker with no memory for the bytes hangs up, but says so first.
            with suppress(ConnectionError):
                self._pipe.send((model.sha256, options))
                self._pipe.send_bytes(data)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            code = self.stop()
            if self._retired:
                raise WorkersUnavailableError(_STOPPED) from None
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
