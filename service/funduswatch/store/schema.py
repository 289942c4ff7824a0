"""The tables as today's code sees them. `migrations/` creates them, with their indexes.

Each column is declared with what erasure does to it, and `store/erasure.py` follows that. Times are
UTC in ISO 8601 with milliseconds, so that they sort as text.
"""

from enum import Enum, IntEnum, StrEnum, auto
from typing import Any

from sqlalchemy import JSON, Boolean, Column, Float, Integer, LargeBinary, MetaData, Table, Text


class Status(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    FAILED = "failed"
    SUPERSEDED = "superseded"
    FORGOTTEN = "forgotten"


class Step(StrEnum):
    """What an unfinished run needs next. It means nothing once the run has ended."""

    FINISH_COPY = "finish_copy"
    """Waiting: its file is incomplete or locked."""
    FETCH = "fetch"
    """Waiting: `retry` wants its file read from the incoming folder again."""
    COMPUTE = "compute"
    """Queued or running: a worker is to analyse its original."""
    NOTIFY = "notify"
    """Queued or running: it has its reason, and only the notice is still to be written."""


class Priority(IntEnum):
    CAPTURE = 0
    BULK = 1
    REPROCESS = 2


class Erasure(Enum):
    """What `forget` does to a column. One that it erases is in `runs`, or beside a `run_id`."""

    KEEP = auto()
    """It says nothing about a person."""
    CLEAR = auto()
    """It is a finding about a person, and is deleted."""
    SCRUB = auto()
    """It can name a person. It is deleted, and the table is rewritten to leave no stale copy."""


UNFINISHED = (Status.WAITING, Status.QUEUED, Status.RUNNING)
KEEP, CLEAR, SCRUB = Erasure

metadata = MetaData()
_Json = JSON(none_as_null=True)


def column(name: str, kind: Any, erasure: Erasure, key: bool = False, null: bool = False) -> Any:
    """A column that says what erasure does to it. `key` makes it part of the primary key."""
    return Column(name, kind, primary_key=key, nullable=null, info={"erasure": erasure})


def _run_id() -> Any:
    return column("run_id", Integer, KEEP, key=True)


# One row for each run of each file that arrived. It is also the queue. It is kept narrow so that
# filters over a million rows stay quick.
runs = Table(
    "runs",
    metadata,
    column("id", Integer, KEEP, key=True),
    # The id of the file's first run. It differs from `id` only in a run made by `reprocess`.
    column("arrival_id", Integer, KEEP, null=True),
    column("status", Text, KEEP),
    column("step", Text, KEEP),
    column("reason", Text, CLEAR, null=True),
    # The status that the run takes once what it has staged is in the outbox.
    column("staged_status", Text, CLEAR, null=True),
    column("priority", Integer, KEEP),
    # False: the result lies in the state folder, and `identifiers.result_dir` is null.
    column("publish", Boolean, KEEP),
    # Attempts that count towards failing. `retry` sets it back to zero.
    column("failure_count", Integer, KEEP),
    column("not_before", Text, KEEP, null=True),
    column("source_sha256", Text, KEEP, null=True),
    column("source_bytes", Integer, KEEP, null=True),
    # Whether this run needs the stored original. Whoever deletes one sets it to false.
    column("original_kept", Boolean, KEEP),
    # The vessel model. `run_models` has the model of every task.
    column("model_id", Integer, KEEP, null=True),
    # The model, of any task, that `reprocess` asked for.
    column("requested_model_id", Integer, KEEP, null=True),
    # A hash of the software, models and settings. With equal bytes, it gives an equal result.
    column("cache_key", Text, KEEP, null=True),
    column("mask_sha256", Text, KEEP, null=True),
    column("camera", Text, KEEP, null=True),
    column("eye", Text, CLEAR, null=True),
    # On the camera's clock, as `pipeline/dates.py` gives it.
    column("taken_at", Text, CLEAR, null=True),
    # True for one run of each arrival: its latest published result, or else its first run.
    column("is_current", Boolean, KEEP),
    # The sign-off in force. A correction takes it back.
    column("sign_off_id", Integer, CLEAR, null=True),
    # The result's flags and then the `RECORD_FLAGS`, joined by commas.
    column("flags", Text, KEEP, null=True),
    column("received_at", Text, KEEP),
    column("finished_at", Text, KEEP, null=True),
)

# The patient, eye and date are the same in every run of an arrival.
identifiers = Table(
    "identifiers",
    metadata,
    _run_id(),
    column("source_path", Text, SCRUB),
    # The path's own bytes where they are not UTF-8, which `source_path` then spells as \xNN.
    column("source_raw", LargeBinary, SCRUB, null=True),
    column("result_dir", Text, SCRUB, null=True),
    column("notice_path", Text, SCRUB, null=True),
    column("patient_id", Text, SCRUB, null=True),
    column("patient_id_source", Text, SCRUB, null=True),
    column("patient_issuer", Text, SCRUB, null=True),
    column("taken_at_source", Text, SCRUB, null=True),
    # The path, id and name as `store/search_text.py` folds them.
    column("search_text", Text, SCRUB, null=True),
    column("patient_name", Text, SCRUB, null=True),
    column("eye_source", Text, SCRUB, null=True),
    column("dicom", _Json, SCRUB, null=True),
    # The particulars of the reason, which can quote a file's header.
    column("detail", Text, SCRUB, null=True),
    # Where the original was moved to, below the processed folder.
    column("processed_path", Text, SCRUB, null=True),
)

results = Table(
    "results",
    metadata,
    _run_id(),
    # The run whose outputs were copied, because it had the same bytes and cache key.
    column("reused_run_id", Integer, CLEAR, null=True),
    # For `reprocess`: the earlier result of the same arrival, and how well the masks agree.
    column("baseline_run_id", Integer, CLEAR, null=True),
    column("baseline_dice", Float, CLEAR, null=True),
    column("measurements", _Json, CLEAR),
    # The rest of `result.json`, without any identifier.
    column("metadata", _Json, CLEAR),
    # False if its `result.json` is from before that had the date taken and the issuer.
    column("states_date", Boolean, CLEAR),
)

outputs = Table(
    "outputs",
    metadata,
    _run_id(),
    column("name", Text, CLEAR, key=True),
    column("sha256", Text, CLEAR),
    column("size_bytes", Integer, CLEAR),
)

run_models = Table("run_models", metadata, _run_id(), column("model_id", Integer, KEEP, key=True))

# Runs whose result or notice is no longer in the outbox, by retention or for want of an original.
expired_results = Table("expired_results", metadata, _run_id())

# Results that have been corrected in the records, but not yet in their folders.
outdated_results = Table("outdated_results", metadata, _run_id())

# What the history cannot hold of an event `corrected`: the values before it, and why.
corrections = Table(
    "corrections",
    metadata,
    column("event_id", Integer, CLEAR, key=True),
    column("run_id", Integer, KEEP),
    column("earlier", _Json, SCRUB),
    column("reason", Text, SCRUB),
)

# In these three, a photograph is named by its first run.
vessel_maps = Table(
    "vessel_maps",
    metadata,
    _run_id(),
    column("sha256", Text, CLEAR),
    column("data", LargeBinary, CLEAR),
)

# A pair is stored once, with the lower id first. `store/comparisons.py` describes the detail.
comparisons = Table(
    "comparisons",
    metadata,
    _run_id(),
    column("other_run_id", Integer, CLEAR, key=True),
    column("same_eye", Boolean, CLEAR, null=True),
    column("detail", _Json, CLEAR),
)

comparison_queue = Table(
    "comparison_queue",
    metadata,
    _run_id(),
    # Whether somebody may be waiting for it, as after a capture or a correction.
    column("is_urgent", Boolean, CLEAR),
)

# Staff who may sign off. One who has been removed has no password.
users = Table(
    "users",
    metadata,
    column("id", Integer, KEEP, key=True),
    *(column(name, Text, KEEP) for name in ("name", "added_at")),
    *(column(name, Text, KEEP, null=True) for name in ("full_name", "password_hash")),
)

# Append-only.
sign_offs = Table(
    "sign_offs",
    metadata,
    column("id", Integer, KEEP, key=True),
    *(column(name, Integer, KEEP) for name in ("run_id", "user_id", "event_id")),
    *(column(name, Text, KEEP) for name in ("decision", "at")),
)

notes = Table(
    "notes",
    metadata,
    column("id", Integer, KEEP, key=True),
    *(column(name, Integer, KEEP) for name in ("run_id", "user_id")),
    column("at", Text, KEEP),
    column("text", Text, SCRUB, null=True),
)

attempts = Table(
    "attempts",
    metadata,
    _run_id(),
    column("number", Integer, KEEP, key=True),
    column("started_at", Text, KEEP),
    column("finished_at", Text, KEEP, null=True),
    column("outcome", Text, KEEP, null=True),
    # The kind of fault, never an exception's own text.
    column("error", Text, KEEP, null=True),
)

# The history. Triggers refuse updates and deletes, so it holds ids and codes only.
events = Table(
    "events",
    metadata,
    column("id", Integer, KEEP, key=True),
    *(column(name, Text, KEEP) for name in ("at", "actor", "kind")),
    *(column(name, Integer, KEEP, null=True) for name in ("run_id", "model_id")),
    *(column(name, Text, KEEP, null=True) for name in ("detail", "result_sha256", "hash")),
)

models = Table(
    "models",
    metadata,
    column("id", Integer, KEEP, key=True),
    *(column(name, Text, KEEP) for name in ("name", "version", "sha256", "task", "method")),
    column("added_at", Text, KEEP),
    column("manifest", _Json, KEEP),
)

# Append-only. Of the rows for one task's models, the last names the active one.
activations = Table(
    "activations",
    metadata,
    column("id", Integer, KEEP, key=True),
    column("model_id", Integer, KEEP),
    *(column(name, Text, KEEP) for name in ("at", "actor")),
)

# What was last seen at each path. The key is a salted hash, so the row can outlive the name.
seen_files = Table(
    "seen_files",
    metadata,
    column("path_key", LargeBinary, KEEP, key=True),
    # The file's size and times.
    column("signature", Text, KEEP, null=True),
    # When to read the file again even if it seems unchanged.
    column("look_at", Text, KEEP, null=True),
    column("run_id", Integer, KEEP),
)

# Bytes that were erased on request, and are not taken in again by themselves.
forgotten_hashes = Table(
    "forgotten_hashes",
    metadata,
    column("sha256", Text, KEEP, key=True),
    # If a whole patient was erased: 12 bits of a hash of the id, too few to name anybody by.
    # Empty if only the file was erased, and null if that is not known.
    column("patient_check", Text, KEEP, null=True),
)

# Counts of current runs for each quarter hour of arrival and camera, which triggers on `runs` keep.
tallies = Table(
    "tallies",
    metadata,
    column("quarter", Integer, KEEP, key=True),
    column("camera", Text, KEEP, key=True),
    *(
        column(name, Integer, KEEP)
        for name in ("arrived", "done", "flagged", "skipped", "rejected", "failed")
    ),
)

# Small JSON values by key: the salt, the heartbeat, and where each folder was last seen.
site = Table("site", metadata, column("key", Text, KEEP, key=True), column("value", _Json, KEEP))
