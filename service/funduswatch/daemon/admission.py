"""What a file means for the records: nothing new, a new run, or the rest of an unfinished one."""

from dataclasses import dataclass

from sqlalchemy import Connection

from funduswatch.analysis.facts import Refusal
from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.intake.settling import Found
from funduswatch.logs import get_logger
from funduswatch.reasons import Reason
from funduswatch.store import arrivals, changes, originals
from funduswatch.store.arrivals import LastRun, Sightings, Source
from funduswatch.store.history import record_event
from funduswatch.store.originals import Copy
from funduswatch.store.schema import UNFINISHED, Priority, Status

log = get_logger()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Reading:
    """What came of trying to read a file. Without a refusal, it has a hash."""

    found: Found
    sha256: str | None = None
    copy: Copy | None = None
    refusal: Refusal | None = None


def can_pass(reason: Reason | None) -> bool:
    """Whether a file can lose this reason by itself, as its copy goes on."""
    return reason is not None and (reason.may_be_unfinished or reason is Reason.UNREADABLE)


class Admission:
    def __init__(self, context: Context, sightings: Sightings) -> None:
        self._context = context
        self._sightings = sightings
        self._patience_seconds = context.settings.incomplete_seconds

    def record(self, reading: Reading, earlier_sha256: str | None) -> LastRun | None:
        """Returns the path's last run if the file is still that run's, and otherwise None."""
        database, path = self._context.database, reading.found.path
        doubtful = reading.copy.sha256 if reading.copy else None
        with originals.in_doubt(database, doubtful, earlier_sha256), database.write() as connection:
            last = self._sightings.last_run(connection, path)
            if last is not None and _is_same(last, reading):
                look_at = self._unchanged(connection, last, reading)
                self._sightings.note(
                    connection, path, reading.found.stamp.signature, last.id, look_at
                )
                return last
            run_id, status = self._admit(connection, last, reading)
        log.info("arrived", run_id=run_id, status=status.value)
        return None

    def record_absence(self, path: str, last: LastRun) -> None:
        """A file that was to be read again is no longer there."""
        database = self._context.database
        with originals.in_doubt(database, last.sha256), database.write() as connection:
            is_waiting = changes.has_status(connection, last.id, Status.WAITING)
            if is_waiting and last.reason is None:
                # `retry` hoped to find the file here, for want of a stored original.
                lost = {"status": Status.QUEUED, "reason": Reason.ORIGINAL_LOST}
                changes.change_run(connection, last.id, original_kept=False, **lost)
                changes.look_again(connection, last.id, None)
            elif is_waiting:
                changes.end_run(
                    connection, last.id, Status.SKIPPED, Reason.REMOVED, original_kept=False
                )
                changes.change_names(connection, last.id, detail=None)
                self._sightings.note(connection, path, None, last.id)
            else:
                changes.look_again(connection, last.id, None)

    def _unchanged(self, connection: Connection, last: LastRun, reading: Reading) -> str | None:
        """Returns when to look again."""
        if reading.refusal and reading.refusal.reason is Reason.UNREADABLE and last.sha256:
            # It was read before, so only its permissions or a lock have changed.
            return utc_now(self._patience_seconds / 10)
        if last.status is Status.DONE and self._context.settings.processed:
            # Stands until the original has been moved.
            return utc_now()
        if last.status is not Status.WAITING:
            is_locked_out = last.reason is Reason.UNREADABLE
            return utc_now(self._patience_seconds / 10) if is_locked_out else None
        waited_seconds = last.age_seconds
        left_seconds = self._patience_seconds - waited_seconds
        if left_seconds > 0:
            return utc_now(min(left_seconds, 1 + waited_seconds / 2, 60))
        changes.change_run(connection, last.id, status=Status.QUEUED)
        return utc_now(self._patience_seconds / 10) if last.reason is Reason.UNREADABLE else None

    def _admit(
        self, connection: Connection, last: LastRun | None, reading: Reading
    ) -> tuple[int, Status]:
        found, refusal = reading.found, reading.refusal
        if arrivals.is_forgotten(connection, reading.sha256):
            status, refusal = Status.FORGOTTEN, None
        elif refusal and can_pass(refusal.reason):
            status = Status.WAITING
        elif refusal and refusal.reason.status == "skipped":
            status = Status.SKIPPED
        else:
            status = Status.QUEUED
        is_sequel = last is not None and self._was_unfinished(last, reading)
        copy = reading.copy if status is Status.QUEUED else None
        if copy:
            originals.keep(self._context.database.layout, copy)
        source = Source(
            path=found.path,
            identity=self._context.rules.identify(found.path, None),
            size_bytes=found.stamp.size_bytes,
            sha256=reading.sha256,
            is_kept=copy is not None,
            seen_at=found.seen_at,
            priority=Priority.BULK if found.is_bulk else Priority.CAPTURE,
        )
        if last and is_sequel and _is_open(last) and status is not Status.FORGOTTEN:
            run_id = last.id
            record_event(connection, "changed", run_id=run_id)
        else:
            run_id = arrivals.open_run(connection, source, named=status is not Status.FORGOTTEN)
            if last and is_sequel:
                arrivals.supersede(connection, last, run_id)
            elif last and last.status is Status.WAITING:
                # Another file has taken its name, so it will never be finished.
                changes.change_run(connection, last.id, status=Status.QUEUED)
        arrivals.fill_run(connection, run_id, source, status, refusal)
        look_at = utc_now(1) if status is Status.WAITING else None
        self._sightings.note(connection, found.path, reading.found.stamp.signature, run_id, look_at)
        return run_id, status

    def _was_unfinished(self, last: LastRun, reading: Reading) -> bool:
        """Whether the earlier file was this one half copied, and not another of its name."""
        if last.status is Status.WAITING and last.reason is None:
            return True
        if last.status is Status.SKIPPED or last.reason is Reason.TOO_LARGE:
            # What is never decoded cannot look unfinished, but it can grow.
            has_grown = reading.found.stamp.size_bytes > (last.size_bytes or 0)
            is_recent = last.age_seconds < self._patience_seconds
            return has_grown and is_recent and last.status not in UNFINISHED
        # A hole in the middle of a copy looks like damage.
        is_damaged = last.status is Status.REJECTED and last.reason is Reason.DAMAGED
        has_ended = last.status in (Status.REJECTED, Status.FAILED)
        if not (is_damaged or _is_open(last) or (has_ended and can_pass(last.reason))):
            return False
        if last.sha256 is None or reading.copy is None:
            return not is_damaged
        return originals.continues(self._context.database.layout, last.sha256, reading.copy)


def wants_copy(last: LastRun) -> bool:
    """Whether the run needs the file to be taken in anew, even with the same bytes."""
    is_retried = last.status is Status.WAITING and last.reason is None
    return is_retried or last.reason is Reason.REMOVED


def _is_same(last: LastRun, reading: Reading) -> bool:
    if wants_copy(last):
        return False
    if reading.sha256 is not None:
        return reading.sha256 == last.sha256
    stamp = reading.found.stamp
    has_same_times = (last.signature or "").startswith(f"{stamp.size_bytes} {stamp.mtime_ns} ")
    assert reading.refusal is not None
    return has_same_times and reading.refusal.reason in (last.reason, Reason.UNREADABLE)


def _is_open(last: LastRun) -> bool:
    """A run that is waiting for its file to be finished simply gets the new bytes."""
    return last.status is Status.WAITING or (last.status is Status.QUEUED and can_pass(last.reason))
