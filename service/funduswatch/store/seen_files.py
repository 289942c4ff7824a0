"""What was last seen at each path of the incoming folder, and when to look at it again."""

import os
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import partial

from pydantic.dataclasses import dataclass
from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.store.schema import Status, Step, identifiers, runs, seen_files
from funduswatch.store.site import read_value, salted_hash

_BATCH = 500
_SIGNATURES = select(seen_files.c.path_key, seen_files.c.signature).where(
    seen_files.c.path_key.in_(bindparam("keys", expanding=True))
)
_LAST = (
    select(runs, seen_files.c.signature, identifiers.c.dicom)
    .join_from(seen_files, runs, runs.c.id == seen_files.c.run_id)
    .outerjoin(identifiers, identifiers.c.run_id == runs.c.id)
    .where(seen_files.c.path_key == bindparam("key"))
)
_DUE = (
    select(identifiers.c.source_path, identifiers.c.source_raw)
    .join_from(seen_files, identifiers, identifiers.c.run_id == seen_files.c.run_id)
    .where(seen_files.c.look_at <= bindparam("now"))
    .order_by(seen_files.c.look_at)
    .limit(bindparam("limit"))
)
_NOTE_SEEN = insert(seen_files).prefix_with("OR REPLACE")
_LOOK = update(seen_files).where(seen_files.c.run_id == bindparam("key"))


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class LastRun:
    """The run of the file that was last seen at a path."""

    id: int
    status: Status
    step: Step
    reason: Reason | None
    source_sha256: str | None
    source_bytes: int | None
    received_at: str
    signature: str | None
    staged_status: Status | None
    dicom: DicomMetadata | None

    @property
    def age_seconds(self) -> float:
        return (datetime.now(UTC) - datetime.fromisoformat(self.received_at)).total_seconds()


class SeenFiles:
    """What was last seen at each path. Paths are stored as salted hashes only."""

    def __init__(self, connection: Connection) -> None:
        self._key = partial(salted_hash, read_value(connection, "salt"))

    def signatures(self, connection: Connection, paths: Sequence[str]) -> list[str | None]:
        """For each path, the size and times that were last recorded, or None."""
        keys = [self._key(path) for path in paths]
        known: dict[bytes, str | None] = {}
        for start in range(0, len(keys), _BATCH):
            rows = connection.execute(_SIGNATURES, {"keys": keys[start : start + _BATCH]})
            known.update((key, signature) for key, signature in rows)
        return [known.get(key) for key in keys]

    def last_run(self, connection: Connection, path: str) -> LastRun | None:
        """The run of the file that was last seen at a path, or None."""
        row = connection.execute(_LAST, {"key": self._key(path)}).mappings().first()
        return LastRun(**row) if row else None

    def note(
        self,
        connection: Connection,
        path: str,
        signature: str | None,
        run_id: int,
        look_at: str | None = None,
    ) -> None:
        """Record the file that is now at a path, its run, and when to read it again."""
        values = {"signature": signature, "run_id": run_id, "look_at": look_at}
        connection.execute(_NOTE_SEEN, {"path_key": self._key(path), **values})


def paths_due(
    connection: Connection, now: str, limit: int, folder: str, except_folders: Collection[str]
) -> list[str]:
    """The files in a folder that should be read again although they may seem unchanged."""
    query = _DUE.where(_is_in(folder)) if folder else _DUE
    for other in except_folders:
        query = query.where(~_is_in(other))
    rows = connection.execute(query, {"now": now, "limit": limit})
    return [os.fsdecode(raw or text.encode()) for text, raw in rows]


def _is_in(folder: str) -> ColumnElement[bool]:
    prefix = os.fsencode(folder).decode(errors="backslashreplace") + "/"
    return func.substr(identifiers.c.source_path, 1, len(prefix)) == prefix


def look_again(connection: Connection, run_id: int, at: str | None) -> bool:
    """Have the run's file read at that time, or never. False if a later file has taken its path."""
    return bool(connection.execute(_LOOK, {"key": run_id, "look_at": at}).rowcount)
