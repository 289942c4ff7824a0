"""Finds jumps of the machine's clock in the history, so that retention does not count them."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection

# A longer silence in the history is taken as a jump. The nightly timers leave an event each day.
LONGEST_SILENCE = timedelta(days=45)

_STEPS = """
    SELECT id, before, at FROM (SELECT id, at, lag(at) OVER (ORDER BY id) AS before FROM events)
    WHERE abs(julianday(at) - julianday(before)) > 0.5
"""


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
