"""Turns what a person types, on the command line or the review page, into a filter."""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from funduswatch.core.errors import RefusedError
from funduswatch.imaging.dicom.metadata import EYES
from funduswatch.measures.flags import Flag
from funduswatch.store.filters import ANY_FLAG, RunFilter, matching_ids
from funduswatch.store.schema import Status
from funduswatch.store.search_text import search_words

MAX_TEXT_CHARACTERS = 4096
_MAX_WORDS = 12
_EYES = {word.lower(): eye for word, eye in EYES.items()}


class FilterError(RefusedError):
    """A filter's value cannot be understood."""


def parse_filter(typed: Mapping[str, str], now: datetime | None = None) -> RunFilter:
    """Turn typed text, by the names of `RunFilter`'s fields, into a filter.

    Days and times are the site's own unless they carry an offset. Raises FilterError.
    """
    now = now or datetime.now().astimezone()
    values: dict[str, Any] = {}
    for key, text in typed.items():
        # An empty shell variable must not widen a question to everybody. No issuer narrows it.
        if not text.strip() and key != "issuer":
            raise FilterError(f"The {key} filter is empty.")
        if len(text) > MAX_TEXT_CHARACTERS or (key == "search" and _is_long_search(text)):
            raise FilterError(f"The {key} filter is too long.")
        word = text.strip().lower()
        match key:
            case "since" | "until":
                values[key] = _moment(word, now, is_end=key == "until")
            case "taken_since" | "taken_until":
                values[key] = _day(word, now)
            case "status":
                values[key] = tuple(_one_of(key, part, Status) for part in word.split(","))
            case "eye":
                values[key] = _EYES[_one_of(key, word, _EYES)]
            case "flag":
                values[key] = _one_of(key, re.sub("[- ]", "_", word), [*Flag, ANY_FLAG])
            case _:
                values[key] = _as_stored(text.strip())
    wanted = RunFilter(**values)
    if (wanted.since and wanted.until and wanted.since >= wanted.until) or (
        wanted.taken_since and wanted.taken_until and wanted.taken_since > wanted.taken_until
    ):
        raise FilterError("The period ends before it begins.")
    return wanted


def source_filter(typed: str, incoming: Path) -> RunFilter:
    """The filter for one path, typed relative to the incoming folder or in full."""
    whole = Path(os.path.abspath(typed))  # noqa: PTH100 - resolve() would touch the share
    path = whole.relative_to(incoming) if whole.is_relative_to(incoming) else Path(typed)
    return RunFilter(path=_as_stored(str(path)))


def resolve_runs(connection: Connection, typed: str, incoming: Path) -> tuple[int, ...]:
    """The ids of the runs that `typed` names as a path or an id. Raises FilterError for none.

    Both are tried, because cameras also name files by numbers.
    """
    run_ids = tuple(matching_ids(connection, source_filter(typed, incoming)))
    if re.fullmatch(r"[0-9]{1,18}", typed):
        run_ids += tuple(matching_ids(connection, RunFilter(run_ids=(int(typed),))))
    if not run_ids:
        raise FilterError(f"No run or file is called {typed!r}. To search, use --name.")
    return run_ids


def start_of(day: date) -> datetime:
    """The midnight that begins a day at the site."""
    return datetime.combine(day, time()).astimezone()


def _moment(text: str, now: datetime, is_end: bool) -> datetime:
    try:
        if days := re.fullmatch(r"(\d+)d", text):
            return now - timedelta(days=int(days[1]))
        if text in ("today", "yesterday"):
            day = now.date() - timedelta(days=text == "yesterday")
        elif len(text) <= len("2027-01-31"):
            day = date.fromisoformat(text)
        else:
            return datetime.fromisoformat(text.upper()).astimezone()
        return start_of(day + timedelta(days=is_end))
    except (ValueError, OverflowError):
        raise FilterError(
            f"Cannot read {text!r} as a time. Write 2027-01-31, 2027-01-31T14:00, today, "
            "yesterday, or 7d for seven days ago."
        ) from None


def _day(text: str, now: datetime) -> date:
    """Cameras' clocks have no time zone, and some give no time, so their dates go by the day."""
    if len(text) > len("2027-01-31"):
        raise FilterError(f"The date taken goes by whole days. Write 2027-01-31, not {text!r}.")
    return _moment(text, now, is_end=False).date()


def _is_long_search(text: str) -> bool:
    words = search_words(text)
    return len(words) > _MAX_WORDS or sum(map(len, words)) > MAX_TEXT_CHARACTERS


def _as_stored(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _one_of(key: str, word: str, choices: Iterable[str]) -> str:
    known = [str(choice) for choice in choices]
    if word.strip() not in known:
        raise FilterError(f"Unknown {key} {word!r}. Choose from: {', '.join(known)}.")
    return word.strip()


def describe_export(connection: Connection, wanted: RunFilter, limit: int | None) -> str:
    """For the history: how many runs, and which filters. Their values can name a patient."""
    count = sum(1 for _ in matching_ids(connection, wanted, limit or -1))
    used = ", ".join(key for key, value in vars(wanted).items() if value and key != "photographs")
    return f"{count} runs, by {used}" if used else f"{count} runs"
