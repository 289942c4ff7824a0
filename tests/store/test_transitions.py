import inspect
import re

import pytest

from funduswatch.core.reasons import Reason
from funduswatch.store import transitions
from funduswatch.store.database import Database
from funduswatch.store.schema import Step
from tests.support.records import add_run
from tests.support.service import CHECKOUT

MOVES = {
    "stop_waiting": (),
    "lose_file": (),
    "start": (),
    "put_back": (),
    "fail_attempt": (Reason.TIMED_OUT, "", None),
    "give_up": (Reason.DAMAGED, ""),
    "await_copy": (),
    "stage_notice": (Reason.DAMAGED, "notice.txt"),
    "unstage": (),
    "commit": (),
    "end_without_notice": (Reason.DOCUMENT,),
    "retry": (Step.COMPUTE, "tester"),
    "publish_queued": (),
}


@pytest.mark.parametrize("status", ["forgotten", "done", "superseded"])
def test_no_transition_of_the_queue_revives_a_run_that_has_ended(tmp_path, status):
    with Database(tmp_path, "create") as database, database.write() as connection:
        add_run(connection, 1, status=status, publish=False)
        before = transitions.read_run(connection, 1)
        for name, arguments in MOVES.items():
            assert not getattr(transitions, name)(connection, 1, *arguments), name
        assert transitions.read_run(connection, 1) == before
        assert connection.exec_driver_sql("SELECT count(*) FROM events").scalar() == 0


def test_the_architecture_page_names_every_transition():
    page = (CHECKOUT / "docs/architecture.md").read_text()
    names = {
        name
        for name, function in inspect.getmembers(transitions, inspect.isfunction)
        if function.__module__ == transitions.__name__ and not name.startswith("_")
    }
    assert names - set(re.findall(r"\w+", page)) <= {"read_run", "next_run_id"}
