"""Finds the runs that a person asks for, newest first, reading no more than one narrow index."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from funduswatch.clock import to_timestamp

ANY_FLAG = "any"


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class RunFilter:
    """A run must meet every condition that is set."""

    since: datetime | None = None
    until: datetime | None = None
    """Bounds on when the file arrived. `until` itself is outside."""
    status: tuple[str, ...] = ()
    patient: str | None = None
    """The whole id, exactly."""
    eye: str | None = None
    camera: str | None = None
    """A part of its name, in any case."""
    model: str | None = None
    """A name, or name@version."""
    flag: str | None = None
    name: str | None = None
    """A part of the source's path, in any case. `*` stands for any text."""
    search: str | None = None
    """Like `name`, but a part of the patient's name or the whole id will also do."""
    path: str | None = None
    """The source's whole path, exactly."""
    mask_sha256: str | None = None
    run_ids: tuple[int, ...] | None = None
    before_run: int | None = None
    """For paging: only runs with a lower id."""


def matching_ids(connection: Connection, wanted: RunFilter, limit: int = -1) -> Iterator[int]:
    """The ids of the matching runs, highest first, streamed."""
    tests, values = _conditions(wanted)
    # CROSS JOIN and INDEXED BY fix the plan: SQLite cannot know how selective a search is.
    runs, key = "runs r INDEXED BY runs_listing", "r.id"
    if wanted.patient is not None:
        source, key = (
            f"names n INDEXED BY names_by_patient CROSS JOIN {runs} ON r.id = n.run_id",
            "n.run_id",
        )
    elif wanted.mask_sha256 is not None or wanted.run_ids is not None:
        source = "runs r LEFT JOIN names n ON n.run_id = r.id"
    elif (wanted.name, wanted.search, wanted.path) == (None, None, None):
        source = runs
    elif wanted.status or wanted.camera or wanted.model or wanted.flag:
        source = f"{runs} CROSS JOIN names n INDEXED BY names_listing ON n.run_id = r.id"
    else:
        source, key = (
            f"names n INDEXED BY names_listing CROSS JOIN {runs} ON r.id = n.run_id",
            "n.run_id",
        )

    if wanted.before_run is not None or wanted.since or wanted.until:
        values["low"], values["high"] = _id_range(connection, wanted)
        tests.append(f"{key} BETWEEN :low AND :high")
    query = f"SELECT {key} FROM {source} WHERE {' AND '.join(tests) or 1} ORDER BY {key} DESC"
    with connection.exec_driver_sql(f"{query} LIMIT {limit:d}", values) as found:
        yield from found.scalars()


def _id_range(connection: Connection, wanted: RunFilter) -> tuple[int, int]:
    """Ids between which every match lies. They follow time only roughly, so this looks."""
    low, high = 0, 2**63 - 1
    if wanted.since:
        query = "SELECT min(id) FROM runs INDEXED BY runs_by_time WHERE received_at >= ?"
        low = connection.exec_driver_sql(query, (to_timestamp(wanted.since),)).scalar() or high
    return low, high if wanted.before_run is None else min(high, max(0, wanted.before_run - 1))


def _conditions(wanted: RunFilter) -> tuple[list[str], dict[str, Any]]:
    values: dict[str, Any] = {}

    def bind(value: object) -> str:
        name = f"v{len(values)}"
        values[name] = value
        return f":{name}"

    def contains(column: str, text: str) -> str:
        like, glob = _patterns(text)
        test = f"{column} LIKE {bind(like)}"
        return f"({test} AND {column} GLOB {bind(glob)})" if glob else test

    exact = {
        "r.eye": wanted.eye,
        "r.mask_sha256": wanted.mask_sha256,
        "n.patient_id": wanted.patient,
        "n.source_path": wanted.path,
    }
    tests = [f"{column} = {bind(value)}" for column, value in exact.items() if value is not None]
    if wanted.run_ids is not None:
        tests.append(f"r.id IN (SELECT value FROM json_each({bind(json.dumps(wanted.run_ids))}))")
    if wanted.status:
        tests.append(f"r.status IN ({', '.join(map(bind, wanted.status))})")
    if wanted.flag is not None:
        tests.append("r.flags != ''")
        if wanted.flag != ANY_FLAG:
            tests.append(f"instr(',' || r.flags || ',', {bind(f',{wanted.flag},')})")
    if wanted.model is not None:
        label = f"{bind(wanted.model)} IN (name, name || '@' || version)"
        tests.append(f"r.model_id IN (SELECT id FROM models WHERE {label})")
    if wanted.since:
        tests.append(f"r.received_at >= {bind(to_timestamp(wanted.since))}")
    if wanted.until:
        tests.append(f"r.received_at < {bind(to_timestamp(wanted.until))}")
    if wanted.camera is not None:
        tests.append(contains("r.camera", wanted.camera))
    if wanted.name is not None:
        tests.append(contains("n.source_path", wanted.name))
    for word in (wanted.search or "").split():
        places = [contains(column, word) for column in ("n.source_path", "n.patient_name")]
        tests.append(f"({' OR '.join(places)} OR n.patient_id = {bind(word)})")
    return tests, values


def _patterns(text: str) -> tuple[str, str | None]:
    """LIKE is quick, but knows the case of ASCII only. Where it lets too much by, GLOB decides."""
    loose = re.sub(r"[^\x00-\x7f]|%", lambda found: _like_letter(found[0]), text)
    like = f"%{loose.replace('*', '%')}%"
    if "_" not in like:
        return like, None
    return like, f"*{''.join(map(_glob_letter, text))}*"


def _cases(letter: str) -> str:
    return "".join(
        sorted({form for form in (letter, letter.lower(), letter.upper()) if len(form) == 1})
    )


def _like_letter(letter: str) -> str:
    return "_" if letter == "%" or len(_cases(letter)) > 1 else letter


def _glob_letter(letter: str) -> str:
    return f"[{_cases(letter)}]" if len(_cases(letter)) > 1 or letter in "?[" else letter
