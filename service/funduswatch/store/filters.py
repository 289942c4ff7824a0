"""Finds the runs that a person asks for, newest first, reading no more than one narrow index."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from sqlalchemy import Connection

from funduswatch.core.clock import to_timestamp
from funduswatch.retina.tasks import VESSELS
from funduswatch.store.search_text import search_words

ANY_FLAG = "any"
_MAX_ID = 2**63 - 1
_LAST_ID = "SELECT coalesce(max(id), 0) FROM runs"
_SAMPLE_RUNS = 300
_SHORT_PERIOD_RUNS = 50_000


@dataclass(frozen=True, repr=False)  # No repr, so that a stray log line cannot name a patient.
class RunFilter:
    """A run must meet every condition that is set."""

    since: datetime | None = None
    until: datetime | None = None
    """Bounds on when the file arrived. `until` itself is outside."""
    taken_since: date | None = None
    taken_until: date | None = None
    """The first and the last day on which it was taken. An unknown date meets neither."""
    status: tuple[str, ...] = ()
    patient: str | None = None
    """The whole id, exactly."""
    issuer: str | None = None
    """Who gave the patient that id, exactly. Empty for an id without an issuer."""
    eye: str | None = None
    camera: str | None = None
    """A part of its name, in any case."""
    whole_camera: str | None = None
    """Its whole name, exactly. Empty for a camera that is not recorded."""
    model: str | None = None
    """A name, or name@version."""
    flag: str | None = None
    name: str | None = None
    """A part of the source's path, in any case. `*` stands for any text."""
    search: str | None = None
    """Words that are each a part of the path, the patient's name or the id, once folded."""
    path: str | None = None
    """The source's whole path, exactly."""
    mask_sha256: str | None = None
    run_ids: tuple[int, ...] | None = None
    arrivals_only: bool = False
    """Leaves out the runs that `reprocess` made."""
    photographs: bool = False
    """Finds only each file's current run, which then goes by the id of its arrival."""
    before_run: int | None = None
    after_run: int | None = None
    """For paging: only lower ids, or only higher ones."""

    @property
    def id_column(self) -> str:
        """The column of the views that holds the ids which this filter finds and pages by."""
        return "arrival_id" if self.photographs else "run_id"


def as_photographs(wanted: RunFilter) -> RunFilter:
    """The filter for one row a file, unless it names runs."""
    return replace(wanted, photographs=wanted.run_ids is None and wanted.mask_sha256 is None)


@dataclass
class _Conditions:
    """SQL tests of `runs r` and of `identifiers n`, with the values that they bind."""

    of_runs: list[str] = field(default_factory=list)
    of_names: list[str] = field(default_factory=list)
    values: dict[str, object] = field(default_factory=dict)

    def bind(self, value: object) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return f":{name}"

    def like(self, column: str, pattern: str) -> str:
        return f"{column} LIKE {self.bind(pattern)}" + (" ESCAPE '!'" if "!" in pattern else "")

    def contains(self, column: str, text: str) -> str:
        like, glob = _patterns(text)
        test = self.like(column, like)
        return f"({test} AND {column} GLOB {self.bind(glob)})" if glob else test


def matching_ids(
    connection: Connection, wanted: RunFilter, limit: int = -1, *, lowest_first: bool = False
) -> Iterator[int]:
    """The ids of the matching runs, by default highest first, streamed."""
    tests = _conditions(wanted)
    order = "ASC" if lowest_first else "DESC"
    query = f"{_plan(connection, wanted, tests)} ORDER BY 1 {order} LIMIT :limit"
    with connection.exec_driver_sql(query, tests.values | {"limit": min(limit, _MAX_ID)}) as found:
        yield from found.scalars()


def _plan(connection: Connection, wanted: RunFilter, tests: _Conditions) -> str:
    """A query for the ids. Its CROSS JOIN and INDEXED BY leave SQLite no other plan."""
    low, high = _id_range(connection, wanted)
    # Every run of an arrival has the same identifiers, so a photograph goes by its first run's.
    key, index, listed = (
        ("r.arrival_id", "photographs_listing", "r.is_current")
        if wanted.photographs
        else ("r.id", "runs_listing", "1")
    )
    runs, on = f"runs r INDEXED BY {index}", f"ON {key} = n.run_id"
    names = f"identifiers n INDEXED BY {'search_listing' if wanted.search else 'names_listing'}"
    of_runs, of_names = [*tests.of_runs, listed], tests.of_names

    def select(key: str, source: str, where: list[str]) -> str:
        # An end of the range costs a comparison for each row, so a needless one is left out.
        floor = [f"{key} >= {low:d}"] if low > 1 else []
        ceiling = [f"{key} <= {high:d}"] if high < _MAX_ID else []
        return f"SELECT {key} FROM {source} WHERE {' AND '.join(floor + ceiling + where)}"

    if wanted.patient is not None:
        source = f"identifiers n INDEXED BY names_by_patient CROSS JOIN {runs} {on}"
        return select("n.run_id", source, of_runs + of_names)
    if wanted.run_ids is not None or wanted.mask_sha256 is not None:
        way = "INDEXED BY runs_by_mask" if wanted.run_ids is None else "NOT INDEXED"
        return select(key, f"runs r {way} LEFT JOIN identifiers n {on}", of_runs + of_names)
    if not of_names:
        return select(key, runs, of_runs)

    # SQLite cannot know how many rows each test lets through, so a sample of them is asked.
    ids = range(low, min(high, connection.exec_driver_sql(_LAST_ID).scalar_one()) + 1)
    chosen = tests.bind(json.dumps(random.Random(0).sample(ids, min(len(ids), _SAMPLE_RUNS))))
    asked = ["1", " AND ".join(of_runs), " AND ".join(of_names), *of_runs, *of_names]
    sample = f"""
        SELECT {", ".join(f"total({test})" for test in asked)} FROM {runs} CROSS JOIN {names} {on}
        WHERE {listed} AND {key} IN (SELECT value FROM json_each({chosen}))
    """
    totals = connection.exec_driver_sql(sample, tests.values).one()
    count, by_runs, by_names = totals[:3]
    # It tries the tests in the order given, so the strictest comes first.
    passed = dict(zip(asked, totals, strict=True))
    of_runs, of_names = (sorted(side, key=passed.__getitem__) for side in (of_runs, of_names))
    if min(by_runs, by_names) > count / 4:
        # Reading both indexes side by side is then cheaper than so many look-ups.
        return f"{select(key, runs, of_runs)} INTERSECT {select('n.run_id', names, of_names)}"
    if by_runs < by_names:
        return select(key, f"{runs} CROSS JOIN {names} {on}", of_runs + of_names)
    return select("n.run_id", f"{names} CROSS JOIN {runs} {on}", of_runs + of_names)


def _id_range(connection: Connection, wanted: RunFilter) -> tuple[int, int]:
    """Ids between which every match lies. They follow time only roughly, so this looks.

    For a long period, looking would cost as much as it could save.
    """
    low, high = 1, _MAX_ID
    if wanted.since or wanted.until:
        query = f"""
            SELECT coalesce(min(id), 1), coalesce(max(id), 0), count(*) FROM (
                SELECT id FROM runs INDEXED BY runs_by_time
                WHERE received_at >= ? AND received_at < ? LIMIT {_SHORT_PERIOD_RUNS}
            )
        """
        since = to_timestamp(wanted.since) if wanted.since else ""
        until = to_timestamp(wanted.until) if wanted.until else "9999"
        first, last, count = connection.exec_driver_sql(query, (since, until)).one()
        if count < _SHORT_PERIOD_RUNS:
            low, high = first, last
    if wanted.before_run is not None:
        high = min(high, max(0, wanted.before_run - 1))
    if wanted.after_run is not None:
        low = max(low, wanted.after_run + 1)
    return low, high


def _conditions(wanted: RunFilter) -> _Conditions:
    tests = _Conditions()
    of_runs, of_names, bind = tests.of_runs, tests.of_names, tests.bind
    if wanted.search is not None:
        words = ["".join(map(_like_literal, word)) for word in search_words(wanted.search)]
        of_names += [tests.like("n.search_text", f"%{word}%") for word in words] or ["0"]
    for side, column, value in [
        (of_runs, "r.eye", wanted.eye),
        (of_runs, "r.mask_sha256", wanted.mask_sha256),
        (of_runs, "coalesce(r.camera, '')", wanted.whole_camera),
        (of_names, "n.patient_id", wanted.patient),
        (of_names, "coalesce(n.patient_issuer, '')", wanted.issuer),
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
    if wanted.flag == ANY_FLAG:
        of_runs.append("r.flags != ''")
    elif wanted.flag is not None:
        # The first test is for speed: it spares most runs the second.
        of_runs.append(
            f"r.flags != '' AND instr(',' || r.flags || ',', {bind(f',{wanted.flag},')})"
        )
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
    if wanted.taken_since:
        of_runs.append(f"r.taken_at >= {bind(str(wanted.taken_since))}")
    if wanted.taken_until:
        # Any time of that day follows its date after a T.
        of_runs.append(f"r.taken_at < {bind(f'{wanted.taken_until}U')}")
    if wanted.camera is not None:
        of_runs.append(tests.contains("r.camera", wanted.camera))
    if wanted.name is not None:
        of_names.append(tests.contains("n.source_path", wanted.name))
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
    return "_" if not letter.isascii() and len(_cases(letter)) > 1 else _like_literal(letter)


def _like_literal(letter: str) -> str:
    return f"!{letter}" if letter in "%_!" else letter.replace("*", "%")


def _glob_letter(letter: str) -> str:
    return f"[{_cases(letter)}]" if len(_cases(letter)) > 1 or letter in "?[" else letter
