"""A task for each model, each run's next step, and plainer names for tables and columns."""

from alembic import op

revision = "0004"
down_revision = "0003"

STATEMENTS = """
    ALTER TABLE names RENAME TO identifiers;
    ALTER TABLE sightings RENAME TO seen_files;
    ALTER TABLE runs RENAME COLUMN strikes TO failure_count;
    ALTER TABLE runs RENAME COLUMN recipe TO cache_key;
    ALTER TABLE results RENAME COLUMN facts TO metadata;

    ALTER TABLE runs ADD COLUMN step TEXT NOT NULL DEFAULT 'compute';
    UPDATE runs SET step = iif(reason IS NULL, 'fetch', 'finish_copy') WHERE status = 'waiting';
    UPDATE runs SET step = 'notify' WHERE status IN ('queued', 'running') AND reason IS NOT NULL;

    ALTER TABLE models ADD COLUMN task TEXT NOT NULL DEFAULT 'vessels';
    ALTER TABLE runs ADD COLUMN requested_model_id INTEGER REFERENCES models (id);
    UPDATE runs SET requested_model_id = model_id WHERE id != arrival_id;
    CREATE TABLE run_models (
        run_id INTEGER NOT NULL REFERENCES runs (id),
        model_id INTEGER NOT NULL REFERENCES models (id),
        PRIMARY KEY (run_id, model_id)
    ) WITHOUT ROWID;
    INSERT INTO run_models SELECT id, model_id FROM runs JOIN results ON run_id = id;

    DROP VIEW model_versions;
    CREATE VIEW model_versions AS
    SELECT m.name || '@' || m.version AS model, m.sha256 AS model_sha256, m.method,
           m.id IS (
               SELECT a.model_id FROM activations a JOIN models other ON other.id = a.model_id
               WHERE other.task = m.task ORDER BY a.id DESC LIMIT 1
           ) AS is_active,
           m.added_at,
           (SELECT max(at) FROM activations WHERE model_id = m.id) AS last_activated_at,
           m.manifest, m.task
    FROM models m;
    CREATE VIEW result_models AS
    SELECT u.run_id, m.task, m.name || '@' || m.version AS model, m.sha256 AS model_sha256
    FROM run_models u JOIN models m ON m.id = u.model_id
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
