"""The append-only history of who did what and when, in which each event hashes the one before."""

import hashlib
import json
import os
import pwd
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select

from funduswatch.clock import utc_now
from funduswatch.store.schema import events

SERVICE = "service"

_HASHED = ("id", "at", "actor", "kind", "run_id", "model_id", "detail", "result_sha256")
_INSERT = insert(events)
_LAST = select(events.c.id, events.c.hash).order_by(events.c.id.desc()).limit(1)
_OF_KIND = select(events).where(events.c.run_id.is_(None), events.c.kind == bindparam("kind"))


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
) -> None:
    """Add an event, in the transaction of the change that it records.

    `detail` can never be erased, so it must not identify anybody. `result_sha256` is the hash of
    the `result.json` that the event published.
    """
    last_id, last_hash = connection.execute(_LAST).first() or (0, "")
    values = (last_id + 1, utc_now(), actor, kind, run_id, model_id, detail, result_sha256)
    event = dict(zip(_HASHED, values, strict=True))
    connection.execute(_INSERT, event | {"hash": chain_hash(last_hash, values)})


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
