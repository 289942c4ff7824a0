import random
import sqlite3
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import update

from funduswatch.measures.catalogue import Measurements
from funduswatch.store.database import Database
from funduswatch.store.schema import Status, runs
from tests.support.machine import need
from tests.support.records import add_run

COUNTED_AFRESH = """
    SELECT date(received_at, 'localtime'), camera, count(*), sum(status = 'done'),
           sum(status = 'done' AND flags IS NOT NULL), sum(status = 'rejected')
    FROM audit WHERE run_id = arrival_id AND status != 'superseded' GROUP BY 1, 2
"""
SUMMARY = "SELECT day, camera, arrived, done, flagged, rejected FROM daily_summary"


@pytest.mark.parametrize("zone", ["UTC0", "NPT-5:45", "EST5EDT,M3.2.0,M11.1.0"])
def test_daily_summary_equals_a_fresh_count_in_the_readers_time_zone(tmp_path, zone):
    need("sqlite3")
    pick = random.Random(2).choice
    with Database(tmp_path, "create") as database, database.write() as connection:
        for run_id in range(1, 200):
            moment = f"2027-03-1{pick('345')}T{pick(range(24)):02}:{pick(range(60)):02}:59.999Z"
            arrival_id = pick([run_id, run_id, 1])
            add_run(connection, run_id, status="queued", received_at=moment, arrival_id=arrival_id)
        for _ in range(500):
            change = {
                "status": pick([*Status, "done"]),
                "camera": pick([None, "A", "B"]),
                "flags": pick([None, "", "too_dark"]),
            }
            connection.execute(update(runs).where(runs.c.id == pick(range(200))).values(change))

    def ask(query):
        command = ["env", f"TZ={zone}", "sqlite3", "-readonly", tmp_path / "funduswatch.db", query]
        return sorted(subprocess.check_output(command, text=True).splitlines())

    assert len(ask(SUMMARY)) >= 9
    assert ask(SUMMARY) == ask(COUNTED_AFRESH)


def test_measurements_view_has_a_column_for_every_measure(tmp_path):
    Database(tmp_path, "create").close()
    with closing(sqlite3.connect(tmp_path / "funduswatch.db")) as connection:
        columns = {row[1] for row in connection.execute("PRAGMA table_info(measurements)")}
    assert columns >= set(Measurements.__dataclass_fields__)
