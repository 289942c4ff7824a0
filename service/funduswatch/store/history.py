"""The append-only history of who did what and when, in which each event hashes the one before."""

import hashlib
import json
import os
import pwd
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select

from funduswatch.core.clock import utc_now
from funduswatch.core.settings import Settings
from funduswatch.store.schema import events
from funduswatch.store.site import read_value, write_value

SERVICE = "service"

_HASHED = ("id", "at", "actor", "kind", "run_id", "model_id", "detail", "result_sha256")
_INSERT = insert(events)
_LAST = select(events.c.id, events.c.hash).order_by(events.c.id.desc()).limit(1)
_OF_KIND = select(events).where(events.c.run_id.is_(None), events.c.kind == bindparam("kind"))
_SETTINGS = "settings"
# A longer silence in the history is taken as a jump. The nightly timers leave an event each day.
LONGEST_SILENCE = timedelta(days=45)

_STEPS = """
    SELECT id, before, at FROM (SELECT id, at, lag(at) OVER (ORDER BY id) AS before FROM events)
    WHERE abs(julianday(at) - julianday(before)) > 0.5
"""


def operator() -> str:
    """The account behind this command, also when it runs through sudo."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = f"uid {os.getuid()}"
    caller = os.environ.get("SUDO_USER", user)
    return user if caller == user else f"{caller} as {user}"


def record_event(
    connection: Connection,
    kind: str,
    *,
    actor: str = SERVICE,
    run_id: int | None = None,
    model_id: int | None = None,
    detail: str | None = None,
    result_sha256: str | None = None,
) -> int:
    """Add an event, in the transaction of the change that it records, and return its id.

    `detail` can never be erased, so it must not identify anybody. `result_sha256` is the hash of
    the `result.json` that the event published.
    """
    last_id, last_hash = connection.execute(_LAST).first() or (0, "")
    values = (last_id + 1, utc_now(), actor, kind, run_id, model_id, detail, result_sha256)
    event = dict(zip(_HASHED, values, strict=True))
    connection.execute(_INSERT, event | {"hash": chain_hash(last_hash, values)})
    return int(last_id + 1)


def chain_hash(previous_hash: str, values: Sequence[object]) -> str:
    """An event's hash, from the one before and the event's columns in the order of `_HASHED`."""
    return hashlib.sha256(json.dumps([previous_hash, *values], default=repr).encode()).hexdigest()


def read_head(connection: Connection) -> str | None:
    """The latest event as `ID-HASH`, which stands for the whole history up to it."""
    last = connection.execute(_LAST).first()
    return f"{last.id}-{last.hash}" if last else None


def has_head(connection: Connection, head: str) -> bool:
    """Whether the event that `read_head` once named still has that hash."""
    event_id, _, noted = head.partition("-")
    return bool(connection.scalar(select(events.c.hash == noted).where(events.c.id == event_id)))


def chain_faults(connection: Connection) -> Iterator[str]:
    """Describe each place where an event was removed or no longer matches its hash."""
    last_id, last_hash = 0, ""
    query = f"SELECT {', '.join(_HASHED)}, hash FROM events ORDER BY id"
    for *values, recorded in connection.exec_driver_sql(query):
        if gap := values[0] - last_id - 1:
            yield f"{gap} events are missing from the history before event {values[0]}"
        elif chain_hash(last_hash, values) != recorded:
            yield f"event {values[0]} of the history does not match its hash"
        last_id, last_hash = values[0], recorded


def site_event(connection: Connection, kind: str, first: bool = False) -> Row[Any] | None:
    """The latest, or the first, event of a kind that concerns no single run."""
    query = _OF_KIND.order_by(events.c.id if first else events.c.id.desc()).limit(1)
    return connection.execute(query, {"kind": kind}).first()


def record_changes(
    connection: Connection, settings: Settings, actor: str, keys: Iterable[str] | None = None
) -> None:
    """Add an event for each of `keys`, by default all, whose value is new at this site."""
    known = read_value(connection, _SETTINGS) or {}
    salt = read_value(connection, "salt")
    defaults, values = Settings().model_dump(mode="json"), settings.model_dump(mode="json")
    for key in keys or values:
        before, now = known.get(key, _shown(defaults[key], salt)), _shown(values[key], salt)
        if now != before:
            known[key] = now
            detail = f"{key}: {before} to {now}"
            record_event(connection, "setting_changed", actor=actor, detail=detail)
    write_value(connection, _SETTINGS, known)


def _shown(value: object, salt: str) -> str:
    """A path or a pattern can name a patient, so any text is shown as a salted hash."""
    text = json.dumps(value, sort_keys=True)
    if value is None:
        return "unset"
    if isinstance(value, int | float) or not value:
        return text
    return f"#{hashlib.sha256(f'{salt} {text}'.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Jump:
    event_id: int
    """The first event after the jump."""
    before: datetime
    after: datetime
    offset: timedelta
    """The sum of this jump and all earlier ones."""


def find_jumps(connection: Connection) -> list[Jump]:
    """Each step back, each step forward that undoes those, and each implausibly long silence."""
    jumps, offset = [], timedelta()
    for event_id, *times in connection.exec_driver_sql(_STEPS):
        before, after = map(datetime.fromisoformat, times)
        step = after - before
        if not timedelta() < step <= LONGEST_SILENCE:
            offset += step
        elif timedelta() < -0.9 * offset <= step:
            offset = timedelta()
        else:
            continue
        jumps.append(Jump(event_id, before, after, offset))
    return jumps


def gained_since(jumps: list[Jump], event_id: int) -> timedelta:
    """How much older than it is an event looks because of the jumps. Never negative."""
    passed = bisect_right(jumps, event_id, key=lambda jump: jump.event_id)
    then, now = (
        jumps[count - 1].offset if count else timedelta() for count in (passed, len(jumps))
    )
    return max(now - then, timedelta())
