"""A result's rows, written from the content of its `result.json` and read back as that content.

Both directions are here so that they stay each other's inverse, which `verify` and `republish`
rely on: the rows of a result give the very bytes of its file.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.pipeline import document as documents
from funduswatch.pipeline.document import RESULT_FILE, Arrival, Document, Output
from funduswatch.pipeline.identity import Identity
from funduswatch.store import photographs
from funduswatch.store.attempts import read_attempts
from funduswatch.store.schema import (
    Status,
    identifiers,
    models,
    outdated_results,
    outputs,
    results,
    run_models,
    runs,
)
from funduswatch.store.search_text import search_text

_KEY = bindparam("key", type_=runs.c.id.type)
_SET_RUN = update(runs).where(runs.c.id == _KEY)
_SET_IDENTIFIERS = update(identifiers).where(identifiers.c.run_id == _KEY)
_NEW_RESULT, _NEW_OUTPUT, _NEW_MODEL = insert(results), insert(outputs), insert(run_models)
_OUTPUTS = select(outputs).where(outputs.c.run_id == _KEY)
_MODEL_ID = select(models.c.id).where(models.c.sha256 == bindparam("sha256"))
_PATH = select(identifiers.c.source_path).where(identifiers.c.run_id == _KEY)
_IDENTITY = (
    select(*((runs if f.name in runs.c else identifiers).c[f.name] for f in fields(Identity)))
    .join_from(runs, identifiers, identifiers.c.run_id == runs.c.id)
    .where(runs.c.id == _KEY)
)
_STORED = (
    select(results, identifiers)
    .join_from(runs, identifiers, identifiers.c.run_id == runs.c.id)
    .join(results, results.c.run_id == runs.c.id)
)
_OF_RUN = _STORED.where(runs.c.id == _KEY)
# An expression, so that SQLite picks the other condition's index, which is far more selective.
_DONE = _STORED.where(runs.c.status.concat("") == Status.DONE).order_by(runs.c.id.desc())
_SAME = _DONE.where(
    runs.c.source_sha256 == bindparam("sha256"), runs.c.cache_key == bindparam("cache_key")
).limit(3)


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the patient.
class NewResult:
    """A result that is about to be recorded."""

    document: Document
    outputs: Mapping[str, Output]
    """Each file by name, `result.json` included."""
    cache_key: str | None = None
    reused_run_id: int | None = None
    baseline_run_id: int | None = None
    baseline_dice: float | None = None
    vessel_map: bytes = b""
    """Encoded. It is kept for the photograph if the result is published."""


@dataclass(frozen=True, repr=False)
class StoredResult:
    """A result that was recorded before. Its files may have been moved or altered since."""

    run_id: int
    result_dir: str | None
    """None if it was not published."""
    outputs: Mapping[str, Output]
    metadata: dict[str, Any]


def set_identifiers(connection: Connection, run_id: int, **values: object) -> None:
    """Change columns of a run's row in `identifiers`, if it has one."""
    connection.execute(_SET_IDENTIFIERS, {"key": run_id, **values})


def identify(
    connection: Connection, run_id: int, identity: Identity, dicom: dict[str, Any] | None
) -> None:
    """Record whose file a run has. `dicom` is its header's `DicomMetadata` as a dict."""
    name = dicom["patient_name"] if dicom else None
    values = asdict(identity) | {"dicom": dicom, "patient_name": name}
    in_run = {key: values.pop(key) for key in ("eye", "taken_at")}
    connection.execute(_SET_RUN, {"key": run_id, **in_run})
    path = connection.scalar(_PATH, {"key": run_id}) or ""
    searched = search_text(path, identity.patient_id, name)
    set_identifiers(connection, run_id, **values, search_text=searched)


def identify_file(
    connection: Connection,
    run_id: int,
    identity: Identity,
    dicom: DicomMetadata | None,
    camera: str | None = None,
) -> None:
    """Record what the file of a run without a result says of itself. Corrections stay."""
    identity = identity.corrected(read_identity(connection, run_id).corrections)
    header = identity.without_other_patient(asdict(dicom)) if dicom else None
    identify(connection, run_id, identity, header)
    if camera:
        connection.execute(_SET_RUN, {"key": run_id, "camera": camera})


def read_identity(connection: Connection, run_id: int) -> Identity:
    """The patient, eye and date that the records give a run. A forgotten one has none."""
    return Identity(**connection.execute(_IDENTITY, {"key": run_id}).mappings().first() or {})


def find_model_ids(connection: Connection, document: Document) -> list[int | None]:
    """The id of each of a result's models, the vessel model first. None for one that is unknown."""
    return [connection.scalar(_MODEL_ID, {"sha256": h}) for h in documents.model_hashes(document)]


def write_result(connection: Connection, result: NewResult, result_dir: str | None) -> None:
    """Record a result for its run. The run's status is left to the caller."""
    document, model_ids = result.document, find_model_ids(connection, result.document)
    run_id = document["run_id"]
    identify(connection, run_id, documents.identity_of(document), document["dicom"])
    set_identifiers(connection, run_id, result_dir=result_dir, notice_path=None, detail=None)
    run = {key: document[key] for key in ("camera", "received_at", "finished_at")}
    run |= {"model_id": model_ids[0], "mask_sha256": document["outputs"]["mask.png"]}
    run |= {"cache_key": result.cache_key, "flags": ",".join(document["quality"]["flags"])}
    connection.execute(_SET_RUN, {"key": run_id, **run})
    links = ("reused_run_id", "baseline_run_id", "baseline_dice")
    row = {key: getattr(result, key) for key in links} | {"measurements": document["measurements"]}
    connection.execute(_NEW_RESULT, row | {"run_id": run_id, **_described(document)})
    connection.execute(_NEW_MODEL, [{"run_id": run_id, "model_id": each} for each in model_ids])
    _write_outputs(connection, run_id, result.outputs)


def delete_result(connection: Connection, run_id: int) -> None:
    """Undo `write_result`, but leave the run its patient."""
    for table in (results, outputs, run_models):
        connection.execute(delete(table).where(table.c.run_id == run_id))
    connection.execute(
        _SET_RUN, {"key": run_id, **dict.fromkeys(["cache_key", "mask_sha256", "flags"])}
    )
    set_identifiers(connection, run_id, result_dir=None)


def replace_outputs(connection: Connection, document: Document, new: Mapping[str, Output]) -> None:
    """Record that a result has the same findings in other files."""
    run_id = document["run_id"]
    row = update(results).where(results.c.run_id == run_id)
    connection.execute(row, _described(document))
    connection.execute(delete(outputs).where(outputs.c.run_id == run_id))
    _write_outputs(connection, run_id, new)
    connection.execute(_SET_RUN, {"key": run_id, "cache_key": None})


def amend_result(connection: Connection, document: Document) -> str:
    """Record a corrected result, mark it as outdated, and return the hash of its `result.json`."""
    run_id, encoded = document["run_id"], documents.encode_document(document)
    kept = {k: v for k, v in read_outputs(connection, run_id).items() if k in document["outputs"]}
    file = Output(documents.hash_document(document), len(encoded))
    replace_outputs(connection, document, kept | {RESULT_FILE: file})
    connection.execute(insert(outdated_results).prefix_with("OR IGNORE"), {"run_id": run_id})
    photographs.set_own_flags(connection, run_id, document["quality"]["flags"])
    connection.execute(_SET_RUN, {"key": run_id, "eye": document["eye"]})
    set_identifiers(connection, run_id, eye_source=document["eye_source"])
    return file.sha256


def read_outputs(connection: Connection, run_id: int) -> dict[str, Output]:
    """The recorded files of a run's result, by name."""
    rows = connection.execute(_OUTPUTS, {"key": run_id})
    return {row.name: Output(row.sha256, row.size_bytes) for row in rows}


def same_results(connection: Connection, sha256: str, cache_key: str) -> list[StoredResult]:
    """The latest results from the same bytes, software, models and settings."""
    rows = connection.execute(_SAME, {"sha256": sha256, "cache_key": cache_key}).all()
    return [_stored(connection, row) for row in rows]


def used_model(model_id: int) -> ColumnElement[bool]:
    """A condition on `runs`: that this model made the run's result."""
    uses = select(run_models).where(run_models.c.run_id == runs.c.id)
    return uses.where(run_models.c.model_id == model_id).exists()


def baseline(connection: Connection, arrival_id: int, model_id: int) -> StoredResult | None:
    """What staff last got for an arrival without this model."""
    query = _DONE.where(runs.c.arrival_id == arrival_id, runs.c.publish, ~used_model(model_id))
    row = connection.execute(query.limit(1)).first()
    return _stored(connection, row) if row else None


def read_document(connection: Connection, run_id: int, with_date: bool = False) -> Document | None:
    """The content of a run's `result.json` according to the records, or None without a result.

    `with_date` adds the `DATE_KEYS` to a result that was written without them.
    """
    if (row := connection.execute(_OF_RUN, {"key": run_id}).first()) is None:
        return None
    run = _audit_row(connection, run_id)
    arrival = Arrival(
        run.source_path,
        run.source_bytes,
        run.source_sha256,
        replace(read_identity(connection, run_id), patient_id=run.patient_id, eye=run.eye),
        run.received_at,
        run.finished_at,
        run_id,
        read_attempts(connection, run_id),
    )
    whole = documents.result_document(_metadata(row), arrival)
    unstated = () if row.states_date or with_date else documents.DATE_KEYS
    return {key: value for key, value in whole.items() if key not in unstated}


def inconsistent_columns(connection: Connection, document: Document) -> list[str]:
    """The columns that repeat a part of the document for quick searches, and disagree with it."""
    run_id, model = document["run_id"], document["model"]
    run = _audit_row(connection, run_id)
    hashes = {name: each.sha256 for name, each in read_outputs(connection, run_id).items()}
    hashes.pop(RESULT_FILE, None)
    used = "SELECT model_sha256 FROM result_models WHERE run_id = ?"
    pairs = {
        "patient_name": (run.patient_name, (document["dicom"] or {}).get("patient_name")),
        "camera": (run.camera, document["camera"]),
        "flags": (photographs.own_flags(run.flags), document["quality"]["flags"]),
        "model": (
            (run.model, run.model_sha256, {*connection.exec_driver_sql(used, (run_id,)).scalars()}),
            (
                f"{model['name']}@{model['version']}",
                model["sha256"],
                {*documents.model_hashes(document)},
            ),
        ),
        "the mask": (run.mask_sha256, hashes.get("mask.png")),
        "outputs": (hashes, document["outputs"]),
    }
    return [name for name, (column, part) in pairs.items() if column != part]


def _audit_row(connection: Connection, run_id: int) -> Any:
    """Through the view that auditors read, so that a changed view is noticed too."""
    return connection.exec_driver_sql("SELECT * FROM audit WHERE run_id = ?", (run_id,)).one()


def _described(document: Document) -> dict[str, Any]:
    """Columns of `results`. Its metadata is what identifies nobody and has no column of its own."""
    apart = (*documents.ARRIVAL_KEYS, "dicom", "measurements")
    metadata = {key: value for key, value in document.items() if key not in apart}
    return {"metadata": metadata, "states_date": "taken_at" in document}


def _metadata(row: Any) -> dict[str, Any]:
    """The inverse of `_described`, with every key back in its place."""
    following = {"camera": {"dicom": row.dicom}, "quality": {"measurements": row.measurements}}
    whole: dict[str, Any] = {}
    for key, value in row.metadata.items():
        whole |= {key: value, **following.get(key, {})}
    return whole


def _stored(connection: Connection, row: Any) -> StoredResult:
    return StoredResult(
        row.run_id, row.result_dir, read_outputs(connection, row.run_id), _metadata(row)
    )


def _write_outputs(connection: Connection, run_id: int, new: Mapping[str, Output]) -> None:
    rows = [{"run_id": run_id, "name": name, **vars(each)} for name, each in new.items()]
    connection.execute(_NEW_OUTPUT, rows)
