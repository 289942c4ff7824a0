import random
import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.core.clock import to_timestamp
from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter, matching_ids
from tests.support.records import add_model, add_run

START = datetime(2027, 1, 1, tzinfo=UTC)
PATHS = ["a_1.jpg", "ab1.JPG", "100%/[x]?!é.dcm", "Özil/ПЕТРОВ.jpg", "özil'; --.png", "王/a-1.jpg"]
PIECES = [
    "a_1",
    "%",
    "[x]?",
    "özil",
    "ÖZIL",
    "петров",
    "a*jpg",
    "'; --",
    "王",
    "_",
    "?",
    "!",
    "[x]?!É",
    "none",
]
MODELS = {1: "icf@1", 2: "icf@2", 3: "gabor@1"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pick = random.Random(1).choice
    runs = [
        {
            "run_id": run_id,
            "source_path": pick(PATHS),
            "patient_id": pick([None, "7", "77", "a7", "A7"]),
            "status": pick(["done", "rejected", "queued", "skipped"]),
            "issuer": pick([None, "North", "north"]),
            "taken_at": pick([None, "2015-03-01", "2015-03-02T23:59:59+01:00", "2015-03-03"]),
            "eye": pick([None, "L", "R"]),
            "camera": pick([None, "Zeiss Visucam", "Canon CR-2"]),
            "flags": pick([None, "", "too_dark", "few_vessels,too_dark", "not_too_dark"]),
            "model_id": pick([None, *MODELS]),
            # Out of order, as after a clock's jump or a reprocess.
            "received_at": to_timestamp(START + timedelta(days=pick(range(6)))),
        }
        for run_id in range(1, 301)
    ]
    with Database(tmp_path_factory.mktemp("state"), "create") as database:
        with database.write() as connection:
            for label in MODELS.values():
                add_model(connection, *label.split("@"))
            for run in runs:
                add_run(connection, **run)
        with database.read() as connection:
            yield connection, runs


def holds(text, piece):
    return re.search(".*".join(map(re.escape, piece.lower().split("*"))), (text or "").lower())


def matches(run, wanted):
    label, flags = MODELS.get(run["model_id"], "@"), set((run["flags"] or "").split(",")) - {""}
    received = datetime.fromisoformat(run["received_at"])
    taken = run["taken_at"] and date.fromisoformat(run["taken_at"][:10])
    return (
        (not wanted.since or received >= wanted.since)
        and (not wanted.until or received < wanted.until)
        and (not wanted.status or run["status"] in wanted.status)
        and (not wanted.patient or run["patient_id"] == wanted.patient)
        and wanted.issuer in (None, run["issuer"] or "")
        and wanted.whole_camera in (None, run["camera"] or "")
        and (not wanted.taken_since or (taken and taken >= wanted.taken_since))
        and (not wanted.taken_until or (taken and taken <= wanted.taken_until))
        and (not wanted.search or holds(run["source_path"], wanted.search))
        and (not wanted.after_run or run["run_id"] > wanted.after_run)
        and (not wanted.eye or run["eye"] == wanted.eye)
        and (not wanted.camera or holds(run["camera"], wanted.camera))
        and (not wanted.model or wanted.model in (label, label.split("@")[0]))
        and (not wanted.flag or wanted.flag in flags or (wanted.flag == "any" and flags))
        and (not wanted.name or holds(run["source_path"], wanted.name))
        and (not wanted.path or run["source_path"] == wanted.path)
        and (not wanted.before_run or run["run_id"] < wanted.before_run)
    )


DAYS = st.sampled_from([START + timedelta(days) for days in range(7)])
CONDITIONS = {
    "since": DAYS,
    "until": DAYS,
    "status": st.sampled_from([("done",), ("rejected", "queued")]),
    "patient": st.sampled_from(["7", "a7", "%"]),
    "eye": st.sampled_from("LR"),
    "camera": st.sampled_from(["zeiss", "CR-2", "CR_2"]),
    "model": st.sampled_from(["icf", "icf@2", "ic"]),
    "flag": st.sampled_from(["any", "too_dark", "few_vessels"]),
    "name": st.sampled_from(PIECES),
    "path": st.sampled_from(PATHS),
    "before_run": st.integers(1, 320),
    "after_run": st.integers(1, 320),
    "issuer": st.sampled_from(["", "North", "Nor"]),
    "whole_camera": st.sampled_from(["", "Canon CR-2", "Canon"]),
    "taken_since": st.dates(date(2015, 2, 28), date(2015, 3, 4)),
    "taken_until": st.dates(date(2015, 2, 28), date(2015, 3, 4)),
    "search": st.sampled_from(["JPG", "a_1", "%", "!", "ПЕТРОВ", "b*jpg", "none"]),
    "photographs": st.just(True),
}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_every_mix_of_filters_finds_what_a_plain_search_would(site, data):
    connection, runs = site
    keys = data.draw(st.lists(st.sampled_from(sorted(CONDITIONS)), max_size=4, unique=True))
    wanted = RunFilter(**{key: data.draw(CONDITIONS[key]) for key in keys})
    expected = [run["run_id"] for run in reversed(runs) if matches(run, wanted)]
    assert list(matching_ids(connection, wanted)) == expected
    assert list(matching_ids(connection, wanted, lowest_first=True)) == expected[::-1]


@pytest.mark.parametrize("piece", PIECES)
def test_a_piece_of_a_name_is_plain_text_in_any_case(site, piece):
    connection, runs = site
    expected = {run["run_id"] for run in runs if holds(run["source_path"], piece)}
    assert set(matching_ids(connection, RunFilter(name=piece))) == expected


def test_two_common_filters_are_merged_in_order(site):
    connection, runs = site
    wanted = RunFilter(status=("done", "queued"), name="jpg", before_run=250)
    expected = [run["run_id"] for run in reversed(runs) if matches(run, wanted)]
    assert list(matching_ids(connection, wanted, limit=20)) == expected[:20]


def test_pages_join_up_without_gap_or_overlap(site):
    connection, _ = site
    wanted, seen = RunFilter(eye="L"), []
    while page := list(matching_ids(connection, wanted, limit=7)):
        seen += page
        wanted = replace(wanted, before_run=page[-1])
    assert seen == list(matching_ids(connection, RunFilter(eye="L")))
