"""The pages that list and count photographs: Today, Search and Cameras."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from funduswatch.admin.filters import FilterError, start_of
from funduswatch.admin.formatting import EYES
from funduswatch.admin.status import service_problems
from funduswatch.measures.flags import Flag
from funduswatch.store import records, summaries
from funduswatch.store.database import Database
from funduswatch.store.filters import ANY_FLAG
from funduswatch.store.schema import Status
from funduswatch.store.site import read_heartbeat
from funduswatch.store.stored_files import stored_models
from funduswatch.web.chart import camera_charts
from funduswatch.web.listing import PAGE_RUNS, WHOLE_NAME, Listing

PERIODS_DAYS = (14, 30, 90)


def pages(database: Database, now: Callable[[], datetime]) -> Blueprint:
    """The routes of the pages. `now` gives the site's time."""
    routes = Blueprint("pages", __name__)

    @routes.get("/")
    def today() -> str:
        moment, listing = now(), Listing.named_by("today", request.args)
        with database.read() as connection:
            return render_template(
                "today.html",
                listing=listing,
                day=moment.date(),
                tally=summaries.tally_since(connection, start_of(moment.date())),
                problems=service_problems(database, read_heartbeat(connection), moment)[1],
                **_page(connection, listing, moment),
            )

    @routes.get("/search")
    def search() -> ResponseReturnValue:
        listing = Listing.named_by("search", request.args)
        with database.read() as connection:
            menus = _menus(connection)
            try:
                page, code = _page(connection, listing, now()), 200
            except FilterError as error:
                page, code = {"mistake": error}, 400
        return render_template("search.html", listing=listing, menus=menus, **page), code

    @routes.get("/cameras")
    def cameras() -> str:
        count = request.args.get("days", PERIODS_DAYS[1], type=int)
        if count not in PERIODS_DAYS:
            abort(400, f"The period must be one of {PERIODS_DAYS} days.")
        last = now().date()
        days = [last - timedelta(back) for back in reversed(range(count))]
        with database.read() as connection:
            tallies = {
                day: summaries.tally_by_camera(
                    connection, start_of(day), start_of(day + timedelta(1))
                )
                for day in days
            }

        def counted_url(camera: str | None, **outcome: str) -> str:
            typed = {"camera": WHOLE_NAME + (camera or ""), **outcome}
            return Listing("search", typed | {"since": str(days[0]), "until": str(last)}).url()

        return render_template(
            "cameras.html",
            charts=camera_charts(tallies),
            count=count,
            periods=PERIODS_DAYS,
            counted_url=counted_url,
        )

    @routes.app_errorhandler(FilterError)
    def refuse_filter(error: FilterError) -> ResponseReturnValue:
        return render_template("error.html", title="That filter does not work", text=error), 400

    return routes


def _menus(connection: Connection) -> dict[str, dict[str, str]]:
    """The entries of each menu of Search, as text by value."""
    statuses = {str(status): status.capitalize() for status in Status}
    cameras = {WHOLE_NAME + name: name for name in summaries.camera_names(connection)}
    return {
        "status": {"rejected,failed": "Without a result"} | statuses | {"done": "With a result"},
        "flag": {ANY_FLAG: "Any flag"} | {str(flag): flag.label for flag in Flag},
        "eye": EYES,
        "camera": cameras | {WHOLE_NAME: "Not recorded"},
        "model": {model: model for model in sorted(stored_models(connection).values())},
    }


def _page(connection: Connection, listing: Listing, now: datetime) -> dict[str, Any]:
    wanted = replace(listing.wanted(now), before_run=request.args.get("before", type=int))
    runs = list(records.find_runs(connection, wanted, PAGE_RUNS + 1))
    return {
        "runs": runs[:PAGE_RUNS],
        "older": listing.url(runs[-2][wanted.id_column]) if len(runs) > PAGE_RUNS else None,
        "newest": listing.url() if wanted.before_run else None,
    }
