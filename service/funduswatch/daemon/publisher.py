"""Takes a run's outcome to the outbox and the records, exactly once through any crash."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from funduswatch.clock import utc_now
from funduswatch.daemon.context import Context
from funduswatch.logs import get_logger
from funduswatch.mounts import FolderAwayError
from funduswatch.outbox.destination import Content, Destination, PathRefusedError
from funduswatch.outbox.notice import notice_text
from funduswatch.outbox.paths import outbox_paths
from funduswatch.reasons import Reason
from funduswatch.store import changes, conclusions, originals, queue
from funduswatch.store.conclusions import Earlier
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.queue import Job
from funduswatch.store.results import NewResult
from funduswatch.store.schema import Status

log = get_logger()


class Publisher:
    """Stage and sync; commit what is staged; rename; commit the status."""

    def __init__(self, context: Context, outbox: Destination, private: Destination) -> None:
        self._context = context
        self._database = context.database
        self._outbox = outbox
        self._private = private
        self._folder = KnownFolder(context.database, outbox.root)
        self._is_swept = False
        self.is_open = False

    def tend(self) -> None:
        """Check the outbox, and open it again after an outage."""
        context = self._context
        try:
            with context.troubles.touching("outbox", self._outbox.root):
                self._folder.find()
                if self.is_open:
                    self._outbox.check()
                else:
                    self._open()
        except FolderAwayError as error:
            self.close(error)
        context.stopping.wait(context.settings.scan_seconds)

    def close(self, error: FolderAwayError) -> None:
        self.is_open = False
        self._context.troubles.report("outbox", error)

    def publish_result(self, job: Job, files: Mapping[str, bytes], finding: NewResult) -> None:
        with self._destination(job.publish) as destination:
            if job.publish:
                path = destination.free_path(
                    outbox_paths(job.source_path, job.received_at, job.run_id)
                )
            else:
                path = self._private_path(job.run_id)
        result_dir = path if job.publish else None
        self._publish(
            job,
            files,
            path,
            lambda db: conclusions.stage_result(db, job.run_id, finding, result_dir),
        )

    def publish_reason(self, job: Job, reason: Reason, detail: str) -> None:
        """A notice is for a file that staff expect a result from, and have none."""
        if reason.status == "skipped" or job.is_reprocess:
            self._withdraw_notice(job)
            self.end_without_notice(job, reason)
            return
        paths = outbox_paths(job.source_path, job.received_at, job.run_id, f".{reason.status}.txt")
        self._withdraw_notice(job)
        with self._destination(True) as outbox:
            path = outbox.free_path(paths)
        text = notice_text(job.source_path, job.received_at, job.run_id, reason, detail)
        self._publish(
            job,
            text,
            path,
            lambda db: conclusions.stage_notice(db, job.run_id, reason, path, utc_now()),
        )

    def end_without_notice(self, job: Job, reason: Reason) -> None:
        status = Status(reason.status)
        dropped = {"original_kept": False} if status is Status.SKIPPED else {}
        with (
            originals.in_doubt(self._database, job.sha256 if dropped else None),
            self._database.write() as connection,
        ):
            if changes.has_status(connection, job.run_id, Status.RUNNING):
                changes.change_names(connection, job.run_id, notice_path=None)
                changes.end_run(connection, job.run_id, status, reason, **dropped)
        log.info(status.value, run_id=job.run_id, reason=reason.value)

    def resume(self, job: Job) -> None:
        """Carry on from between the two commits."""
        path = job.result_dir if job.staged_status is Status.DONE else job.notice_path
        path = path or self._private_path(job.run_id)
        with self._destination(job.publish) as destination:
            is_staged = str(job.run_id) in destination.staged_keys()
            is_lost = not is_staged and not destination.has(path)
        if is_lost:
            with self._database.write() as connection:
                conclusions.unstage(connection, job.run_id)
                queue.put_back(connection, job.run_id)
        else:
            self._finish(job, path, is_staged)

    def abandon(self, job: Job) -> None:
        """Drop what a failed attempt has staged. The records go first, as a crash may follow."""
        with self._database.write() as connection:
            conclusions.unstage(connection, job.run_id)
        with suppress(FolderAwayError, PathRefusedError), self._destination(job.publish) as place:
            place.discard(str(job.run_id))

    def read_output(self, earlier: Earlier, name: str) -> bytes | None:
        """One file of an earlier result, if it is still there as it was written."""
        output = earlier.outputs[name]
        folder = earlier.result_dir or self._private_path(earlier.run_id)
        with self._destination(earlier.result_dir is not None) as destination:
            data = destination.read(f"{folder}/{name}", output.size_bytes)
        return data if data and hashlib.sha256(data).hexdigest() == output.sha256 else None

    def _publish(
        self, job: Job, content: Content, path: str, record: Callable[[Connection], None]
    ) -> None:
        with self._destination(job.publish) as destination:
            destination.stage(str(job.run_id), content)
        self._withdraw_notice(job)
        with self._database.write() as connection:
            if is_wanted := changes.has_status(connection, job.run_id, Status.RUNNING):
                record(connection)
        if is_wanted:
            self._finish(job, path, is_staged=True)
        else:
            self.abandon(job)

    def _finish(self, job: Job, path: str, is_staged: bool) -> None:
        if is_staged:
            with self._destination(job.publish) as destination:
                destination.publish(str(job.run_id), path)
        with self._database.write() as connection:
            status = conclusions.commit_staged(connection, job.run_id)
            if status is Status.DONE and self._context.settings.processed:
                changes.look_again(connection, job.run_id, utc_now())
        if status is None:
            with self._destination(job.publish) as destination:
                destination.withdraw(path)
        else:
            log.info(status.value, run_id=job.run_id, reason=job.reason and job.reason.value)

    def _withdraw_notice(self, job: Job) -> None:
        """The notice of an earlier failure, or of an unfinished copy, is no longer true."""
        if job.notice_path:
            with suppress(PathRefusedError), self._destination(True) as outbox:
                outbox.withdraw(job.notice_path)

    def _open(self) -> None:
        self._database.layout.make_folder(self._private.root)
        for destination in (self._outbox, self._private):
            destination.prepare()
            if not self._is_swept:
                self._sweep(destination)
        self.is_open = self._is_swept = True
        self._context.troubles.clear("outbox")
        self._context.wake.set()

    def _sweep(self, destination: Destination) -> None:
        """Remove what a crash left half staged. No job runs before this has been done."""
        for key in destination.staged_keys():
            with self._database.read() as connection:
                is_needed = key.isdecimal() and conclusions.is_staged(connection, int(key))
            if not is_needed:
                destination.discard(key)

    def _private_path(self, run_id: int) -> str:
        layout = self._database.layout
        return layout.unpublished_result(run_id).relative_to(layout.results).as_posix()

    @contextmanager
    def _destination(self, public: bool) -> Iterator[Destination]:
        destination = self._outbox if public else self._private
        with self._context.troubles.touching("outbox", destination.root):
            yield destination
