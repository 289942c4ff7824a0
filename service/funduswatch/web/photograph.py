"""One photograph's page."""

from collections.abc import Callable
from datetime import datetime

from flask import Blueprint, abort, render_template

from funduswatch.core.settings import Settings
from funduswatch.store import records
from funduswatch.store.database import Database
from funduswatch.store.stored_files import read_run_files


def photograph(settings: Settings, database: Database, now: Callable[[], datetime]) -> Blueprint:
    """The routes of one run's page. `now` gives the site's time."""
    routes = Blueprint("photograph", __name__, url_prefix="/runs/<int:run_id>")

    @routes.get("")
    def run(run_id: int) -> str:
        with database.read() as connection:
            detail = records.read_detail(connection, run_id) or abort(404, "There is no such run.")
            files = read_run_files(connection, [run_id])[0]
        return render_template("run.html", detail=detail, run=detail.run, files=files)

    return routes
