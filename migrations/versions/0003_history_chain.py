"""The history's hash chain, and what erasure and intake need to tell one file from another."""

import sqlalchemy as sa
from alembic import op

from funduswatch.store.history import chain_hash

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("names", sa.Column("processed_path", sa.Text))
    op.add_column("forgotten_hashes", sa.Column("patient_check", sa.Text))
    op.execute(
        "CREATE INDEX outputs_by_hash ON outputs (substr(sha256, 1, 8)) WHERE name != 'result.json'"
    )
    op.execute("CREATE INDEX events_of_site ON events (kind, id) WHERE run_id IS NULL")
    op.execute("INSERT INTO site SELECT 'unread_headers', 'true' FROM runs LIMIT 1")
    _chain_history()
    op.execute("DROP VIEW history")
    op.execute("""
        CREATE VIEW history AS
        SELECT e.id AS event_id, e.at, e.actor, e.kind, e.run_id,
               m.name || '@' || m.version AS model, e.detail, e.result_sha256, e.hash
        FROM events e LEFT JOIN models m ON m.id = e.model_id
    """)


def _chain_history() -> None:
    op.add_column("events", sa.Column("result_sha256", sa.Text))
    op.add_column("events", sa.Column("hash", sa.Text))
    ask = op.get_bind().exec_driver_sql
    op.execute("DROP TRIGGER IF EXISTS events_no_update")
    op.execute("""
        UPDATE events SET result_sha256 = (
            SELECT sha256 FROM outputs WHERE run_id = events.run_id AND name = 'result.json'
        ) WHERE kind = 'done'
    """)
    following = """
        SELECT id, at, actor, kind, run_id, model_id, detail, result_sha256
        FROM events WHERE id > ? ORDER BY id LIMIT 10000
    """
    last_id, last_hash = 0, ""
    while events := ask(following, (last_id,)).all():
        hashes = []
        for event in events:
            last_id, last_hash = event.id, chain_hash(last_hash, event)
            hashes.append((last_hash, last_id))
        ask("UPDATE events SET hash = ? WHERE id = ?", hashes)
    op.execute(
        "CREATE TRIGGER events_no_update BEFORE update ON events "
        "BEGIN SELECT RAISE(ABORT, 'events is append-only'); END"
    )
