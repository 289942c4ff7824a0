"""A result's rows, written from the content of its `result.json` and read back as that content.

Both directions are here so that they stay each other's inverse, which `verify` and `republish`
rely on: the rows of a result give the very bytes of its file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select

from funduswatch.analysis.facts import Facts
from funduswatch.analysis.naming import Identity
from funduswatch.analysis.record import RESULT_FILE, Arrival, Document, Output, result_document
from funduswatch.store.changes import change_names, change_run
from funduswatch.store.queue import read_attempts
from funduswatch.store.schema import names, outputs, results

_FACTS = [field.name for field in fields(Facts)]
_NEW_RESULT, _NEW_OUTPUT = insert(results), insert(outputs)
_OUTPUTS = select(outputs).where(outputs.c.run_id == bindparam("key"))
_PARTS = (
    select(results, names.c.dicom, names.c.patient_id_source, names.c.eye_source)
    .join(names, names.c.run_id == results.c.run_id)
    .where(results.c.run_id == bindparam("key"))
)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class NewResult:
    """A result that is about to be recorded."""

    document: Document
    outputs: Mapping[str, Output]
    """Each file by name, `result.json` included."""
    model_id: int
    recipe: str | None = None
    reused_run_id: int | None = None
    baseline_run_id: int | None = None
    baseline_dice: float | None = None


def write_result(connection: Connection, result: NewResult, result_dir: str | None) -> None:
    """Record a result for its run. The run's status is left to the caller."""
    document = result.document
    run_id, dicom = document["run_id"], document["dicom"]
    change_names(
        connection,
        run_id,
        **{key: document[key] for key in ("patient_id", "patient_id_source", "eye_source")},
        patient_name=dicom["patient_name"] if dicom else None,
        dicom=dicom,
        result_dir=result_dir,
        notice_path=None,
        detail=None,
    )
    change_run(
        connection,
        run_id,
        **{key: document[key] for key in ("eye", "camera", "received_at", "finished_at")},
        model_id=result.model_id,
        recipe=result.recipe,
        mask_sha256=document["outputs"]["mask.png"],
        flags=",".join(document["quality"]["flags"]),
    )
    row = {
        key: getattr(result, key) for key in ("reused_run_id", "baseline_run_id", "baseline_dice")
    }
    row |= {"run_id": run_id, "measurements": document["measurements"], "facts": _facts(document)}
    connection.execute(_NEW_RESULT, row)
    _write_outputs(connection, run_id, result.outputs)


def replace_outputs(connection: Connection, document: Document, new: Mapping[str, Output]) -> None:
    """Record that a result's files were made again, with the same findings but other bytes."""
    run_id = document["run_id"]
    connection.execute(
        results.update().where(results.c.run_id == run_id), {"facts": _facts(document)}
    )
    connection.execute(delete(outputs).where(outputs.c.run_id == run_id))
    _write_outputs(connection, run_id, new)
    change_run(connection, run_id, recipe=None)


def read_outputs(connection: Connection, run_id: int) -> dict[str, Output]:
    rows = connection.execute(_OUTPUTS, {"key": run_id})
    return {row.name: Output(row.sha256, row.size_bytes) for row in rows}


def read_document(connection: Connection, run_id: int) -> Document | None:
    """The content of a run's `result.json` according to the records, or None without a result."""
    if (parts := connection.execute(_PARTS, {"key": run_id}).first()) is None:
        return None
    run = _audit_row(connection, run_id)
    known = parts.facts | {"dicom": parts.dicom, "measurements": parts.measurements}
    arrival = Arrival(
        run.source_path,
        run.source_bytes,
        run.source_sha256,
        Identity(run.patient_id, parts.patient_id_source, run.eye, parts.eye_source),
        run.received_at,
        run.finished_at,
        run_id,
        read_attempts(connection, run_id),
    )
    return result_document({key: known[key] for key in _FACTS if key in known}, arrival)


def inconsistent_columns(connection: Connection, document: Document) -> list[str]:
    """The columns that repeat a part of the document for quick searches, and disagree with it."""
    run_id, model = document["run_id"], document["model"]
    run = _audit_row(connection, run_id)
    hashes = {name: each.sha256 for name, each in read_outputs(connection, run_id).items()}
    hashes.pop(RESULT_FILE, None)
    pairs = {
        "patient_name": (run.patient_name, (document["dicom"] or {}).get("patient_name")),
        "camera": (run.camera, document["camera"]),
        "flags": (run.flags or "", ",".join(document["quality"]["flags"])),
        "model": (
            (run.model, run.model_sha256),
            (f"{model['name']}@{model['version']}", model["sha256"]),
        ),
        "the mask": (run.mask_sha256, hashes.get("mask.png")),
        "outputs": (hashes, document["outputs"]),
    }
    return [name for name, (column, part) in pairs.items() if column != part]


def _audit_row(connection: Connection, run_id: int) -> Any:
    """Through the view that auditors read, so that a changed view is noticed too."""
    return connection.exec_driver_sql("SELECT * FROM audit WHERE run_id = ?", (run_id,)).one()


def _facts(document: Document) -> dict[str, Any]:
    """The part that identifies nobody and has no column of its own."""
    return {k: document[k] for k in _FACTS if k in document and k not in ("dicom", "measurements")}


def _write_outputs(connection: Connection, run_id: int, new: Mapping[str, Output]) -> None:
    rows = [{"run_id": run_id, "name": name, **vars(each)} for name, each in new.items()]
    connection.execute(_NEW_OUTPUT, rows)
