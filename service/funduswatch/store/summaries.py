"""Counts over many runs, each from a tally or a small index."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection

from funduswatch.core.clock import to_timestamp
from funduswatch.store.records import ViewRow, rows

_QUARTER_SECONDS = 900
_SIZE_SAMPLE_RUNS = 200
_GONE_WRONG = (
    "FROM runs INDEXED BY runs_gone_wrong "
    "WHERE status IN ('rejected', 'failed') AND finished_at >= ?"
)


@dataclass(frozen=True)
class Tally:
    """Arrivals by how they ended. Runs that `reprocess` made are not counted."""

    arrived: int = 0
    done: int = 0
    flagged: int = 0
    skipped: int = 0
    rejected: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Backlog:
    waiting: int
    queued: int
    running: int
    oldest_queued_at: str | None
    """Of the arrivals: what `reprocess` queues is in no hurry."""


_SUMS = ", ".join(f"coalesce(sum({name}), 0)" for name in Tally.__dataclass_fields__)


def tally_since(connection: Connection, since: datetime) -> Tally:
    """The arrivals since a time, to the quarter hour."""
    query = f"SELECT {_SUMS} FROM tallies WHERE quarter >= ?"
    return Tally(*connection.exec_driver_sql(query, (_quarter(since),)).one())


def tally_by_camera(
    connection: Connection, since: datetime, until: datetime
) -> dict[str | None, Tally]:
    """The arrivals in a period, for each camera. None stands for no camera."""
    query = f"""
        SELECT camera, {_SUMS} FROM tallies
        WHERE quarter >= ? AND quarter < ? AND arrived > 0 GROUP BY camera
    """
    found = connection.exec_driver_sql(query, (_quarter(since), _quarter(until)))
    return {camera or None: Tally(*counts) for camera, *counts in found}


def camera_names(connection: Connection) -> list[str]:
    """Every camera that has sent a file, in order. It takes one look-up for each."""
    query = """
        WITH RECURSIVE named(camera) AS (
            SELECT '' UNION ALL
            SELECT (SELECT min(camera) FROM tallies WHERE camera > named.camera)
            FROM named WHERE camera IS NOT NULL
        )
        SELECT camera FROM named WHERE camera != ''
    """
    return list(connection.exec_driver_sql(query).scalars())


def first_arrival(connection: Connection) -> datetime | None:
    """When the site's first file arrived, to the quarter hour."""
    quarter = connection.exec_driver_sql("SELECT min(quarter) FROM tallies").scalar()
    return None if quarter is None else datetime.fromtimestamp(quarter * _QUARTER_SECONDS, UTC)


def last_arrivals(connection: Connection) -> dict[str, str]:
    """When each camera's latest file arrived, by its name. Skipped files do not count."""
    query = """
        WITH latest AS (
            SELECT camera, (
                SELECT quarter * ?1 FROM tallies INDEXED BY tallies_by_camera
                WHERE camera = c.camera AND arrived > skipped ORDER BY quarter DESC LIMIT 1
            ) AS seconds FROM (SELECT DISTINCT camera FROM tallies WHERE camera != '') c
        )
        SELECT camera, (
            SELECT received_at FROM runs INDEXED BY runs_by_time
            WHERE received_at < strftime('%Y-%m-%dT%H:%M:%S', seconds + ?1, 'unixepoch')
                AND camera = latest.camera AND status NOT IN ('skipped', 'superseded')
            ORDER BY received_at DESC LIMIT 1
        ) FROM latest WHERE seconds NOT NULL ORDER BY camera
    """
    found = connection.exec_driver_sql(query, (_QUARTER_SECONDS,))
    return {camera: at for camera, at in found if at}


def read_backlog(connection: Connection) -> Backlog:
    """The numbers of unfinished runs."""
    count = "(SELECT count(*) FROM runs WHERE status = ?)"
    query = f"""
        SELECT {count}, {count}, {count}, min(received_at)
        FROM runs INDEXED BY runs_backlog WHERE status = 'queued' AND id = arrival_id
    """
    return Backlog(*connection.exec_driver_sql(query, ("waiting", "queued", "running")).one())


def count_failed(connection: Connection, since: datetime) -> int:
    """How many runs have failed since a time."""
    query = f"SELECT count(nullif(status, 'rejected')) {_GONE_WRONG}"
    return int(connection.exec_driver_sql(query, (to_timestamp(since),)).scalar_one())


def count_removed(connection: Connection, since: datetime) -> int:
    """Files that were seen, and went before they could be copied."""
    query = "SELECT count(*) FROM runs WHERE status = 'skipped' AND received_at >= ? AND reason = ?"
    return int(connection.exec_driver_sql(query, (to_timestamp(since), "removed")).scalar_one())


def latest_gone_wrong(connection: Connection, since: datetime, limit: int) -> list[ViewRow]:
    """The latest rejected and failed runs since a time, newest first."""
    query = f"""
        SELECT id AS run_id, status, reason, finished_at {_GONE_WRONG}
        ORDER BY finished_at DESC LIMIT ?
    """
    return rows(connection, query, to_timestamp(since), limit)


def typical_sizes(connection: Connection) -> tuple[float, float]:
    """The mean bytes of an original and of a result folder, over the latest results."""
    query = """
        SELECT coalesce(avg(source_bytes), 0), coalesce(avg(result_bytes), 0) FROM (
            SELECT source_bytes,
                   (SELECT sum(size_bytes) FROM outputs WHERE run_id = runs.id) AS result_bytes
            FROM runs WHERE status = 'done' ORDER BY received_at DESC LIMIT ?
        )
    """
    original, result = connection.exec_driver_sql(query, (_SIZE_SAMPLE_RUNS,)).one()
    return original, result


def _quarter(moment: datetime) -> int:
    return int(moment.timestamp()) // _QUARTER_SECONDS
