"""Gives a patient to DICOM files that ended without one before schema 0003."""

from contextlib import suppress

from sqlalchemy import select

from funduswatch.pipeline.naming import PathRules
from funduswatch.store.database import Database
from funduswatch.store.results import identify_file
from funduswatch.store.schema import Status, identifiers, runs
from funduswatch.store.site import read_value, write_value

_DUE = "unread_headers"
_UNREAD = (
    select(runs.c.id, runs.c.source_sha256, identifiers.c.source_path)
    .join(identifiers, identifiers.c.run_id == runs.c.id)
    .where(runs.c.status != Status.DONE, runs.c.staged_status.is_(None))
    .where(runs.c.original_kept, identifiers.c.dicom.is_(None))
)


def identify_runs(database: Database, rules: PathRules) -> None:
    """Read the headers of their stored originals. It does nothing after the first time."""
    with database.read() as connection:
        if not read_value(connection, _DUE):
            return
    from funduswatch.imaging.dicom.source import read_metadata

    with database.write() as connection:
        for run_id, sha256, path in connection.execute(_UNREAD).all():
            with suppress(FileNotFoundError), database.layout.original(sha256).open("rb") as file:
                if dicom := read_metadata(file):
                    identify_file(connection, run_id, rules.identify(path, dicom), dicom)
        write_value(connection, _DUE, False)
