"""Where a photograph stands in the list from which it was opened."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from flask import url_for
from sqlalchemy import Connection

from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.patients import read_photographs
from funduswatch.store.records import ViewRow, find_runs
from funduswatch.web.listing import FIELDS, PAGE_RUNS, Listing
from funduswatch.web.timeline import distinct

# Counting further would slow the page, and tell nobody much.
_MOST_COUNTED = 1000


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class Position:
    list_name: str
    list_url: str
    label: str
    """Such as "3 of 14". Empty if the photograph is not in the list, or no longer."""
    newer_url: str | None
    older_url: str | None


def position(
    connection: Connection, run_id: int, args: Mapping[str, str], now: datetime
) -> Position:
    """The place of a run, which must exist, in the list that the query string `args` names.

    That is `list` with its fields, else the page of `patient` and `issuer`, else all of Search.
    Raises FilterError.
    """
    if args.get("list") == "review":
        # That list shrinks as it is worked through, so the sign-off panel leads on by itself.
        return Position("To review", url_for("sign_off.awaiting"), "", None, None)
    (run,) = find_runs(connection, RunFilter(run_ids=(run_id,)))
    if args.get("list") not in FIELDS and args.get("patient"):
        return _among_visits(connection, run, args["patient"], args.get("issuer") or None)
    listing = Listing.named_by("today" if args.get("list") == "today" else "search", args)
    return _in_listing(connection, run, listing, listing.wanted(now))


def _in_listing(
    connection: Connection, run: ViewRow, listing: Listing, wanted: RunFilter
) -> Position:
    own = run[wanted.id_column]
    from_own, below = replace(wanted, after_run=own - 1), replace(wanted, before_run=own)
    newer = list(matching_ids(connection, from_own, _MOST_COUNTED + 1, lowest_first=True))
    older = list(matching_ids(connection, below, _MOST_COUNTED))
    label = _label(len(newer), len(newer) + len(older)) if own in newer else ""
    newer = [each for each in newer if each != own]

    def url(ids: list[int]) -> str | None:
        if not ids:
            return None
        only = RunFilter(photographs=wanted.photographs, before_run=ids[0] + 1)
        (neighbour,) = find_runs(connection, only, 1)
        return _run_url(neighbour, listing.query)

    back = listing.url(own + 1 if len(newer) >= PAGE_RUNS else None, f"run-{run['run_id']}")
    return Position(listing.name.capitalize(), back, label, url(newer), url(older))


def _among_visits(
    connection: Connection, run: ViewRow, patient: str, issuer: str | None
) -> Position:
    rows = distinct(read_photographs(connection, patient, issuer))
    back = url_for("patient.page", id=patient, issuer=issuer)
    arrivals = [row["arrival_id"] for row in rows]
    if run["arrival_id"] not in arrivals:
        return Position("Patient", back, "", None, None)
    place = arrivals.index(run["arrival_id"])
    query = {"patient": patient, "issuer": issuer}
    newer, older = (
        _run_url(rows[other], query) if 0 <= other < len(rows) else None
        for other in (place - 1, place + 1)
    )
    return Position("Patient", back, _label(place + 1, len(rows)), newer, older)


def _label(number: int, count: int) -> str:
    which = f"{number:,}" if number <= _MOST_COUNTED else "One"
    total = f"{count:,}" if count <= _MOST_COUNTED else f"over {_MOST_COUNTED:,}"
    return f"{which} of {total}"


def _run_url(run: ViewRow, query: Mapping[str, Any]) -> str:
    return url_for("photograph.run", run_id=run["run_id"], **query)
