"""What a file means for the records: nothing new, a new run, or the rest of an unfinished one."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from funduswatch.analysis.facts import Refusal
from funduswatch.analysis.naming import may_be_picture
from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.imaging.dicom.facts import DicomFacts
from funduswatch.intake.settling import Found
from funduswatch.intake.versions import is_unfinished_copy
from funduswatch.logs import get_logger
from funduswatch.reasons import Reason
from funduswatch.store import arrivals, changes, erased_files, holdings, originals
from funduswatch.store.arrivals import LastRun, Sightings, Source
from funduswatch.store.history import record_event
from funduswatch.store.originals import Copy
from funduswatch.store.schema import Priority, Status

log = get_logger()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Reading:
    """What came of trying to read a file. Without a refusal, it has a hash."""

    found: Found
    sha256: str | None = None
    copy: Copy | None = None
    refusal: Refusal | None = None
    dicom: DicomFacts | None = None
    extends_skipped: bool = False
    """Whether it begins with the whole of the file that was last skipped at its path."""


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

    def record_loss(self, found: Found) -> None:
        """A file was seen, and went before it could be read."""
        rules = self._context.rules
        usual = Reason.REMOVED if may_be_picture(found.path) else Reason.OTHER_FILE
        with self._context.database.write() as connection:
            last = self._sightings.last_run(connection, found.path)
            if last and (last.status is Status.WAITING or _has_same_times(last, found)):
                return
            source = self._source(Reading(found), is_kept=False)
            run_id = arrivals.open_run(connection, source)
            refusal = rules.skip(found.path) or Refusal(usual)
            arrivals.fill_run(connection, run_id, source, Status.SKIPPED, refusal)
        log.warning("went before it was read", run_id=run_id)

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
        found = reading.found
        status, refusal = self._judge(connection, reading)
        copy = reading.copy if status is Status.QUEUED and not refusal else None
        source = self._source(reading, is_kept=copy is not None)
        is_sequel = last is not None and self._was_unfinished(last, reading)
        if copy:
            originals.keep(self._context.database.layout, copy)
        if last and is_sequel and _is_open(last) and status is not Status.FORGOTTEN:
            run_id = last.id
            if last.status is Status.SKIPPED and refusal and refusal.reason is last.reason:
                # A camera's log grows for ever, so this leaves no event.
                sizes = {"source_sha256": source.sha256, "source_bytes": source.size_bytes}
                changes.change_run(connection, run_id, **sizes)
                self._sightings.note(connection, found.path, found.stamp.signature, run_id)
                return run_id, status
            record_event(connection, "changed", run_id=run_id)
        else:
            run_id = arrivals.open_run(connection, source, named=status is not Status.FORGOTTEN)
            if last and is_sequel:
                arrivals.supersede(connection, last, run_id)
            elif last and last.status is Status.WAITING:
                # Another file has taken its name, so it will never be finished.
                reason = last.reason or Reason.ORIGINAL_LOST
                changes.change_run(connection, last.id, status=Status.QUEUED, reason=reason)
        arrivals.fill_run(connection, run_id, source, status, refusal)
        look_at = utc_now(1) if status is Status.WAITING else None
        self._sightings.note(connection, found.path, found.stamp.signature, run_id, look_at)
        return run_id, status

    def _judge(self, connection: Connection, reading: Reading) -> tuple[Status, Refusal | None]:
        """The status that a new file starts in, and its reason if it has one already."""
        refusal, sha256 = reading.refusal, reading.sha256
        if sha256 and erased_files.is_barred(connection, sha256):
            identity = self._context.rules.identify(reading.found.path, reading.dicom)
            if refusal or erased_files.is_erased_patient(connection, sha256, identity):
                return Status.FORGOTTEN, None
            return Status.QUEUED, Refusal(Reason.ERASED_BEFORE)
        if sha256 and not refusal and holdings.is_own_output(connection, sha256):
            refusal = Refusal(Reason.OWN_OUTPUT)
        if refusal and can_pass(refusal.reason):
            return Status.WAITING, refusal
        is_skipped = refusal and refusal.reason.status == "skipped"
        return Status.SKIPPED if is_skipped else Status.QUEUED, refusal

    def _source(self, reading: Reading, is_kept: bool) -> Source:
        found = reading.found
        return Source(
            path=found.path,
            identity=self._context.rules.identify(found.path, reading.dicom),
            dicom=reading.dicom,
            size_bytes=found.stamp.size_bytes,
            sha256=reading.sha256,
            is_kept=is_kept,
            seen_at=found.seen_at,
            priority=Priority.BULK if found.is_bulk else Priority.CAPTURE,
        )

    def _was_unfinished(self, last: LastRun, reading: Reading) -> bool:
        """Whether the earlier file was this one half written, and not another of its name."""
        reason = reading.refusal.reason if reading.refusal else None
        if _is_retried(last):
            return last.sha256 in (None, reading.sha256) or reading.sha256 is None
        if last.dicom and _image_of(last.dicom) != _image_of(reading.dicom):
            return False
        if last.status is Status.SKIPPED:
            return reading.extends_skipped or last.reason is reason is Reason.OTHER_FILE
        if last.reason is Reason.TOO_LARGE and last.sha256 is None:
            # What is never read cannot look unfinished, but it can grow.
            has_grown = reading.found.stamp.size_bytes > (last.size_bytes or 0)
            return has_grown and last.age_seconds < self._patience_seconds
        # A hole in the middle of a copy looks like damage.
        could_be = can_pass(last.reason) or last.reason is Reason.DAMAGED
        is_unjudged = last.status in (Status.QUEUED, Status.RUNNING) and last.reason is None
        if last.is_staged or not (could_be or is_unjudged):
            return False
        if last.sha256 and reading.copy:
            with suppress(FileNotFoundError):
                old = self._context.database.layout.original(last.sha256)
                return is_unfinished_copy(old, reading.copy.path)
        # One of the two could not be read, so there is nothing to compare.
        has_shrunk = reading.found.stamp.size_bytes < (last.size_bytes or 0)
        return can_pass(last.reason) and not has_shrunk


def wants_copy(last: LastRun) -> bool:
    """Whether the run needs the file to be taken in anew, even with the same bytes."""
    return _is_retried(last) or last.reason in (Reason.REMOVED, Reason.ORIGINAL_LOST)


def _is_retried(last: LastRun) -> bool:
    return last.status is Status.WAITING and last.reason is None


def _image_of(dicom: DicomFacts | None) -> tuple[str | None, str | None] | None:
    return (dicom.patient_id, dicom.sop_instance_uid) if dicom else None


def _has_same_times(last: LastRun, found: Found) -> bool:
    return (last.signature or "").startswith(f"{found.stamp.size_bytes} {found.stamp.mtime_ns} ")


def _is_same(last: LastRun, reading: Reading) -> bool:
    if wants_copy(last):
        return False
    if reading.sha256 is not None:
        return reading.sha256 == last.sha256
    assert reading.refusal is not None
    is_same_reason = reading.refusal.reason in (last.reason, Reason.UNREADABLE)
    return is_same_reason and _has_same_times(last, reading.found)


def _is_open(last: LastRun) -> bool:
    """Whether the run simply gets the new bytes, because it has published nothing."""
    is_awaiting_notice = last.status is Status.QUEUED and can_pass(last.reason)
    return is_awaiting_notice or last.status in (Status.WAITING, Status.SKIPPED)
