import pytest
from sqlalchemy import event

from funduswatch.store import queue
from funduswatch.store.database import Database
from funduswatch.store.schema import Priority
from tests.support.records import add_run


@pytest.fixture
def connection(tmp_path):
    with Database(tmp_path, "create") as database, database.write() as connection:
        yield connection


def enqueue(connection, *priorities, **values):
    first = connection.exec_driver_sql("SELECT count(*) + 1 FROM runs").scalar()
    for run_id, priority in enumerate(priorities, first):
        own = {"source_sha256": f"{run_id:064}", "received_at": f"2027-01-01T00:00:00.{run_id:03}Z"}
        add_run(connection, run_id, status="queued", priority=priority, **own | values)


def drain(connection, busy=()):
    order = []
    while run_id := queue.choose(connection, len(order) % 2 == 0, busy, list(Priority)):
        order.append(queue.claim(connection, run_id).run_id)
    return order


def test_a_capture_overtakes_a_backlog_that_still_drains_and_reprocessing_comes_last(connection):
    enqueue(connection, Priority.REPROCESS, *[Priority.BULK] * 3, Priority.CAPTURE, Priority.BULK)
    assert drain(connection) == [5, 2, 6, 3, 4, 1]


def test_a_run_waits_for_its_back_off_and_for_its_twin(connection):
    enqueue(connection, Priority.CAPTURE, not_before="2999-01-01T00:00:00.000Z")
    enqueue(connection, Priority.CAPTURE, source_sha256="twin")
    enqueue(connection, Priority.BULK)
    assert drain(connection, busy={"twin"}) == [3]


def test_choosing_reads_the_queue_s_own_index_and_sorts_nothing(connection):
    statements = []
    event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
    queue.choose(connection, True, {"twin"}, list(Priority))
    for statement, values in statements[:3]:
        [plan] = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values).all()
        assert "runs_queue (status=? AND priority=?)" in plan.detail


def test_a_run_during_which_the_service_always_dies_fails_in_the_end(connection):
    enqueue(connection, Priority.CAPTURE)
    reasons = []
    for _ in range(21):
        reasons.append(queue.claim(connection, 1).reason)
        assert queue.recover(connection) == 1
    assert reasons == [None] * 20 + ["worker_crashed"]
