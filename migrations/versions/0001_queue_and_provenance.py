"""The queue, the provenance of each result, the models and the history."""

import json
import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_models()
    _create_runs()
    _create_results()
    _create_history()
    _create_intake_memory()
    op.execute("""
        CREATE VIEW audit AS
        SELECT r.id AS run_id, r.arrival_id, n.source_path, r.source_sha256, r.status, r.reason,
               m.name || '@' || m.version AS model, m.sha256 AS model_sha256,
               CASE r.status WHEN 'done' THEN n.result_dir END AS result_dir,
               r.mask_sha256, r.received_at, r.finished_at
        FROM runs r
        LEFT JOIN names n ON n.run_id = r.id
        LEFT JOIN models m ON m.id = r.model_id
    """)


def _run_key() -> sa.Column[int]:
    return sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True)


def _append_only(table: str) -> None:
    for action in ("update", "delete"):
        op.execute(
            f"CREATE TRIGGER {table}_no_{action} BEFORE {action} ON {table} "
            f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
        )


def _create_models() -> None:
    op.create_table(
        "models",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False, unique=True),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("added_at", sa.Text, nullable=False),
        sa.Column("manifest", sa.JSON, nullable=False),
        sa.UniqueConstraint("name", "version"),
    )
    op.create_table(
        "activations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model_id", sa.Integer, sa.ForeignKey("models.id"), nullable=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
    )
    _append_only("models")
    _append_only("activations")


def _create_runs() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("arrival_id", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("staged_status", sa.Text),
        sa.Column("priority", sa.Integer, nullable=False, server_default="0"),
        sa.Column("publish", sa.Boolean, nullable=False, server_default="1"),
        sa.Column("strikes", sa.Integer, nullable=False, server_default="0"),
        sa.Column("not_before", sa.Text),
        sa.Column("source_sha256", sa.Text),
        sa.Column("source_bytes", sa.Integer),
        sa.Column("original_kept", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("model_id", sa.Integer, sa.ForeignKey("models.id")),
        sa.Column("recipe", sa.Text),
        sa.Column("mask_sha256", sa.Text),
        sa.Column("camera", sa.Text),
        sa.Column("eye", sa.Text),
        sa.Column("flags", sa.Text),
        sa.Column("received_at", sa.Text, nullable=False),
        sa.Column("finished_at", sa.Text),
    )
    op.create_index("runs_by_status", "runs", ["status", "received_at"])
    op.create_index("runs_by_source", "runs", ["source_sha256"])
    op.create_index("runs_by_arrival", "runs", ["arrival_id"])
    op.create_index(
        "runs_queue",
        "runs",
        ["status", "priority", "received_at"],
        sqlite_where=sa.text("status = 'queued'"),
    )
    op.create_table(
        "names",
        _run_key(),
        sa.Column("source_path", sa.Text, nullable=False),
        sa.Column("source_raw", sa.LargeBinary),
        sa.Column("result_dir", sa.Text),
        sa.Column("notice_path", sa.Text),
        sa.Column("patient_id", sa.Text),
        sa.Column("patient_id_source", sa.Text),
        sa.Column("patient_name", sa.Text),
        sa.Column("eye_source", sa.Text),
        sa.Column("dicom", sa.JSON),
        sa.Column("detail", sa.Text),
    )


def _create_results() -> None:
    op.create_table(
        "results",
        _run_key(),
        sa.Column("reused_run_id", sa.Integer),
        sa.Column("baseline_run_id", sa.Integer),
        sa.Column("baseline_dice", sa.Float),
        sa.Column("measurements", sa.JSON, nullable=False),
        sa.Column("facts", sa.JSON, nullable=False),
    )
    op.create_table(
        "outputs",
        _run_key(),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("size_bytes", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )


def _create_history() -> None:
    op.create_table(
        "attempts",
        _run_key(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("started_at", sa.Text, nullable=False),
        sa.Column("finished_at", sa.Text),
        sa.Column("outcome", sa.Text),
        sa.Column("error", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id")),
        sa.Column("model_id", sa.Integer, sa.ForeignKey("models.id")),
        sa.Column("detail", sa.Text),
    )
    op.create_index("events_by_run", "events", ["run_id"])
    _append_only("events")


def _create_intake_memory() -> None:
    op.create_table(
        "sightings",
        sa.Column("path_key", sa.LargeBinary, primary_key=True),
        sa.Column("signature", sa.Text),
        sa.Column("look_at", sa.Text),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "sightings_due", "sightings", ["look_at"], sqlite_where=sa.text("look_at IS NOT NULL")
    )
    op.create_index("sightings_by_run", "sightings", ["run_id"])
    op.create_table(
        "forgotten_hashes", sa.Column("sha256", sa.Text, primary_key=True), sqlite_with_rowid=False
    )
    site = op.create_table(
        "site",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.bulk_insert(site, [{"key": "salt", "value": json.dumps(secrets.token_hex(16))}])
