"""What intake remembers of each path, and the runs that it opens."""

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select

from funduswatch.analysis.facts import Refusal
from funduswatch.analysis.naming import Identity
from funduswatch.imaging.dicom.facts import DicomFacts
from funduswatch.reasons import Reason
from funduswatch.store import changes
from funduswatch.store.history import record_event
from funduswatch.store.queue import end_attempt
from funduswatch.store.schema import Priority, Status, names, runs, sightings
from funduswatch.store.site import read_value

_BATCH = 500
_SIGNATURES = select(sightings.c.path_key, sightings.c.signature).where(
    sightings.c.path_key.in_(bindparam("keys", expanding=True))
)
_LAST = (
    select(runs, sightings.c.signature, names.c.dicom)
    .join_from(sightings, runs, runs.c.id == sightings.c.run_id)
    .outerjoin(names, names.c.run_id == runs.c.id)
    .where(sightings.c.path_key == bindparam("key"))
)
_DUE = (
    select(names.c.source_path, names.c.source_raw)
    .join_from(sightings, names, names.c.run_id == sightings.c.run_id)
    .where(sightings.c.look_at <= bindparam("now"))
    .order_by(sightings.c.look_at)
    .limit(bindparam("limit"))
)
_SIGHT = insert(sightings).prefix_with("OR REPLACE")
_NEW_RUN = insert(runs)
_NEW_NAMES = insert(names)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class LastRun:
    """The run of the file that was last seen at a path."""

    id: int
    status: Status
    reason: Reason | None
    sha256: str | None
    size_bytes: int | None
    received_at: str
    signature: str | None
    is_staged: bool
    dicom: DicomFacts | None

    @property
    def age_seconds(self) -> float:
        return (datetime.now(UTC) - datetime.fromisoformat(self.received_at)).total_seconds()


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Source:
    path: str
    identity: Identity
    dicom: DicomFacts | None
    size_bytes: int
    sha256: str | None
    is_kept: bool
    seen_at: str
    priority: Priority


class Sightings:
    """What was last seen at each path. Paths are stored as salted hashes only."""

    def __init__(self, connection: Connection) -> None:
        self._salt = bytes.fromhex(read_value(connection, "salt"))
        # Tells this site from others, and gives nothing away.
        self.site_tag = self._key("").hex()[:8]

    def signatures(self, connection: Connection, paths: Sequence[str]) -> list[str | None]:
        keys = [self._key(path) for path in paths]
        known: dict[bytes, str | None] = {}
        for start in range(0, len(keys), _BATCH):
            rows = connection.execute(_SIGNATURES, {"keys": keys[start : start + _BATCH]})
            known.update((key, signature) for key, signature in rows)
        return [known.get(key) for key in keys]

    def last_run(self, connection: Connection, path: str) -> LastRun | None:
        if (row := connection.execute(_LAST, {"key": self._key(path)}).first()) is None:
            return None
        return LastRun(
            row.id,
            Status(row.status),
            Reason(row.reason) if row.reason else None,  # type: ignore[call-arg]  # A look-up.
            row.source_sha256,
            row.source_bytes,
            row.received_at,
            row.signature,
            row.staged_status is not None,
            DicomFacts(**row.dicom) if row.dicom else None,
        )

    def note(
        self,
        connection: Connection,
        path: str,
        signature: str | None,
        run_id: int,
        look_at: str | None = None,
    ) -> None:
        values = {"signature": signature, "run_id": run_id, "look_at": look_at}
        connection.execute(_SIGHT, {"path_key": self._key(path), **values})

    def _key(self, path: str) -> bytes:
        return hashlib.blake2b(os.fsencode(path), digest_size=16, salt=self._salt).digest()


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
    return func.substr(names.c.source_path, 1, len(prefix)) == prefix


def open_run(
    connection: Connection, source: Source, named: bool = True, run_id: int | None = None
) -> int:
    """A new `waiting` run, which the caller moves on in the same transaction."""
    values = {"status": Status.WAITING, "priority": source.priority, "received_at": source.seen_at}
    values |= {"publish": True, "strikes": 0, "original_kept": False}
    run_id = run_id or changes.next_run_id(connection)
    connection.execute(_NEW_RUN, values | {"id": run_id, "arrival_id": run_id})
    if named:
        raw = os.fsencode(source.path)
        text = raw.decode(errors="backslashreplace")
        spelling = {"source_path": text, "source_raw": None if text.encode() == raw else raw}
        connection.execute(_NEW_NAMES, {"run_id": run_id, **spelling})
    record_event(connection, "arrived", run_id=run_id)
    return run_id


def fill_run(
    connection: Connection, run_id: int, source: Source, status: Status, refusal: Refusal | None
) -> None:
    """Give a run that is new, or was waiting, the file as it is now."""
    reason = refusal.reason if refusal else None
    changes.change_run(
        connection,
        run_id,
        status=status,
        reason=reason,
        not_before=None,
        priority=source.priority,
        received_at=source.seen_at,
        source_sha256=source.sha256,
        source_bytes=source.size_bytes,
        original_kept=source.is_kept,
        finished_at=None,
    )
    if status is not Status.FORGOTTEN:
        changes.identify(connection, run_id, source.identity, source.dicom)
    changes.change_names(connection, run_id, detail=refusal.detail if refusal else None)
    if status in (Status.SKIPPED, Status.FORGOTTEN):
        changes.end_run(connection, run_id, status, reason)


def supersede(connection: Connection, last: LastRun, successor_id: int) -> None:
    """The successor takes over the notice, and withdraws it when it has its own outcome."""
    notice = connection.scalar(select(names.c.notice_path).where(names.c.run_id == last.id))
    changes.change_names(connection, successor_id, notice_path=notice)
    changes.change_names(connection, last.id, notice_path=None)
    end_attempt(connection, last.id, Status.SUPERSEDED)
    changes.end_run(connection, last.id, Status.SUPERSEDED, last.reason)
