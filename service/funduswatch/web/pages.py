"""The pages: today, search, one image, and the cameras."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from funduswatch.admin.filters import FilterError, parse_filter, start_of
from funduswatch.admin.formatting import EYES
from funduswatch.admin.status import service_problems
from funduswatch.measures.flags import Flag
from funduswatch.store import records, summaries
from funduswatch.store.database import Database
from funduswatch.store.filters import ANY_FLAG, RunFilter
from funduswatch.store.schema import Status
from funduswatch.store.site import read_heartbeat
from funduswatch.store.stored_files import read_run_files, stored_models
from funduswatch.web.chart import camera_charts

PAGE_RUNS = 48
PERIODS_DAYS = (14, 30, 90)
_FIELDS = ("search", "patient", "since", "until", "status", "flag", "eye", "camera", "model")
# What staff look after. The rest is one filter away.
_EVERYDAY = (
    Status.WAITING,
    Status.QUEUED,
    Status.RUNNING,
    Status.DONE,
    Status.REJECTED,
    Status.FAILED,
)


def pages(database: Database, now: Callable[[], datetime]) -> Blueprint:
    """The routes of the pages. `now` gives the site's time."""
    routes = Blueprint("pages", __name__)

    @routes.get("/")
    def today() -> str:
        moment = now()
        typed = _typed(("status", "flag"))
        wanted = _filter(typed, moment)
        wanted = replace(
            wanted,
            since=start_of(moment.date()),
            status=wanted.status or _EVERYDAY,
            arrivals_only=True,
        )
        with database.read() as connection:
            return render_template(
                "today.html",
                day=moment.date(),
                tally=summaries.tally_since(connection, start_of(moment.date())),
                problems=service_problems(database, read_heartbeat(connection), moment)[1],
                **_page(connection, wanted, typed),
            )

    @routes.get("/search")
    def search() -> ResponseReturnValue:
        typed = _typed(_FIELDS)
        with database.read() as connection:
            choices = _choices(sorted(stored_models(connection).values()))
            try:
                page = _page(connection, _filter(typed, now()), typed)
            except FilterError as error:
                return render_template(
                    "search.html", typed=typed, mistake=error, choices=choices
                ), 400
        return render_template("search.html", **page, choices=choices)

    @routes.get("/runs/<int:run_id>")
    def run(run_id: int) -> str:
        with database.read() as connection:
            detail = records.read_detail(connection, run_id) or abort(404, "There is no such run.")
            older, newer = records.neighbours(connection, run_id, _EVERYDAY)
            files = read_run_files(connection, [run_id])[0]
        return render_template(
            "run.html", detail=detail, run=detail.run, files=files, older=older, newer=newer
        )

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
        return render_template(
            "cameras.html", charts=camera_charts(tallies), count=count, periods=PERIODS_DAYS
        )

    routes.register_error_handler(
        FilterError,
        lambda error: (
            render_template("error.html", title="That filter does not work", text=error),
            400,
        ),
    )
    return routes


def _choices(models: list[str]) -> dict[str, tuple[str, dict[str, str]]]:
    """Each menu's field, with its label and its entries."""
    statuses = {str(status): status.capitalize() for status in Status}
    return {
        "status": ("Outcome", {"rejected,failed": "Without a result"} | statuses),
        "flag": ("Flag", {ANY_FLAG: "Any flag"} | {str(flag): flag.label for flag in Flag}),
        "eye": ("Eye", EYES),
        "model": ("Model", {model: model for model in models}),
    }


def _typed(fields: tuple[str, ...]) -> dict[str, str]:
    return {key: text for key in fields if (text := request.args.get(key, "").strip())}


def _filter(typed: dict[str, str], now: datetime) -> RunFilter:
    return replace(parse_filter(typed, now), before_run=request.args.get("before", type=int))


def _page(connection: Connection, wanted: RunFilter, typed: dict[str, Any]) -> dict[str, Any]:
    runs = list(records.find_runs(connection, wanted, PAGE_RUNS + 1))
    endpoint = str(request.endpoint)
    has_more = len(runs) > PAGE_RUNS
    return {
        "typed": typed,
        "runs": runs[:PAGE_RUNS],
        "older": url_for(endpoint, **typed, before=runs[-2]["run_id"]) if has_more else None,
        "newest": url_for(endpoint, **typed) if wanted.before_run else None,
    }
