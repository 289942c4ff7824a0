"""What the review page may change in the database. SQLite refuses it everything else."""

import sqlite3

# Most of this is for `corrections.correct`. `site` notes that an erased note needs a scrub.
_INSERTS = {
    *("events", "sign_offs", "notes", "site"),
    *("corrections", "outdated_results", "outputs", "comparison_queue"),
}
_UPDATES = {
    "notes": {"text"},
    "comparison_queue": {"is_urgent"},
    "runs": {"sign_off_id", "eye", "taken_at", "flags", "cache_key"},
    "identifiers": {
        *("patient_id", "patient_issuer", "patient_name", "dicom", "search_text"),
        *("patient_id_source", "eye_source", "taken_at_source"),
    },
    "results": {"metadata", "states_date"},
    # SQLite asks for this when a query first uses json_each. A real change needs a pragma too.
    "sqlite_master": {"type", "name", "tbl_name", "rootpage", "sql"},
}
_DELETES = {"outputs", "comparisons"}
_PRAGMAS = {"busy_timeout", "read_uncommitted"}
_HARMLESS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_TRANSACTION,
}
_ROW_CHANGES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}


def authorize(
    action: int, subject: str | None, column: str | None, _schema: str | None, trigger: str | None
) -> int:
    """SQLite's authorizer callback. What the schema's own triggers do is allowed too."""
    is_allowed = (
        action in _HARMLESS
        or (action in _ROW_CHANGES and trigger is not None)
        or (action == sqlite3.SQLITE_INSERT and subject in _INSERTS)
        or (action == sqlite3.SQLITE_UPDATE and column in _UPDATES.get(subject or "", ()))
        or (action == sqlite3.SQLITE_DELETE and subject in _DELETES)
        or (action == sqlite3.SQLITE_PRAGMA and subject in _PRAGMAS)
    )
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
