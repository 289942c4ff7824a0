"""Warm worker processes on this machine, with a deadline and a memory limit for each job.

Each worker has a pipe and a thread to itself. In the pools of the standard library and of Pebble
the workers share a locked pipe, so one that is killed at the wrong moment takes the others' jobs
with it.
"""

import os
import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.util import find_spec

from funduswatch.core.settings import Settings, SettingsError
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.workers.process import STOPPED, WorkerProcess
from funduswatch.workers.protocol import Workers, WorkersUnavailableError


def count_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class _Job:
    future: Future[Result | Refusal]
    data: bytes
    models: ModelSet
    options: Options


class LocalWorkers:
    """`count` processes, or one for each core if it is 0. They never outlive this process."""

    def __init__(self, count: int = 0, deadline_seconds: float = 120, memory_mb: int = 4096):
        self.count = count or count_cores()
        self._deadline_seconds = deadline_seconds
        self._jobs: queue.SimpleQueue[_Job | ModelSet | None] = queue.SimpleQueue()
        self._warmed: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._everyone = threading.Barrier(self.count)
        self._closing = threading.Lock()
        self._closed = False
        self._workers = [WorkerProcess(memory_mb) for _ in range(self.count)]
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

    def warm(self, models: ModelSet) -> None:
        for _ in self._workers:
            self._put(models)
        for error in [self._warmed.get() for _ in self._workers]:
            if error:
                raise error

    def submit(self, data: bytes, models: ModelSet, options: Options) -> Future[Result | Refusal]:
        job = _Job(Future(), data, models, options)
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

    def _put(self, job: _Job | ModelSet) -> None:
        with self._closing:
            if self._closed:
                raise WorkersUnavailableError(STOPPED)
            self._jobs.put(job)

    def _feed(self, worker: WorkerProcess) -> None:
        # The kernel kills a worker when the thread that started it ends, so start it only here.
        while (job := self._jobs.get()) is not None:
            if isinstance(job, ModelSet):
                self._warm_one(worker, job)
            elif job.future.set_running_or_notify_cancel():
                try:
                    job.future.set_result(
                        worker.analyse(job.data, job.models, job.options, self._deadline_seconds)
                    )
                except Exception as error:
                    job.future.set_exception(error)
            del job
        worker.stop()

    def _warm_one(self, worker: WorkerProcess, models: ModelSet) -> None:
        try:
            # Holds each thread until all have a request, so that none takes two.
            self._everyone.wait()
            worker.load(models)
        except threading.BrokenBarrierError:
            self._warmed.put(WorkersUnavailableError(STOPPED))
        except Exception as error:
            self._warmed.put(error)
        else:
            self._warmed.put(None)


def start_workers(settings: Settings) -> Workers:
    """The cluster's workers if the settings name a scheduler, and else local processes."""
    if settings.cluster_scheduler:
        if not find_spec("distributed"):
            raise SettingsError(
                "cluster_scheduler is set, but the extra `cluster` is not installed. "
                'Install it with: pip install ".[cluster]"'
            )
        from funduswatch.workers.cluster import ClusterWorkers

        return ClusterWorkers(settings)
    return LocalWorkers(settings.workers, settings.job_seconds, settings.worker_memory_mb)
