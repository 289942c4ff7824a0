"""What runs inside a dask worker.

A worker gets jobs only for a dask resource that it holds, and takes a model set's resource only
once it has those models ready and runs our version. So the scheduler itself passes the others over.
"""

import asyncio
import logging
import os
import threading
from dataclasses import dataclass
from typing import Any

from distributed import Status, WorkerPlugin

import funduswatch
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.workers.protocol import JobFailedError

_models: dict[str, ModelSet] = {}


def resource_name(version: str, models_sha256: str) -> str:
    """The dask resource that a worker holds once it has this build and set of models."""
    return f"funduswatch-{version}-{models_sha256}"


class ModelPlugin(WorkerPlugin):
    """Carries a set of models to every worker, present and future, once."""

    idempotent = True

    def __init__(self, version: str, models: ModelSet) -> None:
        self.name = resource_name(version, models.sha256)
        self.version = version
        self.models = models

    async def setup(self, worker: Any) -> None:
        if self.version != funduswatch.__version__:
            logging.getLogger("distributed.worker").error(
                "This worker gets no images: it has funduswatch %s, and the client has %s.",
                funduswatch.__version__,
                self.version,
            )
            return
        await asyncio.to_thread(_load, self.models)
        await worker.set_resources(**{self.name: worker.state.nthreads})
        if worker.status == Status.running:
            # The scheduler looks again at waiting jobs when a worker resumes, but not when it
            # gains a resource.
            worker.status = Status.paused
            worker.status = Status.running


def _load(models: ModelSet) -> None:
    import cv2

    from funduswatch.pipeline.worker import warm_up

    cv2.setNumThreads(1)
    warm_up(models)
    _models[models.sha256] = models


@dataclass(frozen=True, repr=False)  # dask logs a task's arguments.
class Job:
    data: bytes
    models_sha256: str
    options: Options
    deadline_seconds: float


def run_job(job: Job) -> Result | Refusal | JobFailedError:
    """Run `process_image`. A failure is returned, because dask would log a raised error's text."""
    from funduswatch.pipeline.worker import process_image
    from funduswatch.workers.failure import as_job_failure

    # A thread cannot be stopped, so an overrun ends the process, and dask's nanny starts another.
    timer = threading.Timer(job.deadline_seconds, os._exit, (1,))
    timer.start()
    try:
        return process_image(job.data, _models[job.models_sha256], job.options)
    except Exception as error:
        return as_job_failure(error)
    finally:
        timer.cancel()
