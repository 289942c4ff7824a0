"""Dates taken, issuers, each photograph's current run, corrections, comparisons and sign-off."""

import json

from alembic import op

from funduswatch.pipeline.dates import dicom_time
from funduswatch.store.search_text import search_text

revision = "0005"
down_revision = "0004"

TABLES = """
    CREATE TABLE users (
        id INTEGER NOT NULL PRIMARY KEY, name TEXT NOT NULL UNIQUE, full_name TEXT,
        password_hash TEXT, added_at TEXT NOT NULL
    );
    CREATE TABLE sign_offs (
        id INTEGER NOT NULL PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs (id),
        user_id INTEGER NOT NULL REFERENCES users (id), decision TEXT NOT NULL, at TEXT NOT NULL,
        event_id INTEGER NOT NULL REFERENCES events (id)
    );
    CREATE TABLE notes (
        id INTEGER NOT NULL PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs (id),
        user_id INTEGER NOT NULL REFERENCES users (id), at TEXT NOT NULL, text TEXT
    );
    CREATE TABLE corrections (
        event_id INTEGER NOT NULL PRIMARY KEY REFERENCES events (id),
        run_id INTEGER NOT NULL REFERENCES runs (id), earlier JSON NOT NULL, reason TEXT NOT NULL
    );
    CREATE TABLE outdated_results (run_id INTEGER NOT NULL PRIMARY KEY REFERENCES runs (id));
    -- The padding moves a map onto overflow pages, which SQLite never copies and zeroes when freed.
    CREATE TABLE vessel_maps (
        run_id INTEGER NOT NULL PRIMARY KEY REFERENCES runs (id),
        sha256 TEXT NOT NULL,
        padding BLOB AS (zeroblob(4580 - (length(data) + 511) % 4092)) STORED, data BLOB NOT NULL
    );
    CREATE TABLE comparisons (
        run_id INTEGER NOT NULL REFERENCES runs (id),
        other_run_id INTEGER NOT NULL REFERENCES runs (id), same_eye BOOLEAN, detail JSON NOT NULL,
        PRIMARY KEY (run_id, other_run_id)
    );
    CREATE TABLE comparison_queue (run_id INTEGER NOT NULL PRIMARY KEY REFERENCES runs (id));

    ALTER TABLE runs ADD COLUMN taken_at TEXT;
    ALTER TABLE runs ADD COLUMN is_current BOOLEAN NOT NULL DEFAULT 1;
    ALTER TABLE runs ADD COLUMN sign_off_id INTEGER REFERENCES sign_offs (id);
    ALTER TABLE identifiers ADD COLUMN taken_at_source TEXT;
    ALTER TABLE identifiers ADD COLUMN patient_issuer TEXT;
    ALTER TABLE identifiers ADD COLUMN search_text TEXT;
    ALTER TABLE results ADD COLUMN states_date BOOLEAN NOT NULL DEFAULT 0;
    DROP TRIGGER tally_insert;
    DROP TRIGGER tally_update;
    DROP INDEX runs_listing;
    DROP INDEX names_listing
"""
ROWS = """
    UPDATE runs SET is_current = 0
    WHERE arrival_id IN (SELECT arrival_id FROM runs WHERE id != arrival_id) AND id != (
        SELECT coalesce(max(other.id), runs.arrival_id) FROM runs other INDEXED BY runs_by_arrival
        WHERE other.arrival_id = runs.arrival_id AND other.status = 'done' AND other.publish
    );
    UPDATE runs SET taken_at = dicom_time((SELECT dicom FROM identifiers WHERE run_id = runs.id))
    WHERE id IN (SELECT run_id FROM identifiers WHERE dicom NOT NULL);
    UPDATE identifiers SET search_text = search_text(source_path, patient_id, patient_name),
        taken_at_source = (SELECT 'dicom' FROM runs WHERE id = run_id AND taken_at NOT NULL);
    INSERT INTO site SELECT 'undated_runs', CAST(id AS TEXT) FROM runs ORDER BY id DESC LIMIT 1;
    DELETE FROM tallies
"""
# The listings hold all that a filter looks at, so the worst search reads an index and no table.
LISTED = "arrival_id, status, eye, model_id, flags, camera, received_at, taken_at"
INDEXES = f"""
    CREATE INDEX runs_listing ON runs (id, {LISTED});
    CREATE INDEX photographs_listing ON runs ({LISTED}, is_current) WHERE is_current;
    CREATE INDEX names_listing ON identifiers (run_id, source_path, patient_issuer);
    CREATE INDEX search_listing ON identifiers (run_id, search_text, patient_issuer);
    CREATE INDEX names_without_patient ON identifiers (run_id) WHERE patient_id IS NULL;
    CREATE INDEX runs_awaiting_review ON runs (arrival_id)
        WHERE is_current AND status = 'done' AND sign_off_id IS NULL;
    CREATE INDEX tallies_by_camera ON tallies (camera);
    CREATE INDEX sign_offs_by_run ON sign_offs (run_id);
    CREATE INDEX notes_by_run ON notes (run_id);
    CREATE INDEX corrections_by_run ON corrections (run_id);
    CREATE INDEX comparisons_by_other ON comparisons (other_run_id)
"""
VIEWS = """
    DROP VIEW audit;
    CREATE VIEW audit AS
    SELECT r.id AS run_id, r.arrival_id, n.source_path, r.source_sha256, r.source_bytes,
           r.status, r.reason, n.detail AS reason_detail,
           n.patient_id, n.patient_name, r.eye, r.camera, nullif(r.flags, '') AS flags,
           m.name || '@' || m.version AS model, m.sha256 AS model_sha256,
           CASE WHEN r.status = 'done' AND e.run_id IS NULL THEN n.result_dir END AS result_dir,
           r.mask_sha256, r.received_at, r.finished_at,
           r.taken_at, n.taken_at_source, n.patient_issuer, r.publish AS is_published, r.is_current,
           s.decision AS sign_off, u.name AS signed_off_by, s.at AS signed_off_at
    FROM runs r
    LEFT JOIN identifiers n ON n.run_id = r.id
    LEFT JOIN models m ON m.id = r.model_id
    LEFT JOIN expired_results e ON e.run_id = r.id
    LEFT JOIN sign_offs s ON s.id = r.sign_off_id
    LEFT JOIN users u ON u.id = s.user_id;
    CREATE VIEW photographs AS
    SELECT * FROM audit WHERE is_current AND status NOT IN ('skipped', 'superseded', 'forgotten');
    DROP VIEW history;
    CREATE VIEW history AS
    SELECT e.id AS event_id, e.at, e.actor, e.kind, e.run_id,
           m.name || '@' || m.version AS model, e.detail, e.result_sha256, e.hash,
           c.reason, c.earlier
    FROM events e
    LEFT JOIN models m ON m.id = e.model_id
    LEFT JOIN corrections c ON c.event_id = e.id
"""
TALLIED = {
    "arrived": "{row}.status != 'superseded'",
    "done": "{row}.status = 'done'",
    "flagged": "{row}.status = 'done' AND coalesce({row}.flags, '') != ''",
    "skipped": "{row}.status = 'skipped'",
    "rejected": "{row}.status = 'rejected'",
    "failed": "{row}.status = 'failed'",
}


def upgrade() -> None:
    connection = op.get_bind()
    sqlite = connection.connection.driver_connection
    sqlite.create_function("search_text", 3, search_text)
    sqlite.create_function(
        "dicom_time", 1, lambda header: dicom_time(json.loads(header).get("acquired_at"))
    )
    for statement in ";".join([TABLES, ROWS, INDEXES, VIEWS]).split(";"):
        connection.exec_driver_sql(statement)
    for action in ("update", "delete"):
        op.execute(
            f"CREATE TRIGGER sign_offs_no_{action} BEFORE {action} ON sign_offs "
            "BEGIN SELECT RAISE(ABORT, 'sign_offs is append-only'); END"
        )
    op.execute(_tally("runs", "+", source="FROM runs"))
    op.execute(f"CREATE TRIGGER tally_insert AFTER INSERT ON runs BEGIN {_tally('new', '+')}; END")
    op.execute(
        "CREATE TRIGGER tally_update "
        "AFTER UPDATE OF status, camera, flags, received_at, is_current ON runs "
        f"BEGIN {_tally('old', '-')}; {_tally('new', '+')}; END"
    )


def _tally(row: str, sign: str, source: str = "") -> str:
    """Count each arrival by its current run."""
    counts = ", ".join(f"{sign}({test.format(row=row)})" for test in TALLIED.values())
    return f"""
        INSERT INTO tallies
        SELECT strftime('%s', {row}.received_at) / 900, coalesce({row}.camera, ''), {counts}
        {source} WHERE {row}.is_current
        ON CONFLICT (quarter, camera)
        DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in TALLIED)}
    """
