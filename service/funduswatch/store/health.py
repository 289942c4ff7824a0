"""What the service last said about itself."""

from dataclasses import asdict, dataclass, field

from sqlalchemy import Connection

from funduswatch.store.site import read_value, write_value

# The service writes its health this often, and at once when a problem comes or goes.
HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class Health:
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


def read_health(connection: Connection) -> Health | None:
    """None if the service has never run. After a crash it is stale: ask `instance.is_serving`."""
    value = read_value(connection, "health")
    return Health(**value) if value else None


def write_health(connection: Connection, health: Health) -> None:
    write_value(connection, "health", asdict(health))
