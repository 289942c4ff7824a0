"""Pictures, by run id only. Each is checked against its recorded hash before it is shown."""

import threading
from functools import lru_cache
from pathlib import Path

from flask import Blueprint, Response, abort

from funduswatch.admin.files import read_recorded, result_folder
from funduswatch.core.settings import Settings
from funduswatch.imaging.encode import thumbnail_jpeg
from funduswatch.pipeline.metadata import Refusal
from funduswatch.store.database import Database
from funduswatch.store.stored_files import RunFiles, read_run_files
from funduswatch.workers.protocol import JobFailedError
from funduswatch.workers.single import PhotographDecoder

_THUMBNAIL_PX = 400
_THUMBNAILS_KEPT = 1000
_MISSING = "This picture is no longer there, or has been altered."


def pictures(settings: Settings, database: Database) -> Blueprint:
    """The routes of each run's thumbnail, overlay and photograph."""
    routes = Blueprint("pictures", __name__, url_prefix="/runs/<int:run_id>")
    decoder = PhotographDecoder(settings.job_seconds, settings.worker_memory_mb)
    # One original at a time bounds the memory.
    decoding = threading.Lock()

    def finished(run_id: int) -> RunFiles:
        with database.read() as connection:
            runs = read_run_files(connection, [run_id])
        return runs[0] if runs and runs[0].status == "done" else abort(404, _MISSING)

    def overlay_of(run_id: int) -> tuple[Path, str]:
        if not (run := finished(run_id)).has_result:
            abort(404, _MISSING)
        return result_folder(settings, run) / "overlay.jpg", run.outputs["overlay.jpg"]

    @lru_cache(_THUMBNAILS_KEPT)
    def small(path: Path, sha256: str) -> bytes:
        return thumbnail_jpeg(_read(path, sha256), _THUMBNAIL_PX)

    @routes.get("/thumbnail.jpg")
    def thumbnail(run_id: int) -> Response:
        return _jpeg(small(*overlay_of(run_id)))

    @routes.get("/overlay.jpg")
    def overlay(run_id: int) -> Response:
        return _jpeg(_read(*overlay_of(run_id)))

    @routes.get("/photograph.jpg")
    def photograph(run_id: int) -> Response:
        run = finished(run_id)
        if not (run.original_kept and run.source_sha256):
            abort(404, _MISSING)
        with decoding:
            data = _read(database.layout.original(run.source_sha256), run.source_sha256)
            try:
                shown = decoder.to_jpeg(data)
            except JobFailedError as error:
                abort(503, str(error))
        return abort(422, shown.message) if isinstance(shown, Refusal) else _jpeg(shown)

    return routes


def _read(path: Path, sha256: str) -> bytes:
    return read_recorded(path, sha256) or abort(404, _MISSING)


def _jpeg(data: bytes) -> Response:
    return Response(data, mimetype="image/jpeg")
