"""The views that auditors read, and what keeps their questions quick over millions of rows."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

MEASUREMENTS = (
    "vessel_density_fraction",
    "field_diameter_px",
    "centre_line_length_px",
    "centre_line_length_field_diameters",
    "centre_line_length_um",
    "calibre_median_px",
    "calibre_median_field_diameters",
    "calibre_median_um",
    "calibre_iqr_px",
    "calibre_iqr_field_diameters",
    "calibre_iqr_um",
    "tortuosity_ratio",
    "fractal_dimension",
    "branch_point_count",
    "scale_um_per_px",
    "scale_source",
)
TALLIED = {
    "arrived": "{row}.status != 'superseded'",
    "done": "{row}.status = 'done'",
    "flagged": "{row}.status = 'done' AND coalesce({row}.flags, '') != ''",
    "skipped": "{row}.status = 'skipped'",
    "rejected": "{row}.status = 'rejected'",
    "failed": "{row}.status = 'failed'",
}


def upgrade() -> None:
    op.create_table(
        "expired_results",
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True),
    )
    _create_indexes()
    _create_tallies()
    op.execute("DROP VIEW audit")
    for name, query in _views().items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _create_indexes() -> None:
    # These two hold all that a filter looks at, so the worst search reads one index and no table.
    op.create_index(
        "runs_listing",
        "runs",
        ["id", "arrival_id", "status", "eye", "model_id", "flags", "camera", "received_at"],
    )
    op.create_index(
        "names_listing", "names", ["run_id", "source_path", "patient_name", "patient_id"]
    )
    op.create_index("runs_by_time", "runs", ["received_at"])
    for name, table, columns, condition in [
        ("names_by_patient", "names", "patient_id", "patient_id IS NOT NULL"),
        ("runs_by_mask", "runs", "mask_sha256", "mask_sha256 IS NOT NULL"),
        ("runs_backlog", "runs", "received_at", "status = 'queued' AND id = arrival_id"),
        ("runs_gone_wrong", "runs", "finished_at status", "status IN ('rejected', 'failed')"),
    ]:
        op.create_index(name, table, columns.split(), sqlite_where=sa.text(condition))


def _create_tallies() -> None:
    """Counts of arrivals by quarter hour, which add up to the days of any time zone."""
    op.create_table(
        "tallies",
        sa.Column("quarter", sa.Integer, primary_key=True),
        sa.Column("camera", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in TALLIED),
        sqlite_with_rowid=False,
    )
    op.execute(_tally("runs", "+", source="FROM runs"))
    op.execute(f"CREATE TRIGGER tally_insert AFTER INSERT ON runs BEGIN {_tally('new', '+')}; END")
    op.execute(
        "CREATE TRIGGER tally_update "
        "AFTER UPDATE OF status, camera, flags, received_at, arrival_id ON runs "
        f"BEGIN {_tally('old', '-')}; {_tally('new', '+')}; END"
    )


def _tally(row: str, sign: str, source: str = "") -> str:
    counts = ", ".join(f"{sign}({test.format(row=row)})" for test in TALLIED.values())
    return f"""
        INSERT INTO tallies
        SELECT strftime('%s', {row}.received_at) / 900, coalesce({row}.camera, ''), {counts}
        {source} WHERE {row}.id = {row}.arrival_id
        ON CONFLICT (quarter, camera)
        DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in TALLIED)}
    """


def _views() -> dict[str, str]:
    """A plus sign keeps SQLite from the index on status, which would let nearly every row by."""
    measured = ", ".join(f"json_extract(x.measurements, '$.{m}') AS {m}" for m in MEASUREMENTS)
    return {
        "audit": """
            SELECT r.id AS run_id, r.arrival_id, n.source_path, r.source_sha256, r.source_bytes,
                   r.status, r.reason, n.detail AS reason_detail,
                   n.patient_id, n.patient_name, r.eye, r.camera, nullif(r.flags, '') AS flags,
                   m.name || '@' || m.version AS model, m.sha256 AS model_sha256,
                   CASE WHEN r.status = 'done' AND e.run_id IS NULL THEN n.result_dir END
                       AS result_dir,
                   r.mask_sha256, r.received_at, r.finished_at
            FROM runs r
            LEFT JOIN names n ON n.run_id = r.id
            LEFT JOIN models m ON m.id = r.model_id
            LEFT JOIN expired_results e ON e.run_id = r.id
        """,
        "measurements": f"""
            SELECT a.run_id, a.arrival_id, a.source_path, a.patient_id, a.eye, a.camera, a.flags,
                   a.model, a.received_at, {measured}
            FROM audit a JOIN results x ON x.run_id = a.run_id
            WHERE +a.status = 'done'
        """,
        "provenance": """
            SELECT x.run_id,
                   json_extract(x.facts, '$.image.format') AS format,
                   json_extract(x.facts, '$.image.decoder') AS decoder,
                   json_extract(x.facts, '$.image.width_px') AS width_px,
                   json_extract(x.facts, '$.image.height_px') AS height_px,
                   json_extract(x.facts, '$.field_px') AS field_px,
                   json_extract(x.facts, '$.vessel_px') AS vessel_px,
                   json_extract(x.facts, '$.quality.scores') AS quality_scores,
                   json_extract(x.facts, '$.software') AS software,
                   json_extract(x.facts, '$.settings') AS settings,
                   json_extract(x.facts, '$.timings_ms') AS timings_ms,
                   n.dicom, x.reused_run_id, x.baseline_run_id, x.baseline_dice
            FROM results x LEFT JOIN names n ON n.run_id = x.run_id
        """,
        "output_files": """
            SELECT a.run_id, a.result_dir, o.name, o.sha256, o.size_bytes
            FROM outputs o JOIN audit a ON a.run_id = o.run_id
            WHERE +a.status = 'done'
        """,
        "history": """
            SELECT e.id AS event_id, e.at, e.actor, e.kind, e.run_id,
                   m.name || '@' || m.version AS model, e.detail
            FROM events e LEFT JOIN models m ON m.id = e.model_id
        """,
        "model_versions": """
            SELECT m.name || '@' || m.version AS model, m.sha256 AS model_sha256, m.method,
                   m.id IS (SELECT model_id FROM activations ORDER BY id DESC LIMIT 1) AS is_active,
                   m.added_at,
                   (SELECT max(at) FROM activations WHERE model_id = m.id) AS last_activated_at,
                   m.manifest
            FROM models m
        """,
        "daily_summary": f"""
            SELECT date(quarter * 900, 'unixepoch', 'localtime') AS day,
                   nullif(camera, '') AS camera,
                   {", ".join(f"sum({name}) AS {name}" for name in TALLIED)},
                   round(1.0 * sum(flagged) / sum(done), 4) AS flagged_fraction
            FROM tallies WHERE arrived > 0 GROUP BY 1, 2
        """,
    }
