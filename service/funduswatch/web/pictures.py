"""Pictures, by run id only. Each is checked against its recorded hash before it is shown.

A picture that is gone for good answers 404, and one that may load at another try answers 503.
"""

import csv
import io
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from flask import Blueprint, Response, abort, render_template
from werkzeug.exceptions import NotFound, UnprocessableEntity

from funduswatch.admin.files import fault_of, read_recorded, result_folder
from funduswatch.core.settings import Settings
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.encode import encode_jpeg, thumbnail_jpeg
from funduswatch.imaging.layers import LAYERS, layer_png
from funduswatch.imaging.overlay import ARTERY_COLOUR, VEIN_COLOUR
from funduswatch.measures.segments import SEGMENTS_FILE
from funduswatch.pipeline.comparison import align
from funduswatch.pipeline.metadata import Refusal
from funduswatch.store.database import Database
from funduswatch.store.geometry import read_geometry
from funduswatch.store.stored_files import RunFiles, read_run_files
from funduswatch.web.patient import compared_pair
from funduswatch.workers.protocol import JobFailedError
from funduswatch.workers.single import PhotographDecoder

_THUMBNAIL_PX = 400
_THUMBNAILS_KEPT = 1000
_MISSING = "This picture is no longer there, or has been altered."


class _Shelf:
    """Reads a run's pictures, or aborts the request."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._decoder = PhotographDecoder(settings.job_seconds, settings.worker_memory_mb)
        # One original at a time bounds the memory.
        self.decoding = threading.RLock()

    def finished(self, run_id: int) -> RunFiles:
        with self._database.read() as connection:
            runs = read_run_files(connection, [run_id])
        return runs[0] if runs and runs[0].status == "done" else abort(404, _MISSING)

    def output(self, run_id: int, name: str) -> bytes:
        run = self.finished(run_id)
        if not (run.has_result and name in run.outputs):
            abort(404, _MISSING)
        return _read(result_folder(self._settings, run) / name, run.outputs[name])

    def overlay(self, run_id: int) -> bytes:
        return self.output(run_id, "overlay.jpg")

    def original(self, run_id: int) -> bytes:
        """The photograph as a JPEG of the size of its masks."""
        run = self.finished(run_id)
        if not (run.original_kept and run.source_sha256):
            abort(404, _MISSING)
        with self.decoding:
            data = _read(self._database.layout.original(run.source_sha256), run.source_sha256)
            try:
                shown = self._decoder.to_jpeg(data)
            except JobFailedError as error:
                abort(503, str(error))
        return abort(422, shown.message) if isinstance(shown, Refusal) else shown

    def shown(self, run_id: int) -> bytes:
        """The original, or the overlay once that is all there is."""
        return _either(self.original, self.overlay, run_id)


def pictures(settings: Settings, database: Database) -> Blueprint:
    """The routes of each run's thumbnail, overlay, photograph and layers, and of aligned ones."""
    routes = Blueprint("pictures", __name__, url_prefix="/runs/<int:run_id>")
    shelf = _Shelf(settings, database)

    @lru_cache(_THUMBNAILS_KEPT)
    def small(run_id: int, _has_result: bool) -> bytes:
        return thumbnail_jpeg(_either(shelf.overlay, shelf.original, run_id), _THUMBNAIL_PX)

    @routes.get("/thumbnail.jpg")
    def thumbnail(run_id: int) -> Response:
        # The records come first, so that what has expired or been forgotten is not served again.
        run = shelf.finished(run_id)
        if not (run.has_result or run.original_kept):
            abort(404, _MISSING)
        return _jpeg(small(run_id, run.has_result))

    @routes.get("/overlay.jpg")
    def overlay(run_id: int) -> Response:
        return _jpeg(shelf.overlay(run_id))

    @routes.get("/photograph.jpg")
    def photograph(run_id: int) -> Response:
        return _jpeg(shelf.original(run_id))

    @routes.get("/shown.jpg")
    def shown(run_id: int) -> Response:
        return _jpeg(shelf.shown(run_id))

    @routes.get("/compare/<int:other_run_id>/aligned.jpg")
    def aligned(run_id: int, other_run_id: int) -> Response:
        with database.read() as connection:
            comparison = compared_pair(connection, run_id, other_run_id)[2]
            frame = read_geometry(connection, run_id)
        if not (comparison and comparison.same_eye and frame):
            abort(404, "These photographs cannot be aligned.")
        with shelf.decoding:
            # This JPEG is the service's own work, so it may be decoded in this process.
            rgb = decode_image(shelf.shown(other_run_id)).rgb
            moved = align(rgb, comparison, (frame.height_px, frame.width_px))
            return _jpeg(encode_jpeg(moved, quality=92))

    @routes.get(f"/<any({', '.join(LAYERS)}):name>.png")
    def layer(run_id: int, name: str) -> Response:
        file, colours = LAYERS[name]
        return Response(layer_png(shelf.output(run_id, file), colours), mimetype="image/png")

    @routes.get("/<any(equivalents, equivalents_temporal):name>.svg")
    def equivalents(run_id: int, name: str) -> Response:
        form = name.removeprefix("equivalents")
        colours = {f"crae{form}": ARTERY_COLOUR, f"crve{form}": VEIN_COLOUR}
        table = csv.DictReader(io.StringIO(shelf.output(run_id, SEGMENTS_FILE).decode()))
        vessels = [
            (row["centre_line_px"], float(row["calibre_px"] or 1), colours[equivalent])
            for row in table
            for equivalent in row.get("equivalents", "").split()
            if equivalent in colours
        ]
        with database.read() as connection:
            geometry = read_geometry(connection, run_id)
        drawing = render_template("equivalents.svg", vessels=vessels, geometry=geometry)
        return Response(drawing, mimetype="image/svg+xml")

    return routes


def _either(first: Callable[[int], bytes], second: Callable[[int], bytes], run_id: int) -> bytes:
    try:
        return first(run_id)
    except (NotFound, UnprocessableEntity):
        return second(run_id)


def _read(path: Path, sha256: str) -> bytes:
    if (data := read_recorded(path, sha256)) is None:
        if fault_of(path, sha256) in ("missing", "altered"):
            abort(404, _MISSING)
        abort(503, "This picture cannot be read at the moment.")
    return data


def _jpeg(data: bytes) -> Response:
    return Response(data, mimetype="image/jpeg")
