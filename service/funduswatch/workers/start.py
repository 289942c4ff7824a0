"""Chooses the workers that the settings ask for."""

from funduswatch.settings import Settings
from funduswatch.workers.local import LocalWorkers
from funduswatch.workers.seam import Workers


def start_workers(settings: Settings) -> Workers:
    return LocalWorkers(settings.workers, settings.job_seconds, settings.worker_memory_mb)
