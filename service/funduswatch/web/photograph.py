"""One photograph's page, which is also its sheet for the chart."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from typing import Any

from flask import Blueprint, abort, render_template, request
from sqlalchemy import Connection

from funduswatch.admin.formatting import EYES, flags_of
from funduswatch.imaging.layers import LAYERS, LEGEND
from funduswatch.measures.catalogue import ZONES
from funduswatch.measures.flags import Flag
from funduswatch.store import patients, records
from funduswatch.store.database import Database
from funduswatch.store.geometry import read_geometry
from funduswatch.store.notes import MAX_NOTE_CHARACTERS, Note, read_notes
from funduswatch.store.records import RunDetail, ViewRow
from funduswatch.store.schema import UNFINISHED, Status
from funduswatch.store.sign_offs import read_sign_off
from funduswatch.store.stored_files import RunFiles, read_run_files
from funduswatch.web import timeline
from funduswatch.web.position import position
from funduswatch.web.readings import read_out

_SOURCES = {
    "dicom": "from DICOM",
    "exif": "from EXIF",
    "path": "from the file's path",
    "picture": "judged from the picture",
    "correction": "corrected",
}
_CORRECTED = {"patient_id": "Patient", "patient_issuer": "Issuer", "eye": "Eye", "taken_at": "Date"}
_MOST_RELATED = 4
_MOST_PRINTED_NOTES = 3


def photograph(database: Database, now: Callable[[], datetime]) -> Blueprint:
    """The route of one run's page. `now` gives the site's time."""
    routes = Blueprint("photograph", __name__)

    @routes.get("/runs/<int:run_id>")
    def run(run_id: int) -> str:
        with database.read() as connection:
            detail = records.read_detail(connection, run_id) or abort(404, "There is no such run.")
            is_done = detail.run["status"] == Status.DONE
            return render_template(
                "run.html",
                detail=detail,
                run=detail.run,
                moment=now(),
                position=position(connection, run_id, request.args, now()),
                may_change=detail.run["status"] in (*UNFINISHED, Status.REJECTED, Status.FAILED),
                sources=_SOURCES,
                eye_source=patients.read_eye_source(connection, run_id),
                corrections=_corrections(connection, detail.run),
                **(_result(connection, detail) if is_done else {}),
            )

    return routes


def _result(connection: Connection, detail: RunDetail) -> dict[str, Any]:
    """What the page shows only of a run that is done."""
    run = detail.run
    files, flags = read_run_files(connection, [run["run_id"]])[0], flags_of(run)
    notes = read_notes(connection, run["arrival_id"])
    return {
        "files": files,
        "flags": flags,
        "related": {flag: _related(connection, run, flag)[:_MOST_RELATED] for flag in flags},
        "geometry": read_geometry(connection, run["run_id"]),
        "layers": _layers(files),
        "colours": LEGEND,
        "zones": ZONES,
        "readings": read_out(detail.measurements, detail.unmeasured),
        "sign_off": read_sign_off(connection, run["run_id"]),
        "notes": notes,
        "printed_notes": _latest_that_fit(notes),
        "file_name": _file_name(run),
    }


def _related(connection: Connection, run: ViewRow, flag: Flag) -> list[ViewRow]:
    """The other photographs that a flag is about."""
    if flag == Flag.TWO_PATIENTS:
        return patients.read_twins(connection, run)
    return patients.read_mismatches(connection, run) if flag == Flag.NOT_SAME_EYE else []


def _layers(files: RunFiles) -> list[str]:
    """The vessels' layers. Without the original, the overlay is shown, which has them drawn in."""
    if not (files.has_result and files.original_kept):
        return []
    return ["arteries", "veins"] if LAYERS["arteries"][0] in files.outputs else ["vessels"]


def _corrections(connection: Connection, run: ViewRow) -> list[ViewRow]:
    """Rows of `history`, each with `changes`: a label, and the values before and after."""
    found = patients.read_corrections(connection, run["arrival_id"])
    states = [*(each["earlier"] for each in found), run]
    for correction, (old, new) in zip(found, pairwise(states), strict=True):
        correction["changes"] = [
            (label, old[key], new[key]) for key, label in _CORRECTED.items() if old[key] != new[key]
        ]
    return found


def _latest_that_fit(notes: list[Note]) -> list[Note]:
    """The sheet has room for one longest note, or for a few short ones. None is ever cut."""
    latest = notes[-_MOST_PRINTED_NOTES:]
    while len(latest) > 1 and sum(len(note.text) for note in latest) > MAX_NOTE_CHARACTERS // 2:
        del latest[0]
    return latest


def _file_name(run: ViewRow) -> str:
    """For the saved PDF, in letters that every file system takes."""
    parts = (run["patient_id"], EYES.get(run["eye"]), timeline.day_of(run), f"run {run['run_id']}")
    return "_".join(re.sub(r"\W+", "-", part)[:64] for part in ("Fundus", *parts) if part)
