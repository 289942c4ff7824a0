"""Each try that a worker has had at a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from funduswatch.core.clock import utc_now
from funduswatch.store.schema import attempts

_OF_RUN = attempts.c.run_id == bindparam("key")
_READ = select(*list(attempts.c)[1:]).where(_OF_RUN).order_by(attempts.c.number)
_NEW, _END = insert(attempts), update(attempts).where(_OF_RUN, attempts.c.finished_at.is_(None))


def read_attempts(connection: Connection, run_id: int) -> list[dict[str, Any]]:
    """A run's attempts in order, as `result.json` lists them."""
    return [dict(each) for each in connection.execute(_READ, {"key": run_id}).mappings()]


def begin_attempt(connection: Connection, run_id: int) -> None:
    """Record the start of a run's next attempt."""
    number = len(read_attempts(connection, run_id)) + 1
    connection.execute(_NEW, {"run_id": run_id, "number": number, "started_at": utc_now()})


def end_attempt(
    connection: Connection, run_id: int, outcome: str, error: str | None = None, at: str = ""
) -> None:
    """End the attempt that is under way, if there is one."""
    values = {"finished_at": at or utc_now(), "outcome": outcome, "error": error}
    connection.execute(_END, {"key": run_id, **values})


def replace_attempts(connection: Connection, run_id: int, new: Sequence[Mapping[str, Any]]) -> None:
    """Give a run the attempts that its `result.json` lists."""
    connection.execute(delete(attempts).where(_OF_RUN), {"key": run_id})
    for attempt in new:
        connection.execute(_NEW, {**attempt, "run_id": run_id})
