"""Takes a patient who is being forgotten out of photographs that a correction gave to another.

Such a photograph is the other patient's record, and stays. Its corrections are all that ties it to
the former patient, so they are erased last, and a second try finds what a first one left.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from funduswatch.pipeline.identity import SOURCE_OF
from funduswatch.store import erasure, results
from funduswatch.store.corrections import runs_at_rest
from funduswatch.store.history import record_event
from funduswatch.store.seen_files import look_again
from funduswatch.store.stored_files import read_run_files

_OF_PHOTOGRAPH = "run_id IN (SELECT id FROM runs WHERE arrival_id = :arrival)"
_WAS_THEIRS = """
    json_extract(earlier, '$.patient_id') = :id
    AND coalesce(json_extract(earlier, '$.patient_issuer'), '') = :issuer
"""
# `instr` spares nearly every row the parsing. An id that merely gained an issuer is the same one.
_MISFILED = """
    WITH earlier AS (
        SELECT run_id, coalesce(json_extract(earlier, '$.patient_issuer'), '') AS issuer,
               json_extract(earlier, '$.patient_id_source') AS source
        FROM corrections
        WHERE instr(earlier, :quoted) AND json_extract(earlier, '$.patient_id') = :id
    )
    SELECT r.arrival_id, e.issuer,
           max(e.source != 'correction' AND n.patient_id_source = 'correction'
               AND n.patient_id IS NOT :id),
           max(e.source = 'dicom' AND n.patient_id IS NOT :id)
    FROM earlier e
    CROSS JOIN runs r ON r.id = e.run_id
    CROSS JOIN identifiers n ON n.run_id = e.run_id
    WHERE n.patient_id IS NOT :id OR e.issuer NOT IN ('', coalesce(n.patient_issuer, ''))
    GROUP BY 1, 2 ORDER BY 1
"""


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class Misfiled:
    """A photograph that was once filed under a patient, and is no longer."""

    arrival_id: int
    issuer: str
    """The former patient's. Empty for none."""
    is_in_source: bool
    """Its file named that patient, rather than a slip in a correction or a pattern."""
    is_in_header: bool


def find_misfiled(connection: Connection, patient_id: str) -> list[Misfiled]:
    """The photographs that corrections have taken from a patient with this id, of any issuer."""
    rows = connection.exec_driver_sql(
        _MISFILED, {"id": patient_id, "quoted": json.dumps(patient_id)}
    )
    return [Misfiled(row[0], row[1], bool(row[2]), bool(row[3])) for row in rows]


def replace_path(
    connection: Connection, arrival_id: int, path: str, moved_to: Mapping[int, str], actor: str
) -> None:
    """Give each of a photograph's runs another source path, and mark its results as outdated.

    `moved_to` says by run where staff have moved a result, which the new path would not match.
    Its notices must be gone. Raises RefusedError if it is being worked on, or its record altered.
    """
    for run in runs_at_rest(connection, arrival_id):
        if run.source_path == path:
            continue
        (files,) = read_run_files(connection, [run.id])
        result_dir = moved_to.get(run.id) or files.result_dir
        gone = dict.fromkeys(["source_raw", "processed_path", "notice_path", "detail"])
        results.set_identifiers(connection, run.id, source_path=path, result_dir=result_dir, **gone)
        if files.notice_path:
            erasure.mark_results_gone(connection, [run.id])
        look_again(connection, run.id, None)
        # What the path gave can no longer be read from it again.
        identity = results.read_identity(connection, run.id)
        fixed = {key: getattr(identity, key) for key in ("eye", "taken_at")}
        fixed = {k: v for k, v in fixed.items() if getattr(identity, SOURCE_OF[k]) == "path"}
        results.identify(connection, run.id, identity.corrected(fixed), run.dicom)
        sha256 = None
        if document := results.read_document(connection, run.id):
            sha256 = results.amend_result(connection, document)
        record_event(connection, "path_erased", actor=actor, run_id=run.id, result_sha256=sha256)
    erasure.require_scrub(connection)


def erase_corrections(
    connection: Connection, photograph: Misfiled, patient_id: str, actor: str, why: str
) -> None:
    """Erase the earlier patient, each reason, and the notes from that time or with that id.

    The path of a result that has expired goes too, as no correction has renamed it.
    """
    values = {"arrival": photograph.arrival_id, "id": patient_id, "issuer": photograph.issuer}
    for statement in (
        f"""UPDATE notes SET text = NULL WHERE {_OF_PHOTOGRAPH} AND (
            instr(lower(text), lower(:id)) OR at <= (
                SELECT max(e.at) FROM corrections CROSS JOIN events e ON e.id = event_id
                WHERE corrections.{_OF_PHOTOGRAPH} AND {_WAS_THEIRS}
            )
        )""",
        f"""UPDATE identifiers SET result_dir = NULL
            WHERE {_OF_PHOTOGRAPH} AND +run_id IN expired_results""",
        f"UPDATE corrections SET reason = 'erased' WHERE {_OF_PHOTOGRAPH}",
        f"""UPDATE corrections
            SET earlier = json_set(earlier, '$.patient_id', NULL, '$.patient_issuer', NULL)
            WHERE {_OF_PHOTOGRAPH} AND {_WAS_THEIRS}""",
    ):
        connection.exec_driver_sql(statement, values)
    run_id = photograph.arrival_id
    record_event(connection, "earlier_patient_erased", actor=actor, run_id=run_id, detail=why)
    erasure.require_scrub(connection)
