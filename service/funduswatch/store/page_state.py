"""The review page's private folder: its secrets, sign-ins, failed guesses and waiting events.

These are kept out of the records because they must work while another program holds the records'
write lock, because auditors can read the records, and because a restore must not revive a sign-in.
"""

import fcntl
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, select

from funduswatch.core.clock import utc_now
from funduswatch.core.durable import write_synced
from funduswatch.core.errors import RefusedError, StoreUnavailableError
from funduswatch.core.logs import name_exception
from funduswatch.store.database import Database
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.schema import runs

FOLDER = Path("review")
SIGNED_IN_FOR = timedelta(hours=12)
FREE_GUESSES = 5
LONGEST_WAIT_S = 60

_GUESSES_KEPT = timedelta(days=1)
_MIN_SECRET_CHARACTERS = 16
# An event that reaches the history later than this says when it happened.
_LATE_SECONDS = 2
_TABLES = """
    CREATE TABLE IF NOT EXISTS sign_ins (id TEXT PRIMARY KEY, name TEXT, stamp TEXT, at REAL);
    CREATE TABLE IF NOT EXISTS guesses (key TEXT PRIMARY KEY, count INTEGER, at REAL);
    CREATE TABLE IF NOT EXISTS events (at TEXT, kind TEXT, actor TEXT, run_id INTEGER);
"""


def read_secret(layout: Layout, path: Path) -> str:
    """The random text in a private file of the state folder, which is made on first use."""
    _create(layout, path, f"{secrets.token_hex(16)}\n".encode())
    secret = path.read_text().strip()
    if len(secret) < _MIN_SECRET_CHARACTERS:
        raise RefusedError(
            f"The {path.name} in {path} is too short. Delete the file to get a new one."
        )
    return secret


@contextmanager
def listening(layout: Layout, address: str, port: int) -> Iterator[None]:
    """Let `running_page` find this process's page until the block, or the process, ends."""
    path = layout.state / FOLDER / f"listening-{port}-{address}"
    _create(layout, path, b"")
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_page(layout: Layout) -> tuple[str, int] | None:
    """The address and port of a page that is running on this state folder."""
    for path in sorted((layout.state / FOLDER).glob("listening-*")):
        try:
            with suppress(FileNotFoundError), path.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _, port, address = path.name.split("-", 2)
            return address, int(port)
    return None


class PageState:
    """A small database of the page's own. Threads and processes may share it."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.state / FOLDER / "page.db"
        _create(layout, self._path, b"")
        with self._open() as connection:
            connection.executescript(_TABLES)

    def start_sign_in(self, name: str, stamp: str, now: datetime) -> str:
        """A new sign-in's id. `stamp` stands for the password that it was made with."""
        sign_in_id = secrets.token_hex(16)
        with self._open() as connection:
            connection.execute(
                "DELETE FROM sign_ins WHERE at < ?", [(now - SIGNED_IN_FOR).timestamp()]
            )
            connection.execute(
                "INSERT INTO sign_ins VALUES (?, ?, ?, ?)",
                (sign_in_id, name, stamp, now.timestamp()),
            )
        return sign_in_id

    def read_sign_in(self, sign_in_id: str, now: datetime) -> tuple[str, str] | None:
        """The name and stamp of a sign-in that has neither ended nor expired."""
        query = "SELECT name, stamp FROM sign_ins WHERE id = ? AND abs(at - ?) < ?"
        with self._open() as connection:
            found: tuple[str, str] | None = connection.execute(
                query, (sign_in_id, now.timestamp(), SIGNED_IN_FOR.total_seconds())
            ).fetchone()
        return found

    def end_sign_in(self, sign_in_id: str) -> None:
        with self._open() as connection:
            connection.execute("DELETE FROM sign_ins WHERE id = ?", [sign_in_id])

    def count_guess(self, key: str, now: datetime) -> float:
        """Count a guess before it is checked and return 0, or return the seconds still to wait.

        After the free guesses the wait doubles from two seconds up to `LONGEST_WAIT_S`.
        """
        with self._open() as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(
                "DELETE FROM guesses WHERE at < ?", [(now - _GUESSES_KEPT).timestamp()]
            )
            query = "SELECT count, at FROM guesses WHERE key = ?"
            count, at = connection.execute(query, [key]).fetchone() or (0, 0.0)
            if count >= FREE_GUESSES:
                pause = min(2 ** (count - FREE_GUESSES + 1), LONGEST_WAIT_S)
                # A clock that was set back must not lengthen the wait.
                if (wait := pause - abs(now.timestamp() - at)) > 0:
                    return float(wait)
            connection.execute(
                "REPLACE INTO guesses VALUES (?, ?, ?)", (key, count + 1, now.timestamp())
            )
        return 0.0

    def forget_guesses(self, key: str) -> None:
        with self._open() as connection:
            connection.execute("DELETE FROM guesses WHERE key = ?", [key])

    def add_event(self, kind: str, actor: str, run_id: int | None) -> None:
        """Keep an event on the disk until `move_events` gets it into the history."""
        with self._open() as connection:
            connection.execute(
                "INSERT INTO events VALUES (?, ?, ?, ?)", (utc_now(), kind, actor, run_id)
            )

    def move_events(self, database: Database, wait_seconds: float) -> None:
        """Move the waiting events to the history. A crash can repeat them, but not lose them."""
        with self._open() as connection:
            connection.execute("BEGIN IMMEDIATE")
            if waiting := connection.execute("SELECT * FROM events ORDER BY rowid").fetchall():
                with database.write_as_page(wait_seconds) as records:
                    for event in waiting:
                        _record(records, *event)
                connection.execute("DELETE FROM events")

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=10)) as connection, connection:
                yield connection
        except sqlite3.Error as error:
            raise StoreUnavailableError(
                f"{self._path} cannot be used ({name_exception(error)}). Check the free space and "
                "the permissions. If it is damaged, delete it and restart the page."
            ) from error


def _record(records: Connection, at: str, kind: str, actor: str, run_id: int | None) -> None:
    detail = [f"at {at}"] if at < utc_now(-_LATE_SECONDS) else []
    # A restore can have taken the run away while the event waited.
    if run_id and not records.scalar(select(runs.c.id).where(runs.c.id == run_id)):
        run_id, detail = None, [*detail, f"run {run_id}"]
    record_event(records, kind, actor=actor, run_id=run_id, detail=", ".join(detail) or None)


def _create(layout: Layout, path: Path, data: bytes) -> None:
    if not path.exists():
        layout.make_folder(path.parent)
        with suppress(FileExistsError):
            write_synced(path, data)
            layout.hand_over(path)
