"""Copies a database, and brings its schema up to date."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from funduswatch.core.build import packaged_folder
from funduswatch.core.durable import sync_folder, write_synced
from funduswatch.core.errors import RefusedError, StoreUnavailableError
from funduswatch.measures.catalogue import FIRST_VERSION, KEYS, VERSION_KEY
from funduswatch.store.history import operator, record_event
from funduswatch.store.layout import Layout


def is_current(connection: Connection) -> bool:
    """Whether the schema is this release's. Raises RefusedError if it is a later one's.

    It goes by the migrations' file names, since importing Alembic would slow each command.
    """
    known = sorted(path.name[:4] for path in packaged_folder("migrations").glob("versions/0*.py"))
    revision = read_revision(connection)
    if revision is not None and revision not in known:
        raise RefusedError(
            f"The database is from a later release (schema {revision}; this release knows up to "
            f"{known[-1]}). Install that release, or restore a copy from the state's backups."
        )
    return revision == known[-1]


def migrate(connection: Connection, layout: Layout) -> None:
    """Migrate inside the caller's write transaction, so that it happens wholly or not at all."""
    from alembic import command
    from alembic.config import Config

    if revision := read_revision(connection):
        copy_database(layout.database, layout.backups / f"schema-{revision}.db", layout)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(packaged_folder("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
    if revision:
        record_event(connection, "upgraded", actor=operator(), detail=f"from schema {revision}")


def read_revision(connection: Connection) -> str | None:
    """The schema's revision, or None for a database without tables."""
    ask = connection.exec_driver_sql
    if not ask("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").scalar():
        return None
    return ask("SELECT version_num FROM alembic_version").scalar()


def has_current_views(connection: Connection) -> bool:
    """Whether the view `measurements` has the catalogue's columns."""
    query = "SELECT sql FROM sqlite_master WHERE name = 'measurements'"
    return bool(connection.exec_driver_sql(query).scalar() == _measurements_view())


def refresh_views(connection: Connection) -> None:
    """Give the view `measurements` the catalogue's columns, so a new one needs no migration."""
    connection.exec_driver_sql("DROP VIEW IF EXISTS measurements")
    connection.exec_driver_sql(_measurements_view())


def _measurements_view() -> str:
    """The plus sign keeps SQLite from the index on status, which lets nearly every row by."""
    columns = {key: f"json_extract(x.measurements, '$.{key}')" for key in KEYS}
    columns[VERSION_KEY] = f"coalesce({columns[VERSION_KEY]}, {FIRST_VERSION})"
    measured = ", ".join(f"{value} AS {key}" for key, value in columns.items())
    return f"""CREATE VIEW measurements AS
        SELECT a.run_id, a.arrival_id, a.source_path, a.patient_id, a.eye, a.camera, a.flags,
               a.model, a.received_at, {measured}, a.taken_at, a.patient_issuer, a.is_current
        FROM audit a JOIN results x ON x.run_id = a.run_id WHERE +a.status = 'done'"""


def copy_database(source: Path, target: Path, layout: Layout, mode: int = 0o600) -> None:
    """Make `target`, in the state folder `layout`, appear whole or not at all."""
    partial = target.with_name(f"{target.name}.partial")
    layout.make_folder(target.parent)
    partial.unlink(missing_ok=True)
    write_synced(partial, b"", mode)
    layout.hand_over(partial)
    try:
        with (
            closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as reader,
            closing(sqlite3.connect(partial)) as copy,
        ):
            reader.backup(copy)
    except sqlite3.Error as error:
        partial.unlink()
        raise StoreUnavailableError(f"Cannot copy {source} to {target.parent}: {error}.") from error
    partial.replace(target)
    sync_folder(target.parent)
