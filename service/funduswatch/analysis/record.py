"""`result.json`: the facts that the bytes gave, joined with those of one arrival."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from funduswatch.analysis.facts import Facts
from funduswatch.analysis.naming import Identity

RESULT_FILE = "result.json"
FORMAT_VERSION = 1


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


def result_json(facts: Facts, arrival: Arrival) -> bytes:
    record = {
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
        **facts.to_dict(),
        "attempts": [dict(attempt) for attempt in arrival.attempts],
    }
    return f"{json.dumps(readable(record), indent=2, ensure_ascii=False)}\n".encode()


def readable(value: Any) -> Any:
    """Spell the bytes of a name that is not UTF-8 as \\xNN: strict parsers refuse surrogates."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items()}
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value
