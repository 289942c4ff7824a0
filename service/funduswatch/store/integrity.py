"""Checks of the database itself: damage that makes it unusable, and signs of tampering."""

from collections.abc import Iterator
from itertools import islice

from sqlalchemy import Connection

from funduswatch.store.history import chain_faults
from funduswatch.store.schema import UNFINISHED, Status

_GUARDED_TABLES = ("activations", "events", "models", "sign_offs")
_MOST_FAULTS = 20
_ENDINGS = ", ".join(f"'{status}'" for status in Status if status not in UNFINISHED)


def find_damage(connection: Connection) -> Iterator[str]:
    """Describe the faults for which a copy of this database could not be restored."""
    ask = connection.exec_driver_sql
    checked = ask(f"PRAGMA integrity_check({_MOST_FAULTS})").scalars().all()
    yield from (line for line in checked if line != "ok")
    # SQLite checks its own structure, but not what a row holds.
    is_readable = "json_valid(metadata) AND json_valid(measurements)"
    if count := ask(f"SELECT count(*) FROM results WHERE NOT ({is_readable})").scalar():
        yield f"{count} results cannot be read"


def find_tampering(connection: Connection) -> Iterator[str]:
    """Describe signs that rows were removed or that the history was rewritten."""
    ask = connection.exec_driver_sql
    for table in sorted(set(ask("PRAGMA foreign_key_check").scalars())):
        yield f"rows of {table} refer to records that are gone"
    triggers = set(ask("SELECT name FROM sqlite_master WHERE type = 'trigger'").scalars())
    for table in _GUARDED_TABLES:
        if not {f"{table}_no_update", f"{table}_no_delete"} <= triggers:
            yield f"{table} is no longer append-only"
    yield from islice(chain_faults(connection), _MOST_FAULTS)


def differences_from_history(connection: Connection, run_id: int) -> list[str]:
    """The parts of a finished run's record that contradict what the history says of it."""
    query = f"""
        SELECT r.status IS NOT e.kind AS status,
               r.status IN ('skipped', 'rejected', 'failed') AND r.reason IS NOT e.detail AS reason,
               r.status = 'done' AND o.sha256 IS NOT (
                   SELECT result_sha256 FROM events WHERE run_id = r.id AND result_sha256 NOT NULL
                   ORDER BY id DESC LIMIT 1
               ) AS "the hash of result.json",
               r.status != 'forgotten' AND r.id NOT IN (SELECT run_id FROM identifiers) AS path
        FROM runs r
        LEFT JOIN outputs o ON o.run_id = r.id AND o.name = 'result.json'
        LEFT JOIN events e ON e.id = (
            SELECT max(id) FROM events WHERE run_id = r.id AND kind IN ({_ENDINGS})
        )
        WHERE r.id = ? AND r.status IN ({_ENDINGS})
    """
    row = connection.exec_driver_sql(query, (run_id,)).mappings().first()
    return [name for name, differs in (row or {}).items() if differs]
