import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import func, inspect, select
from sqlalchemy.exc import IntegrityError

from funduswatch.core.build import packaged_folder
from funduswatch.core.errors import RefusedError
from funduswatch.store import schema, upgrade
from funduswatch.store.database import Database
from funduswatch.store.history import record_event
from funduswatch.store.layout import AlreadyServingError, Layout, is_serving, sole_instance


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "state 100%?", "create") as database:
        yield database


def count_events(database):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(schema.events))


def test_migrations_build_the_tables_that_the_code_expects(database):
    built = inspect(database.engine)
    assert set(built.get_table_names()) == {"alembic_version", *schema.metadata.tables}
    for name, table in schema.metadata.tables.items():
        written = (column for column in built.get_columns(name) if "computed" not in column)
        found = {column["name"]: column["nullable"] for column in written}
        assert found == {column.name: column.nullable for column in table.columns}


@pytest.mark.parametrize("table", schema.metadata.tables.values(), ids=str)
def test_each_column_says_what_erasure_does_and_can_be_erased_so(table):
    kinds = {column.name: column.info.get("erasure") for column in table.c}
    assert set(kinds.values()) <= set(schema.Erasure)
    if erased := [name for name, kind in kinds.items() if kind is not schema.KEEP]:
        assert table is schema.runs or "run_id" in kinds
        is_whole_row = {*erased, "run_id"} == set(kinds)
        assert is_whole_row or all(table.c[name].nullable for name in erased)


def test_commits_are_fully_synced_to_a_write_ahead_log(database):
    with database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


def test_a_transaction_that_raises_leaves_nothing(database):
    with pytest.raises(KeyError), database.write() as connection:
        record_event(connection, "started")
        raise KeyError
    assert count_events(database) == 0


@pytest.mark.parametrize("change", ["UPDATE events SET kind = 'x'", "DELETE FROM events"])
def test_history_cannot_be_rewritten(database, change):
    with database.write() as connection:
        record_event(connection, "started")
    with pytest.raises(IntegrityError, match="append-only"), database.write() as connection:
        connection.exec_driver_sql(change)


def test_a_missing_database_is_not_created_by_a_reader(tmp_path):
    with pytest.raises(RefusedError, match="no database"):
        Database(tmp_path / "state", "read")
    assert not (tmp_path / "state").exists()


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "funduswatch.db").write_bytes(b"not a database" * 100)
    with pytest.raises(RefusedError, match="damaged"):
        Database(tmp_path)


def test_a_database_from_a_later_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0999'")
    with pytest.raises(RefusedError, match="later release"):
        Database(database.layout.state)


def test_a_migration_that_fails_changes_nothing_and_leaves_a_copy(database, tmp_path, monkeypatch):
    with database.write() as connection:
        record_event(connection, "started")
        head = connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()
    folder = shutil.copytree(packaged_folder("migrations"), tmp_path / "migrations")
    (folder / "versions" / "0999_fails.py").write_text(
        f"from alembic import op\nrevision, down_revision = '0999', '{head}'\n"
        "def upgrade():\n    op.drop_table('events')\n    raise KeyError\n"
    )
    monkeypatch.setattr(upgrade, "packaged_folder", lambda _name: folder)
    with pytest.raises(KeyError):
        Database(database.layout.state)
    assert count_events(database) == 1
    with closing(sqlite3.connect(database.layout.backups / f"schema-{head}.db")) as copy:
        assert copy.execute("SELECT kind FROM events").fetchall() == [("started",)]


def test_only_one_service_holds_a_state_folder(tmp_path):
    layout = Layout(tmp_path)
    with sole_instance(layout):
        assert is_serving(layout)
        with pytest.raises(AlreadyServingError), sole_instance(layout):
            pass
    assert not is_serving(layout)
