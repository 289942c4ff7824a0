"""Opening the database, and its two kinds of transaction."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from sqlalchemy import Connection, Engine, NullPool, QueuePool, create_engine
from sqlalchemy.exc import DatabaseError

from funduswatch.core.errors import RefusedError, StoreUnavailableError
from funduswatch.core.logs import name_exception
from funduswatch.store import page_access, upgrade
from funduswatch.store.history import operator, record_event
from funduswatch.store.layout import Layout
from funduswatch.store.site import read_value, salted_hash

BUSY_SECONDS = 30
# The database itself, its write-ahead log, and the log's index.
DATABASE_SUFFIXES = ("", "-wal", "-shm")
_PASSING = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")


class DatabaseLostError(RefusedError):
    """The database is missing, empty or damaged."""


class Database:
    """The database of one state folder. Threads may share it.

    `read` changes nothing, except through `write_as_page`. `write` needs an existing database, and
    `create` makes one in a folder that has never had one; both bring its schema up to date.
    """

    def __init__(self, state: Path, access: Literal["read", "write", "create"] = "write") -> None:
        self.layout = Layout(state)
        self._writable = access != "read"
        # SQLite's own wait for the lock is a sleep and retry, which is slow and unfair to threads.
        self._writer = threading.Lock()
        self._may_create = access == "create" and not self.layout.has_been_used
        # Looked at before SQLite opens it, which would delete the log of an empty database.
        if self._may_create:
            self._create()
        elif not self.layout.has_database:
            raise self._no_records()
        self.engine = create_engine(
            "sqlite://",
            creator=lambda: self._connect(self._writable),
            poolclass=QueuePool,
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        try:
            self._bring_up_to_date()
        except BaseException:
            self.close()
            raise

    @cached_property
    def site_tag(self) -> str:
        """Eight hex digits that tell this site from others, and give nothing away."""
        with self.read() as connection:
            return salted_hash(read_value(connection, "salt"), "").hex()[:8]

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view of the records. It blocks nobody."""
        with self._transaction(self.engine, "BEGIN") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """The only writer until the block ends. The commit is on the disk when it returns."""
        with self._writer, self._transaction(self.engine, "BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def write_as_page(self, wait_seconds: float) -> Iterator[Connection]:
        """Like `write`, but only for what `page_access` allows, and with its own wait for the lock.

        Raises RefusedError if a later release has upgraded the database meanwhile.
        """
        wait = f"PRAGMA busy_timeout = {wait_seconds * 1000:.0f}"
        with self._transaction(self._page_engine, wait, "BEGIN IMMEDIATE") as connection:
            upgrade.is_current(connection)
            yield connection

    @property
    def may_be_written(self) -> bool:
        """Whether this process may write to the database and to SQLite's files beside it."""
        files = (f"{self.layout.database}{suffix}" for suffix in DATABASE_SUFFIXES)
        return all(os.access(file, os.W_OK) for file in files if Path(file).exists())

    def close(self) -> None:
        self.engine.dispose()
        if self._writable:
            # The last writer removes the -wal and -shm files, without which somebody who may only
            # read cannot open the database. A read-only connection makes them and leaves them.
            with suppress(sqlite3.Error), closing(self._connect(writable=False)) as reader:
                reader.execute("SELECT count(*) FROM sqlite_master").fetchall()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _create(self) -> None:
        self.layout.state.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(self.layout.database, os.O_CREAT | os.O_EXCL, 0o640))
            self.layout.hand_over(self.layout.database)

    def _connect(self, writable: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.layout.database.absolute().as_uri()}?mode={'rw' if writable else 'ro'}",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        if writable:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216;"
            )
        return connection

    @cached_property
    def _page_engine(self) -> Engine:
        def connect() -> sqlite3.Connection:
            connection = self._connect(writable=True)
            connection.set_authorizer(page_access.authorize)
            return connection

        return create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)

    @contextmanager
    def _transaction(self, engine: Engine, *opening: str) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                for statement in opening:
                    connection.exec_driver_sql(statement)
                yield connection
        except DatabaseError as error:
            code = getattr(error.orig, "sqlite_errorname", "")
            if code.startswith(_PASSING):
                raise StoreUnavailableError(
                    f"The database in {self.layout.state} cannot be used at the moment "
                    f"({name_exception(error)}). Check the free space and the permissions."
                ) from error
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise DatabaseLostError(
                    f"{self.layout.database} is damaged. Move the state folder away, and restore "
                    "the latest backup with `funduswatch restore BACKUP`."
                ) from error
            raise

    def _bring_up_to_date(self) -> None:
        with self.read() as connection:
            is_current = upgrade.is_current(connection)
            if is_current and (not self._writable or upgrade.has_current_views(connection)):
                return
            if upgrade.read_revision(connection) is None and not self._may_create:
                raise self._no_records()
        if not self._writable:
            raise RefusedError(
                "The database is from an earlier release. Start the service once to upgrade it."
            )
        with self.write() as connection:
            if not upgrade.is_current(connection):
                upgrade.migrate(connection, self.layout)
            upgrade.refresh_views(connection)

    def _no_records(self) -> DatabaseLostError:
        state = self.layout.state
        if not self.layout.has_been_used:
            return DatabaseLostError(
                f"There is no database in {state}. Check --root or --config, "
                "or start the service once."
            )
        return DatabaseLostError(
            f"The database in {state} is missing or empty, but the folder has been in use. "
            "Starting afresh would lose every record and take erased files in again. "
            "Restore the latest backup with `funduswatch restore BACKUP`. If there is none, "
            "move the state folder away to start a new site."
        )


def record_if_allowed(state: Path, kind: str, detail: str) -> None:
    """Add an operator's reading of the records to the history, unless the account may only read."""
    if os.access(Layout(state).database, os.W_OK):
        with Database(state) as database, database.write() as connection:
            record_event(connection, kind, actor=operator(), detail=detail)
