"""Chooses the workers that the settings ask for."""

from importlib.util import find_spec

from funduswatch.settings import Settings, SettingsError
from funduswatch.workers.local import LocalWorkers
from funduswatch.workers.seam import Workers


def start_workers(settings: Settings) -> Workers:
    if settings.cluster_scheduler:
        if not find_spec("distributed"):
            raise SettingsError(
                "cluster_scheduler is set, but the extra `cluster` is not installed. "
                'Install it with: pip install ".[cluster]"'
            )
        from funduswatch.workers.cluster import ClusterWorkers

        return ClusterWorkers(settings)
    return LocalWorkers(settings.workers, settings.job_seconds, settings.worker_memory_mb)
