"""What runs inside a dask worker.

A worker gets jobs only for a dask resource that it holds, and takes a model's resource only once
it has that model ready and runs our version. So the scheduler itself passes the others over.
"""

import asyncio
import logging
import os
import threading
from dataclasses import dataclass
from typing import Any

from distributed import Status, WorkerPlugin

import funduswatch
from funduswatch.analysis.facts import Options, Refusal, Result
from funduswatch.forest.model import Model, read_model
from funduswatch.workers.seam import JobFailedError

_models: dict[str, Model] = {}


def resource_name(version: str, model_sha256: str) -> str:
    return f"funduswatch-{version}-{model_sha256}"


class ModelPlugin(WorkerPlugin):
    """Carries a model to every worker, present and future, once."""

    idempotent = True

    def __init__(self, version: str, model: Model) -> None:
        self.name = resource_name(version, model.sha256)
        self.version = version
        self.model_data = model.data

    async def setup(self, worker: Any) -> None:
        if self.version != funduswatch.__version__:
            logging.getLogger("distributed.worker").error(
                "This worker gets no images: it has funduswatch %s, and the client has %s.",
                funduswatch.__version__,
                self.version,
            )
            return
        await asyncio.to_thread(_load, self.model_data)
        await worker.set_resources(**{self.name: worker.state.nthreads})
        if worker.status == Status.running:
            # The scheduler looks again at waiting jobs when a worker resumes, but not when it
            # gains a resource.
            worker.status = Status.paused
            worker.status = Status.running


def _load(model_data: bytes) -> None:
    import cv2

    from funduswatch.analysis.worker import warm_up

    cv2.setNumThreads(1)
    model = read_model(model_data)
    warm_up(model)
    _models[model.sha256] = model


@dataclass(frozen=True, repr=False)  # dask logs a task's arguments.
class Job:
    data: bytes
    model_sha256: str
    options: Options
    deadline_seconds: float


def run_job(job: Job) -> Result | Refusal | JobFailedError:
    """Returns its errors, because dask would log their text, which can quote the file."""
    from funduswatch.analysis.worker import process_image
    from funduswatch.workers.failure import as_job_failure

    # A thread cannot be stopped, so an overrun ends the process, and dask's nanny starts another.
    timer = threading.Timer(job.deadline_seconds, os._exit, (1,))
    timer.start()
    try:
        return process_image(job.data, _models[job.model_sha256], job.options)
    except Exception as error:
        return as_job_failure(error)
    finally:
        timer.cancel()
