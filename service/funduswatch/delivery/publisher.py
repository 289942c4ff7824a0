"""Takes a run's outcome to the outbox and the records, exactly once through any crash."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from sqlalchemy import Connection

from funduswatch.context import Context
from funduswatch.core.clock import utc_now
from funduswatch.core.logs import get_logger
from funduswatch.core.mounts import FolderAwayError
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import Content, Destination, PathRefusedError
from funduswatch.delivery.naming import notice_text, outbox_paths, result_paths
from funduswatch.pipeline.document import Output
from funduswatch.store import originals, queue, transitions
from funduswatch.store.database import Database
from funduswatch.store.known_folders import KnownFolder
from funduswatch.store.layout import unpublished_path
from funduswatch.store.queue import ClaimedRun
from funduswatch.store.results import NewResult, StoredResult
from funduswatch.store.schema import Status
from funduswatch.store.seen_files import look_again

log = get_logger()


def destinations(
    settings: Settings, database: Database, group_id: int | None = None
) -> tuple[Destination, Destination]:
    """A site's outbox, and the folder of its results that are not published."""
    layout, tag = database.layout, database.site_tag
    private = Destination(layout.results, tag, private=True, owner_id=layout.other_owner_id)
    return Destination(settings.outbox, tag, group_id, owner_id=layout.other_owner_id), private


class Publisher:
    """Publishes in four steps: stage and sync, commit what is staged, rename, commit the status."""

    def __init__(self, context: Context, group_id: int | None) -> None:
        self._context = context
        self._database = context.database
        self._outbox, self._private = destinations(context.settings, context.database, group_id)
        self._folder = KnownFolder(context.database, self._outbox.root)
        self._is_swept = False
        self.is_open = False

    def tend(self) -> None:
        """Check the outbox, and open it again after an outage."""
        context = self._context
        try:
            with context.health.touching("outbox", self._outbox.root):
                self._folder.find()
                if self.is_open:
                    self._outbox.check()
                else:
                    self._open()
        except FolderAwayError as error:
            self.close(error)
        context.stopping.wait(context.settings.scan_seconds)

    def close(self, error: FolderAwayError) -> None:
        """Stop publishing until `tend` finds the outbox back."""
        self.is_open = False
        self._context.health.report("outbox", error)

    def publish_result(
        self, job: ClaimedRun, files: Mapping[str, bytes], result: NewResult
    ) -> None:
        """Publish a run's files, by name, and record its result."""
        with self._destination(job.publish) as destination:
            paths = result_paths(result.document)
            result_dir = destination.free_path(paths) if job.publish else None
        path = result_dir or unpublished_path(job.run_id)
        self._publish(
            job,
            files,
            path,
            partial(transitions.stage_result, result=result, result_dir=result_dir),
        )

    def publish_reason(self, job: ClaimedRun, reason: Reason, detail: str) -> None:
        """End a run without a result. It gets a notice if staff expect a result from it."""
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
            job, text, path, lambda db: transitions.stage_notice(db, job.run_id, reason, path)
        )

    def end_without_notice(self, job: ClaimedRun, reason: Reason) -> None:
        """Record a run's reason, and drop its original if it is skipped."""
        dropped = job.sha256 if reason.status == "skipped" else None
        with originals.in_doubt(self._database, dropped), self._database.write() as connection:
            transitions.end_without_notice(connection, job.run_id, reason)
        log.info(reason.status, run_id=job.run_id, reason=reason.value)

    def resume(self, job: ClaimedRun) -> None:
        """Finish a run that a crash stopped between its two commits."""
        path = job.result_dir if job.staged_status is Status.DONE else job.notice_path
        path = path or unpublished_path(job.run_id)
        with self._destination(job.publish) as destination:
            is_staged = str(job.run_id) in destination.staged_keys()
            is_lost = not is_staged and not destination.has(path)
        if is_lost:
            with self._database.write() as connection:
                transitions.unstage(connection, job.run_id)
                transitions.put_back(connection, job.run_id)
        else:
            self._finish(job, path, is_staged)

    def abandon(self, job: ClaimedRun) -> None:
        """Drop what a failed attempt has staged. The records go first, as a crash may follow."""
        with self._database.write() as connection:
            transitions.unstage(connection, job.run_id)
        with suppress(FolderAwayError, PathRefusedError), self._destination(job.publish) as place:
            place.discard(str(job.run_id))

    def read_output(self, earlier: StoredResult, name: str) -> bytes:
        """One file of an earlier result. Empty unless it is still there as it was written."""
        output = earlier.outputs.get(name, Output("", 0))
        folder = earlier.result_dir or unpublished_path(earlier.run_id)
        with self._destination(earlier.result_dir is not None) as destination:
            data = destination.read(f"{folder}/{name}", output.size_bytes)
        return data if data and hashlib.sha256(data).hexdigest() == output.sha256 else b""

    def _publish(
        self, job: ClaimedRun, content: Content, path: str, record: Callable[[Connection], bool]
    ) -> None:
        with self._destination(job.publish) as destination:
            destination.stage(str(job.run_id), content)
        self._withdraw_notice(job)
        with self._database.write() as connection:
            is_wanted = record(connection)
        if is_wanted:
            self._finish(job, path, is_staged=True)
        else:
            self.abandon(job)

    def _finish(self, job: ClaimedRun, path: str, is_staged: bool) -> None:
        if is_staged:
            with self._destination(job.publish) as destination:
                destination.publish(str(job.run_id), path)
        with self._database.write() as connection:
            status = transitions.commit(connection, job.run_id)
            if status is Status.DONE and self._context.settings.processed:
                look_again(connection, job.run_id, utc_now())
        if status is None:
            with self._destination(job.publish) as destination:
                destination.withdraw(path)
        else:
            log.info(status.value, run_id=job.run_id, reason=job.reason and job.reason.value)

    def _withdraw_notice(self, job: ClaimedRun) -> None:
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
        self._context.health.clear("outbox")
        self._context.wake.set()

    def _sweep(self, destination: Destination) -> None:
        """Remove what a crash left half staged. No job runs before this has been done."""
        for key in destination.staged_keys():
            with self._database.read() as connection:
                is_needed = key.isdecimal() and queue.is_staged(connection, int(key))
            if not is_needed:
                destination.discard(key)

    @contextmanager
    def _destination(self, public: bool) -> Iterator[Destination]:
        destination = self._outbox if public else self._private
        with self._context.health.touching("outbox", destination.root):
            yield destination
