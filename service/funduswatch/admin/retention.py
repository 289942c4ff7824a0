"""Erases whatever has outlived a retention period, counting only time that has really passed."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from funduswatch.admin.files import Strays
from funduswatch.admin.removal import NotRemovedError, Remover
from funduswatch.core.settings import Settings
from funduswatch.store import erasure
from funduswatch.store.database import Database
from funduswatch.store.erasure import Part
from funduswatch.store.history import (
    Jump,
    find_jumps,
    operator,
    record_changes,
    record_event,
    site_event,
)
from funduswatch.store.layout import maintenance
from funduswatch.store.stored_files import read_run_files

_BATCH_RUNS = 100
_PERIODS = {
    Part.IDENTITY: "keep_identities_days",
    Part.RESULT: "keep_results_days",
    Part.ORIGINAL: "keep_originals_days",
}


@dataclass(frozen=True)
class Expiry:
    """What the retention periods that are set would remove."""

    before: dict[Part, datetime]
    due: dict[Part, list[int]]
    held_back: int
    """Runs that are old enough only if the clock's jumps are counted."""
    jump: Jump | None
    """The latest jump forward, if any run is held back."""
    is_new_jump: bool
    """Whether that jump came after the last look at retention."""


def cut_offs(settings: Settings, now: datetime) -> dict[Part, datetime]:
    """For each retention period that is set, the time before which runs have outlived it."""
    periods = {part: getattr(settings, key) for part, key in _PERIODS.items()}
    return {part: now - timedelta(days) for part, days in periods.items() if days}


def plan_expiry(
    settings: Settings, database: Database, before: dict[Part, datetime], trust_clock: bool
) -> Expiry:
    """Find the expired runs. It adds an event first, so that the history holds today's date."""
    with database.write() as connection:
        last_look = site_event(connection, "retention")
        record_changes(connection, settings, operator(), _PERIODS.values())
        detail = "trusting the clock" if trust_clock else None
        record_event(connection, "retention", actor=operator(), detail=detail)
    with database.read() as connection:
        jumps = [] if trust_clock else find_jumps(connection)
        by_date = {part: erasure.expired(connection, part, at) for part, at in before.items()}
        due = {
            part: erasure.expired(connection, part, at, jumps) if jumps else by_date[part]
            for part, at in before.items()
        }
    held_back = {run_id for part in due for run_id in set(by_date[part]).difference(due[part])}
    forward = [jump for jump in jumps if jump.after > jump.before and held_back]
    jump = forward[-1] if forward else None
    is_new = jump is not None and (last_look is None or jump.event_id > last_look.id)
    return Expiry(before, due, len(held_back), jump, is_new)


def expire(settings: Settings, database: Database, expiry: Expiry) -> list[int]:
    """Erase in small transactions. Returns the runs whose files could not be removed."""
    remover, actor = Remover(settings, database), operator()
    with maintenance(database.layout):
        has_files = expiry.due.get(Part.IDENTITY) or expiry.due.get(Part.RESULT)
        moved = Strays(settings.outbox, database).of_run if has_files else {}
        stuck: set[int] = set()
        for part, run_ids in expiry.due.items():
            for start in range(0, len(run_ids), _BATCH_RUNS):
                batch = run_ids[start : start + _BATCH_RUNS]
                if part is not Part.ORIGINAL:
                    with database.read() as connection:
                        runs = read_run_files(connection, batch)
                    remover.check_outbox(runs)
                with database.write() as connection:
                    # Read again: `retry` may have taken one of them up.
                    due = erasure.expired(connection, part, expiry.before[part], among=batch)
                    runs = read_run_files(connection, due)
                    for run in runs if part is not Part.ORIGINAL else ():
                        try:
                            remover.remove_result(run, moved.get(run.run_id, []))
                        except NotRemovedError:
                            stuck.add(run.run_id)
                            due.remove(run.run_id)
                    erasure.expire(connection, part, due, actor)
                    remover.drop_originals(connection, runs)
        erasure.scrub(database)
    return sorted(stuck)
