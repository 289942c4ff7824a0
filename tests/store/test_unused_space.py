"""Erased text is a run of one letter, so that a search of the file's bytes finds any scrap."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from funduswatch.core.errors import RefusedError
from funduswatch.store import unused_space
from funduswatch.store.unused_space import zero_unused_space

SCRAP = b"~~~~"
ROWS = 3000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "names.db"


def connect(path, page_bytes=1024):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(
        f"PRAGMA page_size = {page_bytes}; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
        "PRAGMA secure_delete = ON; PRAGMA cache_size = -50000;"
        "CREATE TABLE IF NOT EXISTS names (id INTEGER PRIMARY KEY, name TEXT, detail TEXT);"
        "CREATE INDEX IF NOT EXISTS by_name ON names (name)"
    )
    return connection


def churn(connection, chance, steps, letters):
    """Add, resize and delete rows of all sizes, so that pages split and merge at each depth."""
    connection.execute("BEGIN")
    for _ in range(steps):
        key, letter = chance.randrange(ROWS), chance.choice(letters)
        name = f"{chance.random():.4f}" + letter * chance.randrange(4, 60)
        detail = letter * chance.choice([0, 20, 20, 100, 300, 3000])
        if chance.random() < 0.15:
            connection.execute("DELETE FROM names WHERE id = ?", (key,))
        else:
            connection.execute("REPLACE INTO names VALUES (?, ?, ?)", (key, name, detail))
    connection.execute("COMMIT")


def erased(path, chance, page_bytes=1024):
    """A connection to a database that has stale copies of deleted rows, and has them cached."""
    connection = connect(path, page_bytes)
    for _ in range(10):
        churn(connection, chance, 2 * ROWS, "~~aaaaaa")
        connection.execute("DELETE FROM names WHERE name LIKE '%~'")
        if has_scraps(connection, path):
            return closing(connection)
    pytest.fail("SQLite left no stale copy, so the test would prove nothing")


def has_scraps(connection, path):
    assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    # In another process, since closing the file here would drop SQLite's locks.
    return subprocess.run(["grep", "-qaF", SCRAP, path]).returncode == 0


def content(connection):
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return connection.execute("SELECT * FROM names").fetchall()


@pytest.mark.parametrize("page_bytes", [512, 4096, 65536])
@pytest.mark.parametrize("seed", range(4))
def test_no_scrap_of_a_deleted_row_is_left_and_no_other_row_changes(path, seed, page_bytes):
    chance = random.Random(seed)
    with erased(path, chance, page_bytes) as service:
        before = content(service)
        assert zero_unused_space(path, ["names"], 5)
        assert content(service) == before
        churn(service, chance, 50, "b")
        assert not has_scraps(service, path)


@pytest.mark.parametrize("seed", range(4))
def test_another_writer_goes_on_meanwhile_and_brings_no_scrap_back(path, seed, monkeypatch):
    chance, clear, written = random.Random(seed), unused_space._File.clear, []
    with erased(path, chance) as service:

        def clear_beside_a_writer(file, numbers):
            if not written:
                churn(service, chance, 300, "b")
                service.execute("PRAGMA wal_checkpoint(PASSIVE)")
                written.append(content(service))
            clear(file, numbers)

        monkeypatch.setattr(unused_space._File, "clear", clear_beside_a_writer)
        assert zero_unused_space(path, ["names"], 5)
        assert [content(service)] == written
        churn(service, chance, 300, "c")
        assert not has_scraps(service, path)


def test_a_reader_of_an_older_version_is_in_the_way_and_is_not_disturbed(path, monkeypatch):
    monkeypatch.setattr(unused_space, "_PATIENCE_SECONDS", 0)
    chance = random.Random(0)
    with erased(path, chance) as service, closing(connect(path)) as reader:
        reader.execute("BEGIN")
        before = content(reader)
        churn(service, chance, 10, "b")
        assert not zero_unused_space(path, ["names"], 5)
        assert content(reader) == before


def test_the_callers_other_connections_keep_their_locks(path):
    last_to_close = f"import sqlite3; sqlite3.connect({str(path)!r}).execute('SELECT 1 FROM names')"
    with erased(path, random.Random(0)):
        assert zero_unused_space(path, ["names"], 5)
        subprocess.run([sys.executable, "-c", last_to_close], check=True)
        assert path.with_name("names.db-wal").exists()


def test_a_page_whose_header_is_wrong_is_left_as_it_is(path):
    with closing(connect(path)) as connection:
        connection.execute("INSERT INTO names VALUES (1, 'Ada', 'kept')")
    data = bytearray(path.read_bytes())
    data[1024 + 5 : 1024 + 7] = (1024).to_bytes(2)
    path.write_bytes(data)
    with pytest.raises(RefusedError, match="damaged"):
        zero_unused_space(path, ["names"], 5)
    assert path.read_bytes() == data
