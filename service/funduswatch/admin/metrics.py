"""The status as a text file for node_exporter's textfile collector."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from funduswatch.admin.status import Level, StatusReport

# Name, help text, and either a value or a label with the value for each of its own.
_Metric = tuple[str, str, float | tuple[str, Mapping[str, float]]]


def write_metrics(path: Path, status: StatusReport | None, now: datetime) -> None:
    """Replace the file in one step. `status` is None if the records could not be read."""
    registry = CollectorRegistry()
    for name, text, value in _metrics(status, now):
        if isinstance(value, tuple):
            gauge = Gauge(f"funduswatch_{name}", text, [value[0]], registry=registry)
            for label, number in value[1].items():
                gauge.labels(label).set(number)
        else:
            Gauge(f"funduswatch_{name}", text, registry=registry).set(value)
    # node_exporter runs as another user, and nothing here is private.
    umask = os.umask(0o022)
    try:
        write_to_textfile(str(path), registry)
    finally:
        os.umask(umask)


def _metrics(status: StatusReport | None, now: datetime) -> Iterator[_Metric]:
    yield "checked_timestamp_seconds", "When this file was written.", now.timestamp()
    yield "up", "1 if the service is alive.", bool(status and status.alive)
    level = status.level if status else Level.UNKNOWN
    yield "status", "0 ok, 1 warning, 2 critical, 3 unknown.", level
    if status is None:
        return
    yield "problem", "1 for each part in trouble.", ("part", {p.part: 1 for p in status.problems})
    backlog = {key: getattr(status.backlog, key) for key in ("waiting", "queued", "running")}
    yield "backlog_files", "Files that are not finished.", ("status", backlog)
    age_seconds = status.backlog_age_seconds or 0
    yield "backlog_age_seconds", "Age of the oldest queued arrival.", age_seconds
    yield "last_day_files", "Arrivals in 24 hours.", ("outcome", asdict(status.last_24_hours))
    free = {name: disk.free_bytes for name, disk in status.disks.items()}
    yield "disk_free_bytes", "Free space.", ("folder", free)
    days = {name: d.days_left for name, d in status.disks.items() if d.days_left is not None}
    yield "disk_days_left", "Days until the disk is full.", ("folder", days)
    times = {k: datetime.fromisoformat(at).timestamp() for k, at in status.last_good.items() if at}
    yield "last_good_timestamp_seconds", "The last good backup and verification.", ("task", times)
    arrivals = status.last_arrivals.items()
    times = {camera: datetime.fromisoformat(at).timestamp() for camera, at in arrivals if at}
    yield "last_arrival_timestamp_seconds", "Each camera's latest file.", ("camera", times)
    yield (
        "model_info",
        "Each active model.",
        ("model", dict.fromkeys(status.active_models.values(), 1)),
    )
    if status.service and status.service.last_scan_at:
        scanned = datetime.fromisoformat(status.service.last_scan_at).timestamp()
        yield "last_scan_timestamp_seconds", "The last good scan of the incoming folder.", scanned
