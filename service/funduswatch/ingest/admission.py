"""What a file means for the records: nothing new, a new run, or the rest of an unfinished one."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.logs import get_logger
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.ingest.settling import Found
from funduswatch.ingest.versions import is_unfinished_copy
from funduswatch.pipeline.metadata import Refusal
from funduswatch.pipeline.naming import may_be_picture
from funduswatch.store import erasure, originals, stored_files, transitions
from funduswatch.store.originals import ScratchCopy
from funduswatch.store.schema import Priority, Status, Step
from funduswatch.store.seen_files import LastRun, SeenFiles, look_again
from funduswatch.store.transitions import NewArrival

log = get_logger()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Reading:
    """What came of trying to read a file. Without a refusal, it has a hash."""

    found: Found
    sha256: str | None = None
    copy: ScratchCopy | None = None
    refusal: Refusal | None = None
    dicom: DicomMetadata | None = None
    extends_skipped: bool = False
    """Whether it begins with the whole of the file that was last skipped at its path."""


def can_pass(reason: Reason | None) -> bool:
    """Whether a file can lose this reason by itself, as its copy goes on."""
    return reason is not None and (reason.may_be_unfinished or reason is Reason.UNREADABLE)


class Admission:
    """Decides what each reading means for the runs, and records it."""

    def __init__(self, context: Context, seen_files: SeenFiles) -> None:
        self._context = context
        self._seen_files = seen_files
        self._patience_seconds = context.settings.incomplete_seconds

    def record(self, reading: Reading, earlier_sha256: str | None) -> LastRun | None:
        """Record a reading. Returns the path's last run if the file is unchanged, else None.

        `earlier_sha256` is an original that this may leave unneeded.
        """
        database, path = self._context.database, reading.found.path
        doubtful = reading.copy.sha256 if reading.copy else None
        with originals.in_doubt(database, doubtful, earlier_sha256), database.write() as connection:
            last = self._seen_files.last_run(connection, path)
            if last is not None and _is_same(last, reading):
                look_at = self._unchanged(connection, last, reading)
                self._seen_files.note(
                    connection, path, reading.found.stamp.signature, last.id, look_at
                )
                return last
            run_id, status = self._admit(connection, last, reading)
        log.info("arrived", run_id=run_id, status=status.value)
        return None

    def record_absence(self, path: str, last: LastRun) -> None:
        """Record that a file which was to be read again is no longer there."""
        database = self._context.database
        with originals.in_doubt(database, last.source_sha256), database.write() as connection:
            if _is_retried(last):
                transitions.stop_waiting(connection, last.id)
            elif transitions.lose_file(connection, last.id):
                self._seen_files.note(connection, path, None, last.id)
            look_again(connection, last.id, None)

    def record_loss(self, found: Found) -> None:
        """Record a file that was seen, and went before it could be read."""
        rules = self._context.rules
        usual = Reason.REMOVED if may_be_picture(found.path) else Reason.OTHER_FILE
        with self._context.database.write() as connection:
            last = self._seen_files.last_run(connection, found.path)
            if last and (last.status is Status.WAITING or _has_same_times(last, found)):
                return
            refusal = rules.skip(found.path) or Refusal(usual)
            file = self._arrival(Reading(found), Status.SKIPPED, refusal)
            run_id = transitions.arrive(connection, file)
        log.warning("went before it was read", run_id=run_id)

    def _unchanged(self, connection: Connection, last: LastRun, reading: Reading) -> str | None:
        """Returns when to look again."""
        if reading.refusal and reading.refusal.reason is Reason.UNREADABLE and last.source_sha256:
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
        transitions.stop_waiting(connection, last.id)
        return utc_now(self._patience_seconds / 10) if last.reason is Reason.UNREADABLE else None

    def _admit(
        self, connection: Connection, last: LastRun | None, reading: Reading
    ) -> tuple[int, Status]:
        found = reading.found
        file = self._arrival(reading, *self._judge(connection, reading))
        is_sequel = last is not None and self._was_unfinished(last, reading)
        if file.is_kept and reading.copy:
            originals.keep(self._context.database.layout, reading.copy)
        if last and is_sequel and _is_open(last) and file.status is not Status.FORGOTTEN:
            run_id = last.id
            transitions.renew(connection, run_id, file)
        else:
            run_id = transitions.arrive(connection, file)
            if last and is_sequel:
                transitions.supersede(connection, last.id, run_id)
            elif last:
                # Another file has taken its name, so it will never be finished.
                transitions.stop_waiting(connection, last.id)
        look_at = utc_now(1) if file.status is Status.WAITING else None
        self._seen_files.note(connection, found.path, found.stamp.signature, run_id, look_at)
        return run_id, file.status

    def _judge(self, connection: Connection, reading: Reading) -> tuple[Status, Refusal | None]:
        """The status that a new file starts in, and its reason if it has one already."""
        refusal, sha256 = reading.refusal, reading.sha256
        if sha256 and erasure.is_barred(connection, sha256):
            identity = self._context.rules.identify(reading.found.path, reading.dicom)
            if refusal or erasure.is_erased_patient(connection, sha256, identity):
                return Status.FORGOTTEN, None
            return Status.QUEUED, Refusal(Reason.ERASED_BEFORE)
        if sha256 and not refusal and stored_files.is_own_output(connection, sha256):
            refusal = Refusal(Reason.OWN_OUTPUT)
        if refusal and can_pass(refusal.reason):
            return Status.WAITING, refusal
        is_skipped = refusal and refusal.reason.status == "skipped"
        return Status.SKIPPED if is_skipped else Status.QUEUED, refusal

    def _arrival(self, reading: Reading, status: Status, refusal: Refusal | None) -> NewArrival:
        found = reading.found
        return NewArrival(
            path=found.path,
            identity=self._context.rules.identify(found.path, reading.dicom),
            dicom=reading.dicom,
            size_bytes=found.stamp.size_bytes,
            sha256=reading.sha256,
            is_kept=reading.copy is not None and refusal is None and status is Status.QUEUED,
            seen_at=found.seen_at,
            priority=Priority.BULK if found.is_bulk else Priority.CAPTURE,
            status=status,
            refusal=refusal,
            camera=self._context.rules.of(found.path).camera_name,
        )

    def _was_unfinished(self, last: LastRun, reading: Reading) -> bool:
        """Whether the earlier file was this one half written, and not another of its name."""
        reason = reading.refusal.reason if reading.refusal else None
        if _is_retried(last):
            return last.source_sha256 in (None, reading.sha256) or reading.sha256 is None
        if last.dicom and _image_of(last.dicom) != _image_of(reading.dicom):
            return False
        if last.status is Status.SKIPPED:
            return reading.extends_skipped or last.reason is reason is Reason.OTHER_FILE
        if last.reason is Reason.TOO_LARGE and last.source_sha256 is None:
            # What is never read cannot look unfinished, but it can grow.
            has_grown = reading.found.stamp.size_bytes > (last.source_bytes or 0)
            return has_grown and last.age_seconds < self._patience_seconds
        # A hole in the middle of a copy looks like damage.
        could_be = can_pass(last.reason) or last.reason is Reason.DAMAGED
        is_unjudged = last.status in (Status.QUEUED, Status.RUNNING) and last.step is Step.COMPUTE
        if last.staged_status or not (could_be or is_unjudged):
            return False
        if last.source_sha256 and reading.copy:
            with suppress(FileNotFoundError):
                old = self._context.database.layout.original(last.source_sha256)
                return is_unfinished_copy(old, reading.copy.path)
        # One of the two could not be read, so there is nothing to compare.
        has_shrunk = reading.found.stamp.size_bytes < (last.source_bytes or 0)
        return can_pass(last.reason) and not has_shrunk


def wants_copy(last: LastRun) -> bool:
    """Whether the run needs the file to be taken in anew, even with the same bytes."""
    return _is_retried(last) or last.reason in (Reason.REMOVED, Reason.ORIGINAL_LOST)


def _is_retried(last: LastRun) -> bool:
    return last.status is Status.WAITING and last.step is Step.FETCH


def _image_of(dicom: DicomMetadata | None) -> tuple[str | None, str | None] | None:
    return (dicom.patient_id, dicom.sop_instance_uid) if dicom else None


def _has_same_times(last: LastRun, found: Found) -> bool:
    return (last.signature or "").startswith(f"{found.stamp.size_bytes} {found.stamp.mtime_ns} ")


def _is_same(last: LastRun, reading: Reading) -> bool:
    if wants_copy(last):
        return False
    if reading.sha256 is not None:
        return reading.sha256 == last.source_sha256
    assert reading.refusal is not None
    is_same_reason = reading.refusal.reason in (last.reason, Reason.UNREADABLE)
    return is_same_reason and _has_same_times(last, reading.found)


def _is_open(last: LastRun) -> bool:
    """Whether the run simply gets the new bytes, because it has published nothing."""
    is_awaiting_notice = last.status is Status.QUEUED and can_pass(last.reason)
    return is_awaiting_notice or last.status in (Status.WAITING, Status.SKIPPED)
