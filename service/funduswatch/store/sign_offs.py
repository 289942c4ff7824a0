"""A named user's decision on one result, and the photographs that still await one.

`sign_offs` keeps every decision. `runs.sign_off_id` names the one in force, so a newer run starts
without one, and a correction takes it away.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, insert, select, update

from funduswatch.core.errors import RefusedError
from funduswatch.store.accounts import Account
from funduswatch.store.history import record_event
from funduswatch.store.records import ViewRow, rows
from funduswatch.store.schema import events, runs, sign_offs, users

_AWAITING = """
    FROM runs INDEXED BY runs_awaiting_review
    WHERE is_current AND status = 'done' AND sign_off_id IS NULL
"""
# What a reviewer relies on, and what can change while the run stays the same.
_SEEN = ("run_id", "is_current", "patient_id", "patient_issuer", "eye", "taken_at", "flags")
_MOST_FAULTS = 20


class Decision(StrEnum):
    ACCEPTED = "accepted"
    UNGRADABLE = "ungradable"
    RETAKE = "retake"


class StaleFormError(RefusedError):
    """The photograph's records have changed since the user saw them."""


@dataclass(frozen=True)
class SignOff:
    decision: Decision
    full_name: str
    at: str


def read_sign_off(connection: Connection, run_id: int) -> SignOff | None:
    """The sign-off of this very run, unless it has none or a correction has voided it."""
    query = select(sign_offs.c.decision, users.c.full_name, sign_offs.c.at).where(
        runs.c.id == run_id, sign_offs.c.id == runs.c.sign_off_id, users.c.id == sign_offs.c.user_id
    )
    found = connection.execute(query).first()
    return SignOff(Decision(found.decision), found.full_name, found.at) if found else None


def read_run(connection: Connection, run_id: int) -> ViewRow | None:
    """A run's row of the view `audit`."""
    query = "SELECT * FROM audit WHERE run_id = ?"
    return next(iter(rows(connection, query, run_id)), None) if 0 < run_id < 2**63 else None


def current_run_id(connection: Connection, arrival_id: int) -> int:
    """The run whose result stands for a photograph."""
    query = select(runs.c.id).where(runs.c.arrival_id == arrival_id, runs.c.is_current)
    return int(connection.execute(query).scalar_one())


def fingerprint(connection: Connection, run: Mapping[str, Any]) -> str:
    """Stands for what a page shows of `run`, a row of `audit`. A form sends it back."""
    in_force = connection.scalar(select(runs.c.sign_off_id).where(runs.c.id == run["run_id"]))
    seen = [run[column] for column in _SEEN]
    return hashlib.sha256(json.dumps([*seen, in_force]).encode()).hexdigest()[:32]


def require_unchanged(connection: Connection, run: ViewRow, seen: str) -> None:
    """Raise StaleFormError unless `run` is the current one and still has the fingerprint `seen`."""
    if not run["is_current"]:
        raise StaleFormError("Another result stands for this photograph now.")
    if seen != fingerprint(connection, run):
        if signed := read_sign_off(connection, run["run_id"]):
            raise StaleFormError(
                f"{signed.full_name} signed this photograph off after you opened it."
            )
        raise StaleFormError(
            "This photograph's patient, eye, date or flags changed after you opened it."
        )


def sign_off(connection: Connection, run: ViewRow, decision: Decision, account: Account) -> None:
    """Put a decision in force for `run`, a row of `audit`, in place of any earlier one."""
    run_id = run["run_id"]
    if run["status"] != "done":
        raise RefusedError("Only a result can be signed off.")
    event_id = record_event(
        connection, "signed_off", actor=account.name, run_id=run_id, detail=decision
    )
    at = select(events.c.at).where(events.c.id == event_id).scalar_subquery()
    added = insert(sign_offs).values(
        run_id=run_id, user_id=account.id, decision=decision, at=at, event_id=event_id
    )
    sign_off_id = connection.execute(added).lastrowid
    connection.execute(update(runs).where(runs.c.id == run_id), {"sign_off_id": sign_off_id})


def awaiting_review(connection: Connection, before: int | None, limit: int) -> list[ViewRow]:
    """Rows of `audit` for results without a sign-off, newest arrival first, below `before`."""
    query = f"""
        SELECT * FROM audit WHERE run_id IN (
            SELECT id {_AWAITING} AND arrival_id < ? ORDER BY arrival_id DESC LIMIT ?
        ) ORDER BY arrival_id DESC
    """
    highest = 2**63 - 1
    return rows(
        connection, query, highest if before is None else min(max(before, 0), highest), limit
    )


def count_awaiting(connection: Connection, most: int) -> int:
    """How many results await review. Counting stops at `most`."""
    query = f"SELECT count(*) FROM (SELECT 1 {_AWAITING} LIMIT ?)"
    return int(connection.exec_driver_sql(query, (most,)).scalar_one())


def sign_off_faults(connection: Connection) -> Iterator[str]:
    """Describe where sign-offs, or the names on them, contradict the history."""
    checks = {
        "sign-off {} is not as the history has it": """
            SELECT s.id FROM sign_offs s
            LEFT JOIN users u ON u.id = s.user_id LEFT JOIN events e ON e.id = s.event_id
            WHERE (e.kind, e.run_id, e.actor, e.detail, e.at)
                IS NOT ('signed_off', s.run_id, u.name, s.decision, s.at)
        """,
        "the sign-off of event {} is missing": """
            SELECT id FROM events
            WHERE kind = 'signed_off' AND id NOT IN (SELECT event_id FROM sign_offs)
        """,
        "run {} does not have the sign-off that the history gives it": """
            SELECT r.id FROM runs r LEFT JOIN sign_offs s ON s.id = r.sign_off_id
            WHERE (r.sign_off_id NOT NULL OR r.id IN (SELECT run_id FROM sign_offs))
                AND r.status != 'forgotten' AND s.event_id IS NOT (
                    SELECT iif(e.kind = 'signed_off', e.id, NULL)
                    FROM runs same CROSS JOIN events e ON e.run_id = same.id
                    WHERE same.arrival_id = r.arrival_id
                        AND (e.kind = 'corrected' OR e.kind = 'signed_off' AND same.id = r.id)
                    ORDER BY e.id DESC LIMIT 1
                )
        """,
        "account {} is not as the history has it": """
            SELECT id FROM users WHERE name || ': ' || full_name NOT IN (
                SELECT detail FROM events WHERE run_id IS NULL AND kind = 'account_added'
            )
        """,
    }
    for words, query in checks.items():
        found = connection.exec_driver_sql(f"{query} LIMIT {_MOST_FAULTS}").scalars()
        yield from map(words.format, found)
