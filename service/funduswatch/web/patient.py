"""A patient's page."""

from collections.abc import Callable
from datetime import datetime

from flask import Blueprint, redirect, request, url_for
from flask.typing import ResponseReturnValue

from funduswatch.core.settings import Settings
from funduswatch.store.database import Database


def patient(settings: Settings, database: Database, now: Callable[[], datetime]) -> Blueprint:
    """The routes of a patient's page. `now` gives the site's time."""
    routes = Blueprint("patient", __name__, url_prefix="/patient")

    @routes.get("")
    def page() -> ResponseReturnValue:
        return redirect(url_for("pages.search", patient=request.args.get("id")))

    return routes
