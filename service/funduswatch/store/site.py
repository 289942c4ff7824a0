"""Small values that belong to the site as a whole, such as the service's last heartbeat."""

import hashlib
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection, insert, select

from funduswatch.store.schema import site

# The service writes its health this often, and at once when a problem comes or goes.
HEARTBEAT_SECONDS = 10
FIRST_RUN_ID = "first_run_id"
# The highest id of the runs that an earlier release has left without a date taken.
UNDATED_RUNS = "undated_runs"


def read_value(connection: Connection, key: str) -> Any:
    """The JSON value under a key, or None."""
    return connection.scalar(select(site.c.value).where(site.c.key == key))


def write_value(connection: Connection, key: str, value: Any) -> None:
    """Set the JSON value under a key."""
    connection.execute(insert(site).prefix_with("OR REPLACE"), {"key": key, "value": value})


@dataclass(frozen=True)
class Heartbeat:
    pid: int
    version: str
    workers: int
    started_at: str
    heartbeat_at: str
    last_scan_at: str | None = None
    # Set by a clean stop.
    stopped_at: str | None = None
    # A sentence for each part that is in trouble, such as "incoming", "outbox", "disk", "workers".
    problems: dict[str, str] = field(default_factory=dict)


def read_heartbeat(connection: Connection) -> Heartbeat | None:
    """The service's last heartbeat, or None. After a crash it is stale: ask `is_serving`."""
    return Heartbeat(**value) if (value := read_value(connection, "health")) else None


def write_heartbeat(connection: Connection, health: Heartbeat) -> None:
    """Replace the service's last heartbeat."""
    write_value(connection, "health", asdict(health))


def salted_hash(salt: str, text: str) -> bytes:
    """Sixteen bytes that stand for a path at the site that has this salt."""
    return hashlib.blake2b(os.fsencode(text), digest_size=16, salt=bytes.fromhex(salt)).digest()
