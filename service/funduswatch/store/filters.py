"""Finds the runs that a person asks for, newest first, reading no more than one narrow index."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from funduswatch.core.clock import to_timestamp
from funduswatch.retina.tasks import VESSELS

ANY_FLAG = "any"
_RUNS = "runs r INDEXED BY runs_listing"
_NAMES = "identifiers n INDEXED BY names_listing"
_ON = "ON r.id = n.run_id"
_MAX_ID = 2**63 - 1
_SAMPLE_RUNS = 2000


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
    arrivals_only: bool = False
    """Leaves out the runs that `reprocess` made."""
    before_run: int | None = None
    """For paging: only runs with a lower id."""


@dataclass
class _Conditions:
    """SQL tests of `runs r` and of `names n`, with the values that they bind."""

    of_runs: list[str] = field(default_factory=list)
    of_names: list[str] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)

    def bind(self, value: object) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return f":{name}"

    def contains(self, column: str, text: str) -> str:
        like, glob = _patterns(text)
        test = f"{column} LIKE {self.bind(like)}" + (" ESCAPE '!'" if "!" in like else "")
        return f"({test} AND {column} GLOB {self.bind(glob)})" if glob else test


def matching_ids(connection: Connection, wanted: RunFilter, limit: int = -1) -> Iterator[int]:
    """The ids of the matching runs, highest first, streamed."""
    tests = _conditions(wanted)
    query = f"{_plan(connection, wanted, tests)} ORDER BY 1 DESC LIMIT :limit"
    with connection.exec_driver_sql(query, tests.values | {"limit": min(limit, _MAX_ID)}) as found:
        yield from found.scalars()


def _plan(connection: Connection, wanted: RunFilter, tests: _Conditions) -> str:
    """A query for the ids. Its CROSS JOIN and INDEXED BY leave SQLite no other plan."""
    low, high = _id_range(connection, wanted)
    of_runs, of_names = " AND ".join([*tests.of_runs, "1"]), " AND ".join([*tests.of_names, "1"])

    def select(key: str, source: str, where: str = f"{of_runs} AND {of_names}") -> str:
        # A lower bound costs a comparison for each row, so a needless one is left out.
        floor = f"AND {key} >= {low:d}" if low else ""
        return f"SELECT {key} FROM {source} WHERE {key} <= {high:d} {floor} AND {where}"

    if wanted.patient is not None:
        return select(
            "n.run_id", f"identifiers n INDEXED BY names_by_patient CROSS JOIN {_RUNS} {_ON}"
        )
    if wanted.run_ids is not None:
        return select("r.id", f"runs r NOT INDEXED LEFT JOIN identifiers n {_ON}")
    if wanted.mask_sha256 is not None:
        return select("r.id", f"runs r INDEXED BY runs_by_mask LEFT JOIN identifiers n {_ON}")
    if not tests.of_names:
        return select("r.id", _RUNS)
    # SQLite cannot know how many rows each side lets through, so the latest runs are asked.
    sample = f"""
        SELECT total({of_runs}), total({of_names}), count(*) FROM {_RUNS} CROSS JOIN {_NAMES} {_ON}
        WHERE r.id > (SELECT max(id) FROM runs) - {_SAMPLE_RUNS}
    """
    by_runs, by_names, count = connection.exec_driver_sql(sample, tests.values).one()
    if min(by_runs, by_names) > count / 4:
        # Reading both indexes side by side is then cheaper than so many look-ups.
        return f"{select('r.id', _RUNS, of_runs)} INTERSECT {select('n.run_id', _NAMES, of_names)}"
    if by_runs < by_names:
        return select("r.id", f"{_RUNS} CROSS JOIN {_NAMES} {_ON}")
    return select("n.run_id", f"{_NAMES} CROSS JOIN {_RUNS} {_ON}")


def _id_range(connection: Connection, wanted: RunFilter) -> tuple[int, int]:
    """Ids between which every match lies. They follow time only roughly, so this looks."""
    low, high = 0, _MAX_ID
    if wanted.since:
        query = """
            SELECT coalesce(min(id), 1), coalesce(max(id), 0) FROM runs INDEXED BY runs_by_time
            WHERE received_at >= ? AND received_at < ?
        """
        period = to_timestamp(wanted.since), to_timestamp(wanted.until) if wanted.until else "9999"
        low, high = connection.exec_driver_sql(query, period).one()
    return low, high if wanted.before_run is None else min(high, max(0, wanted.before_run - 1))


def _conditions(wanted: RunFilter) -> _Conditions:
    tests = _Conditions()
    of_runs, of_names, bind = tests.of_runs, tests.of_names, tests.bind
    for side, column, value in [
        (of_runs, "r.eye", wanted.eye),
        (of_runs, "r.mask_sha256", wanted.mask_sha256),
        (of_names, "n.patient_id", wanted.patient),
        (of_names, "n.source_path", wanted.path),
    ]:
        if value is not None:
            side.append(f"{column} = {bind(value)}")
    if wanted.run_ids is not None:
        of_runs.append(f"r.id IN (SELECT value FROM json_each({bind(json.dumps(wanted.run_ids))}))")
    if wanted.arrivals_only:
        of_runs.append("r.id = r.arrival_id")
    if wanted.status:
        of_runs.append(f"r.status IN ({', '.join(map(bind, wanted.status))})")
    if wanted.flag is not None:
        of_runs.append("r.flags != ''")
        if wanted.flag != ANY_FLAG:
            of_runs.append(f"instr(',' || r.flags || ',', {bind(f',{wanted.flag},')})")
    if wanted.model is not None:
        label = f"{bind(wanted.model)} IN (name, name || '@' || version)"
        named = f"SELECT id FROM models WHERE {label}"
        others = f"{named} AND task != '{VESSELS}'"
        # Only a model of another task than the vessels costs a look-up for each run.
        of_runs.append(f"""(r.model_id IN ({named}) OR EXISTS ({others}) AND (
            r.requested_model_id IN ({named})
            OR EXISTS (SELECT 1 FROM run_models WHERE run_id = r.id AND model_id IN ({named}))
        ))""")
    if wanted.since:
        of_runs.append(f"r.received_at >= {bind(to_timestamp(wanted.since))}")
    if wanted.until:
        of_runs.append(f"r.received_at < {bind(to_timestamp(wanted.until))}")
    if wanted.camera is not None:
        of_runs.append(tests.contains("r.camera", wanted.camera))
    if wanted.name is not None:
        of_names.append(tests.contains("n.source_path", wanted.name))
    for word in (wanted.search or "").replace(",", " ").split():
        places = [tests.contains(column, word) for column in ("n.source_path", "n.patient_name")]
        of_names.append(f"({' OR '.join(places)} OR n.patient_id = {bind(word)})")
    return tests


def _patterns(text: str) -> tuple[str, str | None]:
    """LIKE is quick, but knows the case of ASCII only. For other letters, GLOB then decides."""
    like = f"%{''.join(map(_like_letter, text))}%"
    return like, None if text.isascii() else f"*{''.join(map(_glob_letter, text))}*"


def _cases(letter: str) -> str:
    return "".join(
        sorted({form for form in (letter, letter.lower(), letter.upper()) if len(form) == 1})
    )


def _like_letter(letter: str) -> str:
    if not letter.isascii() and len(_cases(letter)) > 1:
        return "_"
    return f"!{letter}" if letter in "%_!" else letter.replace("*", "%")


def _glob_letter(letter: str) -> str:
    return f"[{_cases(letter)}]" if len(_cases(letter)) > 1 or letter in "?[" else letter
