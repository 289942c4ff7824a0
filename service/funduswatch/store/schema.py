"""The tables as today's code sees them. `migrations/` creates them, with their indexes.

Times are UTC in ISO 8601 with milliseconds, so that they sort as text. Only `names` holds text
that can identify a person.
"""

from enum import IntEnum, StrEnum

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


class Priority(IntEnum):
    CAPTURE = 0
    BULK = 1
    REPROCESS = 2


UNFINISHED = (Status.WAITING, Status.QUEUED, Status.RUNNING)

metadata = MetaData()
_Json = JSON(none_as_null=True)

# One row for each run of each file that arrived. It is also the queue. It is kept narrow so that
# filters over a million rows stay quick.
runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    # The id of the file's first run. It differs from `id` only in a run made by `reprocess`.
    Column("arrival_id", Integer),
    Column("status", Text, nullable=False),
    # In a queued run, a reason means that only its notice is still to be written.
    Column("reason", Text),
    # The status that the run takes once what it has staged is in the outbox.
    Column("staged_status", Text),
    Column("priority", Integer, nullable=False),
    # False: the result lies in the state folder, and `names.result_dir` is null.
    Column("publish", Boolean, nullable=False),
    # Attempts that count towards failing. `retry` sets it back to zero.
    Column("strikes", Integer, nullable=False),
    Column("not_before", Text),
    Column("source_sha256", Text),
    Column("source_bytes", Integer),
    # Whether this run needs the stored original. Whoever deletes one sets it to false.
    Column("original_kept", Boolean, nullable=False),
    Column("model_id", Integer),
    # Stands for the model and every setting that affects the result.
    Column("recipe", Text),
    Column("mask_sha256", Text),
    Column("camera", Text),
    Column("eye", Text),
    # The quality flags, joined by commas.
    Column("flags", Text),
    Column("received_at", Text, nullable=False),
    Column("finished_at", Text),
)

# The erasable table: one row for each run. Deleting the row leaves nothing that names anybody.
names = Table(
    "names",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("source_path", Text, nullable=False),
    # The path's own bytes where they are not UTF-8, which `source_path` then spells as \xNN.
    Column("source_raw", LargeBinary),
    Column("result_dir", Text),
    Column("notice_path", Text),
    Column("patient_id", Text),
    Column("patient_id_source", Text),
    Column("patient_name", Text),
    Column("eye_source", Text),
    Column("dicom", _Json),
    # The particulars of the reason, which can quote a file's header.
    Column("detail", Text),
    # Where the original was moved to, below the processed folder.
    Column("processed_path", Text),
)

# What a finished run found out. `facts` is the rest of `result.json`, without any identifier.
results = Table(
    "results",
    metadata,
    Column("run_id", Integer, primary_key=True),
    # The run whose outputs were copied, because it had the same bytes and recipe.
    Column("reused_run_id", Integer),
    # For `reprocess`: the earlier result of the same arrival, and how well the masks agree.
    Column("baseline_run_id", Integer),
    Column("baseline_dice", Float),
    Column("measurements", _Json, nullable=False),
    Column("facts", _Json, nullable=False),
)

outputs = Table(
    "outputs",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("size_bytes", Integer, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("started_at", Text, nullable=False),
    Column("finished_at", Text),
    Column("outcome", Text),
    # The kind of fault, never an exception's own text.
    Column("error", Text),
)

# The history. Triggers refuse updates and deletes, so it holds ids and codes only.
events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("run_id", Integer),
    Column("model_id", Integer),
    Column("detail", Text),
    Column("result_sha256", Text),
    Column("hash", Text),
)

models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("added_at", Text, nullable=False),
    Column("manifest", _Json, nullable=False),
)

# Append-only. The last row names the active model.
activations = Table(
    "activations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", Integer, nullable=False),
    Column("at", Text, nullable=False),
    Column("actor", Text, nullable=False),
)

# What intake last saw at each path. The key is a salted hash, so the row can outlive the name.
sightings = Table(
    "sightings",
    metadata,
    Column("path_key", LargeBinary, primary_key=True),
    # The file's size and times.
    Column("signature", Text),
    # When to read the file again even if it seems unchanged.
    Column("look_at", Text),
    Column("run_id", Integer, nullable=False),
)

# Bytes that were erased on request, and are not taken in again under any name.
forgotten_hashes = Table(
    "forgotten_hashes",
    metadata,
    Column("sha256", Text, primary_key=True),
    # If a whole patient was erased: 12 bits of a hash of the id, too few to name anybody by.
    # Empty if only the file was erased, and null if that is not known.
    Column("patient_check", Text),
)

# Runs whose result or notice is no longer in the outbox, by retention or for want of an original.
expired_results = Table("expired_results", metadata, Column("run_id", Integer, primary_key=True))

# Small JSON values by key: the salt, the daemon's health, and where each folder was last seen.
site = Table(
    "site",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", _Json, nullable=False),
)
