"""Deletes a run's files, for `forget` and for retention."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sqlalchemy import Connection

from funduswatch.core.settings import Settings
from funduswatch.delivery.destination import REPUBLISHED, PathRefusedError
from funduswatch.delivery.publisher import destinations
from funduswatch.delivery.survey import Stray
from funduswatch.store import originals
from funduswatch.store.database import Database
from funduswatch.store.layout import is_serving
from funduswatch.store.stored_files import RunFiles


class NotRemovedError(PathRefusedError):
    """One result or notice cannot be deleted. The text names its path, so it is not for logs."""


class Remover:
    """Removes results, notices and originals from one site's folders."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._layout = database.layout
        self._outbox, _ = destinations(settings, database)

    def check_outbox(self, runs: Sequence[RunFiles]) -> None:
        """Raise FolderAwayError if these runs have files in the outbox, and it is away.

        Call it before the database is locked, or a hung share holds the service up too.
        """
        if any(run.result_dir or run.notice_path for run in runs):
            self._outbox.check()

    def discard_staged(self, runs: Sequence[RunFiles]) -> None:
        """Remove the folder that a crash of `republish` may have left half published."""
        if any(run.result_dir for run in runs):
            self._outbox.discard(REPUBLISHED)

    def is_absent(self, run: RunFiles) -> bool:
        """Whether a published result is missing from its path, emptied, or behind a link."""
        if not (run.status == "done" and run.result_dir):
            return False
        try:
            return not self._outbox.names_in(run.result_dir)
        except PathRefusedError:
            return True

    def remove_result(self, run: RunFiles, strays: Sequence[Stray]) -> None:
        """Remove a run's result or notice, from its own path and from those of `strays`."""
        self.remove_strays(strays)
        # A crash can leave a result staged. A service that is running drops its own.
        if run.status == "running" and not is_serving(self._layout):
            self._outbox.discard(str(run.run_id))
        with suppress(FileNotFoundError):
            shutil.rmtree(self._layout.unpublished_result(run.run_id))
        if strays and (run.notice_path or self.is_absent(run)):
            self.remove_remains(run)
        elif path := run.result_dir or run.notice_path:
            self._remove(path, is_folder=bool(run.result_dir))

    def remove_remains(self, run: RunFiles) -> None:
        """Remove the link or empty folders that a result which is elsewhere may have left."""
        if path := run.result_dir or run.notice_path:
            with suppress(NotRemovedError):
                self._remove(path)

    def remove_strays(self, strays: Iterable[Stray]) -> None:
        """Remove only their own files, since staff may have put them among others."""
        for stray in strays:
            for path in stray.files:
                self._remove(path)

    def drop_originals(self, connection: Connection, runs: Iterable[RunFiles]) -> None:
        """Delete the stored originals of these runs, except those that another run keeps."""
        for sha256 in {run.source_sha256 for run in runs if run.source_sha256}:
            originals.drop_if_unneeded(connection, self._layout, sha256)

    def _remove(self, path: str, is_folder: bool = False) -> None:
        try:
            if is_folder:
                self._outbox.names_in(path)  # Deleting a link would leave the result.
            self._outbox.withdraw(path)
            self._outbox.remove_empty_folders(path)
        except PathRefusedError as error:
            raise NotRemovedError(
                f"{str(self._outbox.root / path)!r} cannot be removed ({error}). A link in the "
                "outbox is never followed: put the folder itself back, or check the permissions."
            ) from error
