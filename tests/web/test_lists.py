"""Today, Search, Cameras and the place in a list, on records that are put straight in."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest

from funduswatch.core.clock import to_timestamp
from funduswatch.core.reasons import Reason
from funduswatch.measures.flags import Flag
from funduswatch.store import accounts, sign_offs
from funduswatch.store.database import Database
from funduswatch.web.access import site_token
from funduswatch.web.position import position
from funduswatch.web.server import create_app
from tests.support.records import add_run
from tests.support.service import Site

NOW = datetime(2027, 3, 10, 12, tzinfo=UTC).astimezone()


class Pages:
    def __init__(self, settings, database):
        self.database, self.app = database, create_app(settings, database, lambda: NOW)
        self.headers = {"Authorization": f"Bearer {site_token(settings)}"}

    def add(self, *runs):
        """Each run is a dict for `add_run`, with `days_ago`. Ids count up from 1."""
        with self.database.write() as connection:
            for run_id, run in enumerate(map(dict, runs), 1):
                received_at = to_timestamp(NOW - timedelta(run.pop("days_ago", 0)))
                run = {"publish": True, "received_at": received_at} | run
                add_run(connection, run_id, **run)
                if "arrival_id" in run and run["publish"] and "status" not in run:
                    query = "UPDATE runs SET is_current = (id = ?) WHERE arrival_id = ?"
                    connection.exec_driver_sql(query, (run_id, run["arrival_id"]))

    def get(self, address, code=200):
        answer = self.app.test_client().get(address, headers=self.headers)
        assert answer.status_code == code
        return answer.text

    def listed(self, address):
        return [int(each) for each in re.findall(r'<li id="run-(\d+)"', self.get(address))]

    def links(self, address, pattern):
        return [unescape(each) for each in re.findall(pattern, self.get(address))]

    def position(self, address):
        parts = urlsplit(address)
        run_id, args = int(parts.path.rpartition("/")[2]), dict(parse_qsl(parts.query))
        with self.app.test_request_context(), self.database.read() as connection:
            return position(connection, run_id, args, NOW)

    def walk(self, address):
        """The id and label of each photograph on the way from this one to the oldest."""
        steps = []
        while address:
            place = self.position(address)
            steps.append((int(re.search(r"/runs/(\d+)", address)[1]), place.label))
            assert not place.older_url or self.position(place.older_url).newer_url == address
            address = place.older_url
        return steps


@pytest.fixture
def pages(tmp_path):
    settings = Site(tmp_path).settings
    with Database(settings.state, "create") as database:
        yield Pages(settings, database)


def test_lists_have_one_card_a_photograph_in_the_order_of_arrival(pages):
    trial, published = {"arrival_id": 2, "publish": False}, {"arrival_id": 1}
    cancelled = {"arrival_id": 2, "status": "skipped", "reason": "cancelled"}
    pages.add({}, {}, {"status": "skipped", "reason": "document"}, trial, published, cancelled)
    assert (pages.listed("/"), pages.listed("/search")) == ([2, 5], [3, 2, 5])
    assert pages.listed("/search?search=eye&before=2") == [5]
    assert pages.listed("/search?all_runs=on") == [6, 5, 4, 3, 2, 1]
    assert pages.listed("/?status=skipped") == [3]
    assert pages.get("/search?all_runs=on").count("<dd>Trial") == 1


def test_search_by_the_date_taken_leaves_out_unknown_dates(pages):
    pages.add({"taken_at": "2015-03-02T23:10:00"}, {}, {"taken_at": "2026-01-01"})
    assert pages.listed("/search?taken_until=2015-03-02") == [1]
    assert pages.listed("/search?taken_since=2015-03-03") == [3]
    assert pages.listed("/search?since=2027-03-01") == [3, 2, 1]
    taken = pages.links("/search", "<dt>Taken</dt><dd>(.*?)</dd>")
    assert taken == ["2026-01-01", "Unknown", "2015-03-02 23:10"]
    assert "whole days" in pages.get("/search?taken_since=2015-03-02T10:00", 400)


def test_every_flag_and_reason_has_its_advice_on_the_card(pages):
    flagged = [{"flags": flag} for flag in (*Flag, "too_dark,glare,disc_too_dark")]
    pages.add(*flagged, *({"status": reason.status, "reason": reason} for reason in Reason))
    both = f"{Flag.TOO_DARK.advice} {Flag.GLARE.advice}"
    advice = pages.links("/search?all_runs=on&status=done", '"advice">(.*?)</p>')
    assert advice[::-1] == [*(flag.advice for flag in Flag), both]
    advice = pages.links("/search?status=skipped,rejected,failed", '"advice">(.*?)</p>')
    assert advice[::-1] == [reason.remedy for reason in Reason]


def test_a_card_shows_its_sign_off(pages):
    pages.add({}, {}, {}, {})
    with pages.database.write() as connection:
        layout = pages.database.layout
        accounts.add_account(connection, layout, "reader", "A Reader", "four plain words", "root")
        (account,) = accounts.list_accounts(connection)
        for run_id, decision in enumerate(sign_offs.Decision, 1):
            run = sign_offs.read_run(connection, run_id)
            sign_offs.sign_off(connection, run, decision, account)
    shown = pages.links("/", r'class="signed \w+">(.*?) by <bdi>reader<')
    assert shown == ["Retake asked for", "Ungradable", "Accepted"]


def test_each_count_of_a_camera_links_to_just_those_photographs(pages):
    cameras = ("Cam", "Cam 2", "cam", " 100% & =x ", None)
    kinds = (
        *({"flags": "too_dark", "days_ago": days} for days in (0, 13, 14)),
        *({"status": status, "reason": "damaged"} for status in ("rejected", "skipped")),
        {"flags": ""},
    )
    arrivals = [{"camera": camera, **kind} for camera in cameras for kind in kinds]
    trial = {"arrival_id": 6, "publish": False, "camera": "Cam", "flags": "glare"}
    mended = {"arrival_id": 7, "camera": "Cam 2", "flags": ""}
    pages.add(*arrivals, trial, mended)
    links = re.findall(r'href="(/search\?[^"]+)"><strong>(\d+)', pages.get("/cameras?days=14"))
    assert [int(count) for _, count in links] == [3, 2, 1] * 4 + [3, 1, 1]
    for address, count in links:
        assert len(pages.listed(unescape(address))) == int(count), address


def test_older_and_newer_stay_in_the_list_that_was_opened(pages):
    left, right = {"eye": "L"}, {"eye": "R"}
    pages.add(left | {"days_ago": 3}, left, right, left, left | {"arrival_id": 2}, right)
    first = pages.links("/search?eye=L", 'class="open" href="(.*?)"')[0]
    assert pages.walk(first) == [(4, "1 of 3"), (5, "2 of 3"), (1, "3 of 3")]
    first = pages.links("/", 'class="open" href="(.*?)"')[0]
    assert pages.walk(first) == [(6, "1 of 4"), (4, "2 of 4"), (3, "3 of 4"), (5, "4 of 4")]
    outside = pages.position("/runs/3?list=search&eye=L")
    assert (outside.label, outside.older_url) == ("", "/runs/5?list=search&eye=L")
    assert pages.position("/runs/2").label == "4 of 5"


def test_a_patients_photographs_follow_the_date_taken_within_one_issuer(pages):
    own = {"patient_id": "4711"}
    dates = [own | {"taken_at": taken} for taken in ("2026-01-01", None, "2015-01-01")]
    pages.add(*dates, own | {"issuer": "North"}, {"patient_id": "47110"})
    assert pages.walk("/runs/1?patient=4711") == [(1, "1 of 3"), (3, "2 of 3"), (2, "3 of 3")]
    assert pages.walk("/runs/4?patient=4711&issuer=North") == [(4, "1 of 1")]
    links = pages.links("/search?search=4711&issuer=North", 'class="patient" href="(.*?)"')
    assert links == ["/patient?id=4711&issuer=North"]


def test_a_long_list_is_counted_only_so_far_and_the_way_back_finds_the_card(pages):
    pages.add(*[{}] * 1002)
    labels = [pages.position(f"/runs/{run_id}").label for run_id in (1002, 3, 2)]
    assert labels == ["1 of over 1,000", "1,000 of over 1,000", "One of over 1,000"]
    for run_id in (955, 954, 1):
        address, card = pages.position(f"/runs/{run_id}").list_url.split("#")
        assert f'id="{card}"' in pages.get(address)
