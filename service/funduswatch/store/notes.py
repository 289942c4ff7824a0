"""What users write about a photograph. The text is only ever here, so it can be erased."""

import sqlite3
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from funduswatch.core.clock import utc_now
from funduswatch.core.errors import RefusedError
from funduswatch.store.accounts import Account
from funduswatch.store.erasure import empty_log, require_scrub
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.schema import notes, runs, users

MAX_NOTE_CHARACTERS = 1000


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot quote a note.
class Note:
    id: int
    user_id: int
    full_name: str
    at: str
    text: str


def read_notes(connection: Connection, arrival_id: int) -> list[Note]:
    """The notes on any run of a photograph, oldest first."""
    query = select(notes.c.id, notes.c.user_id, users.c.full_name, notes.c.at, notes.c.text).where(
        notes.c.run_id.in_(select(runs.c.id).where(runs.c.arrival_id == arrival_id)),
        notes.c.text.is_not(None),
        users.c.id == notes.c.user_id,
    )
    return [Note(*row) for row in connection.execute(query.order_by(notes.c.id))]


def add_note(connection: Connection, run_id: int, typed: str, account: Account) -> None:
    """Add a note to a run that is not forgotten. Raises RefusedError if it is empty or too long."""
    lines = "\n".join(typed.splitlines()).expandtabs(1)
    text = "".join(c for c in lines if c == "\n" or unicodedata.category(c) != "Cc").strip()
    if not text:
        raise RefusedError("The note is empty.")
    if len(text) > MAX_NOTE_CHARACTERS:
        raise RefusedError(
            f"A note has at most {MAX_NOTE_CHARACTERS:,} characters. This one has {len(text):,}."
        )
    note = {"run_id": run_id, "user_id": account.id, "at": utc_now(), "text": text}
    note_id = connection.execute(insert(notes), note).lastrowid
    record_event(connection, "note_added", actor=account.name, run_id=run_id, detail=str(note_id))


def erase_note(connection: Connection, arrival_id: int, note_id: int, account: Account) -> None:
    """Erase the text of one of the account's own notes on a photograph."""
    note = next((note for note in read_notes(connection, arrival_id) if note.id == note_id), None)
    if note is None:
        raise RefusedError("That note has been erased already.")
    if note.user_id != account.id:
        raise RefusedError(f"Only {note.full_name}, who wrote that note, can erase it.")
    erased = update(notes).where(notes.c.id == note_id).values(text=None)
    run_id = connection.scalar(erased.returning(notes.c.run_id))
    require_scrub(connection)
    record_event(connection, "note_erased", actor=account.name, run_id=run_id, detail=str(note_id))


def clear_traces(layout: Layout) -> None:
    """After the commit of `erase_note`: one try at the write-ahead log. A scrub does the rest."""
    with suppress(sqlite3.OperationalError):
        empty_log(layout.database)
