"""The append-only history: who did what, and when."""

import os
import pwd

from sqlalchemy import Connection, insert

from funduswatch.clock import utc_now
from funduswatch.store.schema import events

SERVICE = "service"
_INSERT = insert(events)


def operator() -> str:
    """The person behind this command, also when it runs through sudo."""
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
) -> None:
    """Add to the history, in the transaction of the change. `detail` can never be erased."""
    event = {"kind": kind, "run_id": run_id, "model_id": model_id, "detail": detail}
    connection.execute(_INSERT, {"at": utc_now(), "actor": actor, **event})
