"""`result.json`: what the bytes gave, joined with what belongs to one arrival."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from funduswatch.measures.flags import check_side
from funduswatch.pipeline.identity import Identity

RESULT_FILE = "result.json"
DICOM_FILES = ("segmentation.dcm", "overlay.dcm", "report.dcm")
FORMAT_VERSION = 1
_WITHDRAWN = (
    "No DICOM output: the source's header has another patient, eye or date than the records."
)
_IDENTITY_KEYS = [field.name for field in fields(Identity)]
DATE_KEYS = ("patient_issuer", "taken_at", "taken_at_source")
"""Results of release 0.1 lack these."""
ARRIVAL_KEYS = (
    *("format_version", "run_id", "source", "received_at", "finished_at", "attempts"),
    *_IDENTITY_KEYS,
)

Document = dict[str, Any]
"""The content of a `result.json`, as docs/results.md describes it."""


@dataclass(frozen=True)
class Output:
    """One file of a result folder."""

    sha256: str
    size_bytes: int


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name the file.
class Arrival:
    source_path: str
    source_bytes: int
    source_sha256: str
    identity: Identity
    received_at: str
    """UTC, ISO 8601, as is `finished_at`."""
    finished_at: str
    run_id: int | str | None = None
    attempts: Sequence[Mapping[str, Any]] = ()
    camera: str | None = None
    """The name that its folder gives the camera."""


def result_document(metadata: Mapping[str, Any], arrival: Arrival) -> Document:
    """Join a `ResultMetadata`, dumped to JSON's own types, with what belongs to one arrival."""
    document: Document = readable(
        {
            "format_version": FORMAT_VERSION,
            "run_id": arrival.run_id,
            "source": {
                "path": arrival.source_path,
                "size_bytes": arrival.source_bytes,
                "sha256": arrival.source_sha256,
            },
            "received_at": arrival.received_at,
            "finished_at": arrival.finished_at,
            **asdict(arrival.identity),
            **metadata,
            "camera": arrival.camera or metadata["camera"],
            "attempts": [dict(attempt) for attempt in arrival.attempts],
        }
    )
    return document


def reconciled(document: Document) -> Document:
    """Make the parts that come from the bytes agree with the patient, eye and date of the arrival.

    The side in the picture fills the eye, or is flagged if another is stated. DICOM objects that a
    correction has overruled are left out. The worker can do neither, because it knows no path and
    its result serves every arrival.
    """
    seen = document.get("anatomy", {}).get("eye")
    identity = identity_of(document).with_picture(seen)
    flags = [flag.value for flag in check_side(document["quality"]["flags"], identity.eye, seen)]
    agreed = document | {"eye": identity.eye, "eye_source": identity.eye_source}
    agreed["quality"] = document["quality"] | {"flags": flags}
    if (header := document["dicom"]) and identity.contradicts(header):
        agreed["dicom"] = identity.without_other_patient(header)
        agreed["outputs"] = {k: v for k, v in document["outputs"].items() if k not in DICOM_FILES}
        if agreed["outputs"] != document["outputs"] and _WITHDRAWN not in document["notes"]:
            agreed["notes"] = [*document["notes"], _WITHDRAWN]
    return agreed


def identity_of(document: Document) -> Identity:
    """The patient, eye and date that a result states."""
    return Identity(**{key: document[key] for key in _IDENTITY_KEYS if key in document})


def model_hashes(document: Mapping[str, Any]) -> tuple[str, ...]:
    """The SHA-256 of each model that made a result, the vessel model first."""
    used = [document["model"], *document.get("models", {}).values()]
    return tuple(dict.fromkeys(model["sha256"] for model in used))


def encode_document(document: Document) -> bytes:
    """The bytes of the `result.json` with this content."""
    return f"{json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)}\n".encode()


def hash_document(document: Document) -> str:
    """The SHA-256 of the `result.json` with this content."""
    return hashlib.sha256(encode_document(document)).hexdigest()


def complete_folder(
    files: Mapping[str, bytes], document: Document
) -> tuple[dict[str, bytes], dict[str, Output]]:
    """The files whose hashes `document` lists, with `result.json` added, and each one's record."""
    encoded = encode_document(document)
    hashes = document["outputs"] | {RESULT_FILE: hashlib.sha256(encoded).hexdigest()}
    whole = {name: files[name] for name in document["outputs"]} | {RESULT_FILE: encoded}
    return whole, {name: Output(hashes[name], len(data)) for name, data in whole.items()}


def readable(value: Any) -> Any:
    """Spell the bytes of a name that is not UTF-8 as \\xNN: strict parsers refuse surrogates."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items()}
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value
