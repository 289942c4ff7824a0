"""A patient's page, and any two of that patient's photographs together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from funduswatch.admin.formatting import patient_name
from funduswatch.pipeline.comparison import Comparison
from funduswatch.store.comparisons import read_comparison
from funduswatch.store.database import Database
from funduswatch.store.patients import PlaceholderError, read_pair, read_photographs
from funduswatch.store.records import ViewRow
from funduswatch.web import timeline, trends

PAGE_PHOTOGRAPHS = 48
_MOST_STEPS = 3
_NO_PAIR = "Only two current results of one patient can be compared."


@dataclass(frozen=True)
class _Eye:
    side: str | None
    count: int
    visits: list[ViewRow]
    """The photograph that stands for each visit, earliest first."""
    trends: trends.Trends
    steps: list[tuple[ViewRow, ViewRow, Comparison | None]]
    pair: Sequence[ViewRow]
    """The two photographs to compare first, or none if there are not two."""


def patient(database: Database) -> Blueprint:
    """The routes of a patient's page and of two visits."""
    routes = Blueprint("patient", __name__)

    @routes.get("/patient")
    def page() -> str:
        patient_id, issuer = request.args.get("id", ""), request.args.get("issuer") or None
        with database.read() as connection:
            found = read_photographs(connection, patient_id, issuer, trends.KEYS)
            photographs = timeline.distinct(found) or abort(404, "There is no such patient.")
            eyes = [_eye(connection, side, photographs) for side in timeline.SIDES]
        last = (len(photographs) - 1) // PAGE_PHOTOGRAPHS + 1
        number = min(max(request.args.get("page", 1, type=int), 1), last)
        shown = photographs[(number - 1) * PAGE_PHOTOGRAPHS : number * PAGE_PHOTOGRAPHS]

        def link(to: int) -> str:
            return url_for(".page", id=patient_id, issuer=issuer, page=to, _anchor="visits")

        return render_template(
            "patient.html",
            timeline=timeline,
            patient=photographs[0],
            names=list(
                {name.casefold(): name for name in map(patient_name, found) if name}.values()
            ),
            count=len(photographs),
            days=list(filter(None, timeline.by_visit(photographs))),
            eyes=[eye for eye in eyes if eye.side or eye.count],
            visits=timeline.by_visit(shown),
            charted={each["run_id"] for eye in eyes for each in eye.visits},
            list_query=_list_query(photographs[0]),
            newer=link(number - 1) if number > 1 else None,
            older=link(number + 1) if number < last else None,
        )

    @routes.get("/runs/<int:run_id>/compare/<int:other_run_id>")
    def pair(run_id: int, other_run_id: int) -> str:
        with database.read() as connection:
            first, second, comparison = compared_pair(connection, run_id, other_run_id)
            found = read_photographs(connection, first["patient_id"], first["patient_issuer"])
        listed = {run_id, other_run_id, *(each["run_id"] for each in timeline.distinct(found))}
        return render_template(
            "pair.html",
            timeline=timeline,
            first=first,
            second=second,
            comparison=comparison,
            choices=[p for p in found if p["status"] == "done" and p["run_id"] in listed],
            list_query=_list_query(first),
        )

    @routes.get("/compare")
    def pick() -> ResponseReturnValue:
        first, second = (request.args.get(name, 0, type=int) for name in ("first", "second"))
        return redirect(url_for(".pair", run_id=max(first, 0), other_run_id=max(second, 0)))

    routes.app_errorhandler(PlaceholderError)(
        lambda error: (render_template("error.html", title="Too many to show", text=error), 422)
    )
    return routes


def compared_pair(
    connection: Connection, run_id: int, other_run_id: int
) -> tuple[ViewRow, ViewRow, Comparison | None]:
    """Two rows of `photographs` and their comparison. Aborts unless they are of one patient."""
    first, second = read_pair(connection, run_id, other_run_id) or abort(404, _NO_PAIR)
    return first, second, _compare(connection, first, second)


def _compare(connection: Connection, first: ViewRow, second: ViewRow) -> Comparison | None:
    return read_comparison(connection, first["arrival_id"], second["arrival_id"])


def _eye(connection: Connection, side: str | None, photographs: Sequence[ViewRow]) -> _Eye:
    own = [each for each in photographs if each["eye"] == side]
    # Photographs without a side may be of either eye, so they make no series.
    visits = timeline.one_for_each_visit(own) if side else []
    pairs = list(pairwise(visits))[::-1][:_MOST_STEPS]
    if len(visits) > 2:
        pairs.append((visits[0], visits[-1]))
    done = [each for each in own if each["status"] == "done"]
    return _Eye(
        side,
        len(own),
        visits,
        trends.trends_of(visits),
        [(a, b, _compare(connection, a, b)) for a, b in pairs],
        pairs[0] if pairs else done[1::-1] if len(done) > 1 else (),
    )


def _list_query(photograph: ViewRow) -> dict[str, str | None]:
    """What makes Older and Newer stay with this patient."""
    return {"patient": photograph["patient_id"], "issuer": photograph["patient_issuer"]}
