"""A patient's page and two visits in Chromium, and what pages say of records that are put in."""

import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from funduswatch.imaging.decode import decode_image
from funduswatch.store import patients
from funduswatch.store.comparisons import read_comparison
from funduswatch.store.database import Database
from funduswatch.web.access import site_token
from funduswatch.web.patient import PAGE_PHOTOGRAPHS
from tests.support.accounts import review_app
from tests.support.browser import LOADED, visit
from tests.support.follow_up import (
    DARK,
    FIRST,
    MISFILED,
    RIGHT,
    SECOND,
    THIRD,
    TWINS,
    UNDATED,
    run_id,
    run_url,
)
from tests.support.records import add_run
from tests.support.service import until


@pytest.fixture(scope="module")
def page(browser, follow_up, tmp_path_factory):
    with visit(browser, follow_up.copy_to(tmp_path_factory.mktemp("p") / "clinic")) as (page, _, _):
        yield page


@pytest.fixture
def clinic(follow_up, tmp_path):
    return follow_up.copy_to(tmp_path / "clinic")


@pytest.fixture
def get(clinic):
    headers = {"Authorization": f"Bearer {site_token(clinic.settings)}"}

    def get(address, code=200):
        answer = app.test_client().get(address, headers=headers)
        assert answer.status_code == code
        return answer.text if answer.mimetype == "text/html" else answer.data

    with review_app(clinic) as app:
        yield get


def test_visits_go_by_the_date_taken_with_unknown_dates_apart_and_copies_once(page, follow_up):
    page.goto(run_url(follow_up, FIRST))
    page.get_by_role("link", name="Patient P1").click()
    days = ["2026-03-01", "2025-03-01", "2024-03-01", "Date taken not known"]
    expect(page.locator(".visit h2")).to_have_text(days)
    order = (RIGHT, MISFILED, THIRD, SECOND, FIRST, UNDATED)
    cards = [card.get_attribute("id") for card in page.locator(".shot").all()]
    assert cards == [f"run-{run_id(follow_up, name)}" for name in order]
    expect(page.locator(".shot").nth(1)).to_contain_text("Not charted: it may be of another eye")
    expect(page.locator(".shot").nth(2)).to_contain_text("Received 2 times")
    expect(page.locator(".eye-summary h2")).to_have_text(["Right eye", "Left eye"])
    points = page.get_by_role("group", name="Tortuosity at each visit").locator("a")
    charted = [point.get_attribute("href") for point in points.all()]
    assert charted == [f"{run_url(follow_up, n)}?patient=P1" for n in (FIRST, SECOND, THIRD)]
    page.locator(".shot a").nth(3).click()
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".identity")).to_contain_text("2024-03-01")
    expect(page.locator(".place")).to_have_text(re.compile(r"\d of \d in Patient"))


def test_changes_are_of_the_later_visit_against_the_earlier(page, follow_up):
    page.goto("/patient?id=P1")
    rows = page.locator(".changes tbody tr")
    pairs = [(SECOND, THIRD), (FIRST, SECOND), (FIRST, THIRD)]
    expect(rows).to_have_count(len(pairs))
    with Database(follow_up.state, "read") as database, database.read() as connection:
        for row, pair in zip(rows.all(), pairs, strict=True):
            assert row.locator("a").get_attribute("href") == run_url(follow_up, *pair)
            found = read_comparison(connection, *(run_id(follow_up, name) for name in pair))
            change = found.changes["vein_calibre"]
            text = row.locator("td").nth(1).inner_text().replace("\N{MINUS SIGN}", "-")
            shown = [float(number) / 100 for number in re.findall(r"-?\d+\.\d+", text)]
            assert shown == pytest.approx([change.fraction, change.margin_fraction], abs=0.00051)


def test_two_visits_are_aligned_and_share_one_zoom(page, follow_up):
    page.goto("/patient?id=P1")
    page.get_by_role("link", name="Compare visits").click()
    page.get_by_label("From").select_option(str(run_id(follow_up, FIRST)))
    page.get_by_role("button", name="Compare").click()
    expect(page).to_have_url(re.compile(f"{run_url(follow_up, FIRST, THIRD)}$"))
    until(lambda: page.evaluate(LOADED))
    expect(page.locator(".pair-changes dd")).to_have_text([re.compile(r"\d%\s±\s\d")] * 4)

    def detail(address):
        green = decode_image(page.request.get(address).body()).rgb[150:450, 150:450, 1] * 1.0
        return (cv2.GaussianBlur(green, (0, 0), 1) - cv2.GaussianBlur(green, (0, 0), 5)).ravel()

    pictures = page.locator(".stage img").all()
    first, aligned = (detail(picture.get_attribute("src")) for picture in pictures)
    as_taken = detail(f"{run_url(follow_up, THIRD)}/photograph.jpg")
    assert np.corrcoef(first, aligned)[0, 1] > 0.95 and np.corrcoef(first, as_taken)[0, 1] < 0.3

    fitted = [picture.bounding_box() for picture in pictures]
    page.locator(".stage").last.dblclick(position={"x": 100, "y": 100})
    for picture, before in zip(pictures, fitted, strict=True):
        box = picture.bounding_box()
        assert (box["x"], box["width"]) == pytest.approx(
            (before["x"] - 200, 3 * before["width"]), abs=3
        )


@pytest.mark.parametrize("motion", ["no-preference", "reduce"])
def test_they_flicker_in_place_but_only_by_hand_with_reduced_motion(page, follow_up, motion):
    page.emulate_media(reduced_motion=motion)
    page.goto(run_url(follow_up, FIRST, THIRD))
    page.get_by_role("button", name="Flicker").click()
    one, other = page.locator(".stage").all()
    assert one.bounding_box() == other.bounding_box()
    caption = page.locator("figcaption:visible")
    if motion == "reduce":
        page.wait_for_timeout(1000)
        expect(page.get_by_role("button", name="Play")).to_be_visible()
        assert "2024-03-01" in caption.inner_text()
    else:
        for day in ("2026-03-01", "2024-03-01"):
            until(lambda day=day: day in caption.inner_text())
        page.get_by_role("button", name="Pause").click()
    until(lambda: page.evaluate(LOADED))
    before = caption.inner_text(), page.locator("#pair").screenshot(mask=[caption])
    page.get_by_role("button", name="Swap").click()
    assert caption.inner_text() != before[0]
    assert page.locator("#pair").screenshot(mask=[caption]) != before[1]


@pytest.mark.parametrize("width", [320, 768, 1400])
def test_nothing_spills_at_any_width(page, follow_up, width):
    page.set_viewport_size({"width": width, "height": 800})
    for address in ("/patient?id=P1", run_url(follow_up, FIRST, THIRD), run_url(follow_up, FIRST)):
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == width, address


def test_only_results_of_one_patient_are_compared(get, clinic):
    clinic.sql("UPDATE identifiers SET patient_issuer = 'north' WHERE source_path = ?", SECOND)
    for pair in ((FIRST, TWINS[0]), (FIRST, SECOND), (DARK, DARK), (FIRST, DARK)):
        get(run_url(clinic, *pair), 404)
        get(f"{run_url(clinic, *pair)}/aligned.jpg", 404)
    for other in (0, 999, 2**63):
        get(f"{run_url(clinic, FIRST)}/compare/{other}", 404)
    assert "2025-03-01" not in get("/patient?id=P1")
    assert re.findall(r"<h2>(\S+)</h2>", get("/patient?id=P1&issuer=north")) == ["2025-03-01"]
    for query in ("", "id=P", "id=P1&issuer=south", "id=%00"):
        get(f"/patient?{query}", 404)


def test_photographs_that_cannot_be_aligned_say_why_and_show_no_change(get, clinic):
    clinic.sql("DELETE FROM comparisons")
    clinic.sql("DELETE FROM vessel_maps WHERE run_id = ?", run_id(clinic, SECOND))
    for other, why in ((SECOND, "no map of its vessels"), (MISFILED, "not look like the same eye")):
        text = get(run_url(clinic, FIRST, other))
        assert "cannot be aligned" in text and why in text
        assert not re.search("±|Flicker|aligned.jpg", text)
        get(f"{run_url(clinic, FIRST, other)}/aligned.jpg", 404)


def test_hundreds_of_photographs_are_paged_and_those_without_a_side_are_not_charted(get, clinic):
    with Database(clinic.state) as database, database.write() as connection:
        for number in range(100, 400):
            day, eye = f"{1700 + number}-05-06", (None, "L", "R")[number % 3]
            add_run(connection, number, "a.jpg", "P9", f"Doe^J{number % 2}", taken_at=day, eye=eye)
    seen, address = [], "/patient?id=P9"
    while address:
        text = get(address.replace("&amp;", "&").partition("#")[0])
        seen.append([int(number) for number in re.findall(r'<li id="run-(\d+)"', text)])
        address = next(iter(re.findall(r'href="([^"]+)" rel="next"', text)), None)
    assert max(map(len, seen)) == PAGE_PHOTOGRAPHS
    assert [number for part in seen for number in part] == list(range(399, 99, -1))
    assert "may be of either eye" in text and "also came with another name" in text


def test_an_id_with_too_many_runs_for_one_patient_is_refused(get, clinic, monkeypatch):
    count = len(clinic.rows("*P1_*"))
    for most, code in ((count, 200), (count - 1, 422)):
        monkeypatch.setattr(patients, "MOST_RUNS", most)
        assert ("hardly one patient" in get("/patient?id=P1", code)) == (code == 422)
        get(f"{run_url(clinic, FIRST)}?patient=P1", code)


def test_a_result_without_landmarks_or_pictures_still_shows(get, clinic):
    run, address = run_id(clinic, FIRST), run_url(clinic, FIRST)
    clinic.sql("DELETE FROM outputs WHERE run_id = ? AND name GLOB '[ads]*'", run)
    clinic.sql(
        "UPDATE results SET metadata = json_remove(metadata, '$.anatomy', '$.unmeasured'),"
        "measurements = json_object('calibre_median_px', 4.2, 'tortuosity_ratio', 1.05)"
        "WHERE run_id = ?",
        run,
    )
    text = get(address)
    assert re.findall(r'data-shows="(\w+)"', text) == ["vessels"]
    assert "4.2 px" in text and "made without the disc" in text and "Not measured" not in text
    layer = cv2.imdecode(np.frombuffer(get(f"{address}/vessels.png"), np.uint8), -1)
    assert np.array_equal(layer[..., 3], cv2.imread(str(clinic.output(FIRST, "mask.png")), 0))
    assert "measurements version 1" in get("/patient?id=P1")

    clinic.sql("UPDATE runs SET original_kept = 0 WHERE id = ?", run)
    assert re.search(r'id="photograph"[^>]+src="[^"]+overlay.jpg', get(address))
    assert get(f"{address}/shown.jpg") == get(f"{address}/overlay.jpg")
    get(f"{address}/thumbnail.jpg")
    clinic.sql("INSERT INTO expired_results VALUES (?)", run)
    assert "The pictures have expired" in get(address) and "4.2 px" in get(address)
    get(f"{address}/thumbnail.jpg", 404)


def test_a_reprocessed_photograph_links_to_its_other_results_by_date_and_kind(get, clinic):
    first = run_id(clinic, FIRST)
    clinic.sql("UPDATE runs SET is_current = 0 WHERE id = ?", first)
    with Database(clinic.state) as database, database.write() as connection:
        for number, is_published in ((100, False), (101, True)):
            add_run(
                connection,
                number,
                arrival_id=first,
                publish=is_published,
                is_current=is_published,
                finished_at=f"2027-02-{number - 90}T12:00:00.000Z",
            )
    text = get(f"/runs/{first}")
    links = re.findall(r'href="/runs/(\d+)">([\d-]+) [\d:]+, ([a-z, ]+) \(', text)
    assert links == [("100", "2027-02-10", "trial"), ("101", "2027-02-11", "published, current")]
    assert "A later result has replaced this one" in text
    assert "This is a trial" in get("/runs/100")
