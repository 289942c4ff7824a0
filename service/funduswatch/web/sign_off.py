"""The list of what awaits review, and the forms that sign off, annotate and correct."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from flask import (
    Blueprint,
    abort,
    flash,
    make_response,
    redirect,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from funduswatch.core.errors import RefusedError, StoreUnavailableError
from funduswatch.pipeline.identity import parse_changes
from funduswatch.store import corrections, notes, sign_offs
from funduswatch.store.accounts import Account
from funduswatch.store.database import Database
from funduswatch.store.notes import MAX_NOTE_CHARACTERS, Note
from funduswatch.store.records import ViewRow
from funduswatch.store.sign_offs import Decision, SignOff, StaleFormError
from funduswatch.web.listing import PAGE_RUNS
from funduswatch.web.sign_in import current_account, this_address

_CORRECTABLE = ("patient_id", "patient_issuer", "eye", "taken_at")
_MOST_COUNTED = 1000
_LOCK_WAIT_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Panel:
    """What the sign-off panel shows of one run."""

    sign_off: SignOff | None
    notes: list[Note]
    current_run_id: int
    fingerprint: str
    next_url: str | None
    """Where to go on to, if the user is working through the list."""
    longest_note: int = MAX_NOTE_CHARACTERS


def sign_off(database: Database) -> Blueprint:
    """The routes of the list and of the forms. The gate lets only accounts post."""
    routes = Blueprint("sign_off", __name__)

    @routes.app_template_global()
    def sign_off_panel(run: ViewRow) -> Panel:
        with database.read() as connection:
            return Panel(
                sign_offs.read_sign_off(connection, run["run_id"]),
                notes.read_notes(connection, run["arrival_id"]),
                sign_offs.current_run_id(connection, run["arrival_id"]),
                sign_offs.fingerprint(connection, run),
                _next_url(connection, run) if request.args.get("list") == "review" else None,
            )

    @contextmanager
    def changing(run_id: int) -> Iterator[tuple[Connection, ViewRow, Account]]:
        """One transaction on a run. A refusal rolls it back, and answers with what was typed."""
        account = current_account() or abort(401)
        try:
            with database.write_as_page(_LOCK_WAIT_SECONDS) as connection:
                run = sign_offs.read_run(connection, run_id) or abort(404, "There is no such run.")
                if run["status"] == "forgotten":
                    raise StaleFormError("This photograph has been erased.")
                yield connection, run, account
        except StaleFormError as error:
            _refuse(f"{error} Look at it again.", 409, run_id)
        except RefusedError as error:
            _refuse(str(error), 400, run_id)
        except StoreUnavailableError:
            _refuse("The records are busy or their disk is full. Try again shortly.", 503, run_id)

    @routes.get("/review")
    def awaiting() -> str:
        before = request.args.get("before", type=int)
        with database.read() as connection:
            runs = sign_offs.awaiting_review(connection, before, PAGE_RUNS + 1)
            count = sign_offs.count_awaiting(connection, _MOST_COUNTED + 1)
        has_more = len(runs) > PAGE_RUNS
        return render_template(
            "awaiting.html",
            runs=runs[:PAGE_RUNS],
            count=f"over {_MOST_COUNTED:,}" if count > _MOST_COUNTED else f"{count:,}",
            older=url_for(".awaiting", before=runs[-2]["arrival_id"]) if has_more else None,
            newest=None if before is None else url_for(".awaiting"),
        )

    @routes.post("/runs/<int:run_id>/sign-off")
    def decide(run_id: int) -> ResponseReturnValue:
        with changing(run_id) as (connection, run, account):
            if request.form.get("decision") not in list(Decision):
                raise RefusedError("Choose Accept, Ungradable or Retake.")
            decision = Decision(request.form["decision"])
            sign_offs.require_unchanged(connection, run, request.form.get("seen", ""))
            sign_offs.sign_off(connection, run, decision, account)
            if request.form.get("note", "").strip():
                notes.add_note(connection, run_id, request.form["note"], account)
            if "go_on" not in request.form:
                return _back()
            onward = _next_url(connection, run)
        flash(decision.value, str(run_id))
        return redirect(onward, 303)

    @routes.post("/runs/<int:run_id>/notes")
    def add_note(run_id: int) -> ResponseReturnValue:
        with changing(run_id) as (connection, _, account):
            notes.add_note(connection, run_id, request.form.get("note", ""), account)
        return _back()

    @routes.post("/runs/<int:run_id>/notes/<int:note_id>/erase")
    def erase_note(run_id: int, note_id: int) -> ResponseReturnValue:
        with changing(run_id) as (connection, run, account):
            notes.erase_note(connection, run["arrival_id"], note_id, account)
        notes.clear_traces(database.layout)
        return _back()

    @routes.post("/runs/<int:run_id>/correct")
    def correct(run_id: int) -> ResponseReturnValue:
        with changing(run_id) as (connection, run, account):
            sign_offs.require_unchanged(connection, run, request.form.get("seen", ""))
            changes = parse_changes(*(_edited(run, field) for field in _CORRECTABLE))
            reason = request.form.get("reason", "")
            corrections.correct(connection, run["arrival_id"], changes, account.name, reason)
        return _back()

    return routes


def _edited(run: ViewRow, field: str) -> str | None:
    """What was typed, or None for a field left as it was, which must not count as confirmed."""
    typed = request.form.get(field)
    return None if typed == (run[field] or "") else typed


def _next_url(connection: Connection, run: ViewRow) -> str:
    """The next older photograph that awaits review, or after the last one the list."""
    for following in sign_offs.awaiting_review(connection, run["arrival_id"], 1):
        return url_for("photograph.run", run_id=following["run_id"], list="review")
    return url_for("sign_off.awaiting")


def _back() -> ResponseReturnValue:
    return redirect(f"{this_address()}#sign-off", 303)


def _refuse(text: str, code: int, run_id: int) -> NoReturn:
    page = render_template("not_saved.html", text=text, code=code, run_id=run_id)
    abort(make_response(page, code))
