"""Records in the history which settings have changed since they were last used."""

import hashlib
import json
from collections.abc import Iterable

from sqlalchemy import Connection

from funduswatch.settings import Settings
from funduswatch.store.history import record_event
from funduswatch.store.site import read_value, write_value

_KEY = "settings"


def record_changes(
    connection: Connection, settings: Settings, actor: str, keys: Iterable[str] | None = None
) -> None:
    """Add an event for each of `keys`, by default all, whose value is new at this site."""
    known = read_value(connection, _KEY) or {}
    salt = read_value(connection, "salt")
    defaults, values = Settings().model_dump(mode="json"), settings.model_dump(mode="json")
    for key in keys or values:
        before, now = known.get(key, _shown(defaults[key], salt)), _shown(values[key], salt)
        if now != before:
            known[key] = now
            detail = f"{key}: {before} to {now}"
            record_event(connection, "setting_changed", actor=actor, detail=detail)
    write_value(connection, _KEY, known)


def _shown(value: object, salt: str) -> str:
    """A path or a pattern can name a patient, so any text is shown as a salted hash."""
    text = json.dumps(value, sort_keys=True)
    if value is None:
        return "unset"
    if isinstance(value, int | float) or not value:
        return text
    return f"#{hashlib.sha256(f'{salt} {text}'.encode()).hexdigest()[:8]}"
