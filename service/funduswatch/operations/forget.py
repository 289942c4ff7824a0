"""Erases a patient or a file on request, and whatever has outlived a retention period.

Files go before the records that name them, inside one write transaction. An interrupted run
therefore leaves nothing that a second run cannot find.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection

from funduswatch.durable import opened_below, sync_folder
from funduswatch.outbox.destination import Destination
from funduswatch.settings import Settings
from funduswatch.store import erasure, originals
from funduswatch.store.arrivals import Sightings
from funduswatch.store.database import Database
from funduswatch.store.erasure import Part
from funduswatch.store.history import operator
from funduswatch.store.holdings import Holding, read_holdings
from funduswatch.store.instance import is_serving
from funduswatch.store.snapshot import maintenance

_BATCH_RUNS = 100


@dataclass(frozen=True)
class Plan:
    runs: list[Holding]
    shared_originals: int
    """Originals that stay, because an arrival outside the plan has the same bytes."""
    files_without_patient: int


def plan_forgetting(database: Database, run_ids: Iterable[int]) -> Plan:
    with database.read() as connection:
        chosen = erasure.with_relatives(connection, run_ids)
        return Plan(
            read_holdings(connection, chosen),
            len(erasure.needed_by_others(connection, chosen)),
            erasure.count_without_patient(connection),
        )


def forget(settings: Settings, database: Database, plan: Plan) -> None:
    outbox = _outbox(settings, database)
    with maintenance(database.layout):
        _check_outbox(outbox, plan.runs)
        with database.write() as connection:
            # Read again: a run may have been published, or reprocessed, since it was shown.
            run_ids = erasure.with_relatives(connection, [run.run_id for run in plan.runs])
            if run_ids:
                _remove(outbox, database, connection, Part.IDENTITY, run_ids, "on request")
                erasure.bar_return(connection, run_ids)
        erasure.scrub(database)


def cut_offs(settings: Settings, now: datetime) -> dict[Part, datetime]:
    """For each retention period that is set, the time before which runs have outlived it."""
    periods = {
        Part.IDENTITY: settings.keep_identities_days,
        Part.RESULT: settings.keep_results_days,
        Part.ORIGINAL: settings.keep_originals_days,
    }
    return {part: now - timedelta(days) for part, days in periods.items() if days}


def count_expired(database: Database, before: dict[Part, datetime]) -> dict[Part, int]:
    with database.read() as connection:
        return {part: len(erasure.expired(connection, part, at)) for part, at in before.items()}


def expire(settings: Settings, database: Database, before: dict[Part, datetime]) -> None:
    """In small transactions, between which the service gets its turn."""
    outbox = _outbox(settings, database)
    with maintenance(database.layout):
        for part, moment in before.items():
            last = 0
            while True:
                with database.read() as connection:
                    ahead = erasure.expired(connection, part, moment, last, _BATCH_RUNS)
                    runs = read_holdings(connection, ahead)
                if not ahead:
                    break
                if part is not Part.ORIGINAL:
                    _check_outbox(outbox, runs)
                with database.write() as connection:
                    # Read again: `retry` may have taken one of them up.
                    due = erasure.expired(connection, part, moment, ahead[0] - 1, len(ahead))
                    _remove(outbox, database, connection, part, due, "retention")
                last = ahead[-1]
        erasure.scrub(database)


def _check_outbox(outbox: Destination, runs: Sequence[Holding]) -> None:
    """Before the database is locked, so that a hung share does not hold the service up too."""
    if any(run.result_dir or run.notice_path for run in runs):
        outbox.check()


def _outbox(settings: Settings, database: Database) -> Destination:
    with database.read() as connection:
        return Destination(settings.outbox, Sightings(connection).site_tag)


def _remove(
    outbox: Destination,
    database: Database,
    connection: Connection,
    part: Part,
    run_ids: Sequence[int],
    why: str,
) -> None:
    runs, actor = read_holdings(connection, run_ids), operator()
    if part is not Part.ORIGINAL:
        for run in runs:
            for path in filter(None, (run.result_dir, run.notice_path)):
                outbox.withdraw(path)
                _remove_empty_parents(outbox.root, path)
            # A crash can leave a result staged. A service that is running drops its own.
            if run.status == "running" and not is_serving(database.layout):
                outbox.discard(str(run.run_id))
            with suppress(FileNotFoundError):
                shutil.rmtree(database.layout.unpublished_result(run.run_id))
    match part:
        case Part.IDENTITY:
            erasure.forget_runs(connection, run_ids, actor, why)
        case Part.RESULT:
            erasure.expire_results(connection, run_ids, actor)
        case Part.ORIGINAL:
            erasure.expire_originals(connection, run_ids, actor)
    for sha256 in {run.source_sha256 for run in runs if run.source_sha256}:
        originals.drop_if_unneeded(connection, database.layout, sha256)


def _remove_empty_parents(root: Path, path: str) -> None:
    """A folder is often named after the patient. The first one that stays is synced."""
    folders = path.split("/")[:-1]
    while True:
        with suppress(FileNotFoundError), opened_below(root, folders) as folder:
            if not folders or os.listdir(folder):  # noqa: PTH208 - a descriptor
                sync_folder(folder)
                return
        name = folders.pop()
        # The service may just have put a new result there.
        with suppress(OSError), opened_below(root, folders) as parent:
            os.rmdir(name, dir_fd=parent)
