"""Brings a database's schema up to date, after taking a copy of it."""

import sqlite3
from contextlib import closing

from sqlalchemy import Connection

from funduswatch.durable import sync_folder, write_synced
from funduswatch.errors import RefusedError
from funduswatch.packaged import packaged_folder
from funduswatch.store.history import operator, record_event
from funduswatch.store.layout import Layout


def is_current(connection: Connection) -> bool:
    """Decided from the migrations' file names, since importing Alembic would slow each command."""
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
        _copy_database(layout, f"schema-{revision}.db")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(packaged_folder("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
    if revision:
        record_event(connection, "upgraded", actor=operator(), detail=f"from schema {revision}")


def read_revision(connection: Connection) -> str | None:
    ask = connection.exec_driver_sql
    if not ask("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").scalar():
        return None
    return ask("SELECT version_num FROM alembic_version").scalar()


def _copy_database(layout: Layout, name: str) -> None:
    layout.make_folder(layout.backups)
    partial = layout.backups / f"{name}.partial"
    partial.unlink(missing_ok=True)
    write_synced(partial, b"")
    layout.hand_over(partial)
    with (
        closing(sqlite3.connect(layout.database)) as source,
        closing(sqlite3.connect(partial)) as copy,
    ):
        source.backup(copy)
    partial.replace(layout.backups / name)
    sync_folder(layout.backups)
