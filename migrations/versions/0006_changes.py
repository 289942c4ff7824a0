"""The order of the queue for comparisons, and the view of what has changed in each eye."""

from alembic import op

revision = "0006"
down_revision = "0005"

CHANGES = ", ".join(
    f"json_extract(detail, way || '.{name}.fraction') AS {name}_change, "
    f"json_extract(detail, way || '.{name}.margin_fraction') AS {name}_margin"
    for name in ("artery_calibre", "vein_calibre", "avr", "tortuosity")
)
# Two dates are compared as far as both go, and without their offsets.
SHARED = "min(length(a.taken_at), length(b.taken_at), 19)"
FIRST, SECOND = (f"substr({row}.taken_at, 1, {SHARED})" for row in "ab")
ENDS = ", ".join(
    f"CASE WHEN {FIRST} > {SECOND} THEN {backwards}.{column} ELSE {forwards}.{column} END "
    f"AS {end}_{name}"
    for end, forwards, backwards in (("from", "a", "b"), ("to", "b", "a"))
    for name, column in (("run_id", "id"), ("arrival_id", "arrival_id"), ("taken_at", "taken_at"))
)
# The direction is worked out here, so that it cannot lag behind a date.
STATEMENTS = f"""
    ALTER TABLE comparison_queue ADD COLUMN is_urgent BOOLEAN NOT NULL DEFAULT 1;
    CREATE INDEX comparison_queue_order ON comparison_queue (is_urgent);
    CREATE INDEX verdicts ON comparisons (run_id, other_run_id, same_eye);
    CREATE VIEW changes AS
    SELECT patient_id, patient_issuer, eye, from_run_id, to_run_id, from_arrival_id, to_arrival_id,
           from_taken_at, to_taken_at, is_in_date_order, same_eye, is_disputed,
           coalesce(json_extract(detail, '$.reason'), json_extract(detail, '$.note')) AS reason,
           {CHANGES}
    FROM (
        SELECT n.patient_id, n.patient_issuer, coalesce(a.eye, b.eye) AS eye, {ENDS},
               coalesce({FIRST} != {SECOND}, 0) AS is_in_date_order, c.same_eye, c.detail,
               instr(coalesce(a.flags, '') || coalesce(b.flags, ''), 'not_same_eye') > 0
                   AS is_disputed,
               CASE WHEN {FIRST} > {SECOND} THEN '$.reversed_changes' ELSE '$.changes' END AS way
        FROM comparisons c
        JOIN identifiers n ON n.run_id = c.run_id
        JOIN runs a ON a.arrival_id = c.run_id AND a.is_current
        JOIN runs b ON b.arrival_id = c.other_run_id AND b.is_current
    )
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.get_bind().exec_driver_sql(statement)
