import re

import pytest
from playwright.sync_api import expect

from funduswatch.core.clock import utc_now
from funduswatch.imaging.encode import encode_jpeg
from tests.support.browser import visit
from tests.support.clinic import MARKUP_NAME, photograph
from tests.support.service import until

SCAN = "Lovelace Ada/scan.dcm"
LOADED = "[...document.images].every((image) => image.complete && image.naturalWidth)"


@pytest.fixture(scope="module")
def signed_in(browser, shared_clinic, tmp_path_factory):
    clinic = shared_clinic.copy_to(tmp_path_factory.mktemp("review") / "clinic")
    clinic.sql("UPDATE runs SET received_at = ?", utc_now())
    with visit(browser, clinic) as (page, _, token):
        yield page, clinic, token


def test_today_shows_thumbnails_newest_first_with_flags_and_failures_marked(signed_in):
    page, clinic, _ = signed_in
    page.goto("/")
    shown = [f"run-{run['run_id']}" for run in clinic.audit("--status", "done,rejected")]
    assert [card.get_attribute("id") for card in page.locator(".card").all()] == shown
    until(lambda: page.evaluate(LOADED))
    expect(page.locator(".card.warn", has_text="=1+1.jpg")).to_contain_text("Too dark")
    expect(page.locator(".card.bad")).to_contain_text("named like a picture but holds none")
    expect(page.get_by_role("status")).to_contain_text("The service is not running")
    assert MARKUP_NAME in page.locator(".card h2").all_text_contents()
    page.get_by_role("link", name="1 without a result").click()
    expect(page.locator(".card")).to_have_count(1)
    page.locator(".card a").click()
    expect(page.locator("main")).to_contain_text("Export the photograph from the camera again")


def test_keyboard_alone_goes_from_search_to_a_photograph(signed_in):
    page, _, _ = signed_in
    page.goto("/")

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("[type=search]")
    page.keyboard.type("Lovelace, Ada scan\n")
    page.wait_for_url("**/search?*")
    expect(page.locator(".card")).to_have_count(1)
    tab_to(".card a")
    page.keyboard.press("Enter")
    page.wait_for_url("**/runs/*")
    expect(page.locator("h1")).to_contain_text("Lovelace, Ada")


def test_filters_combine_and_stay_filled_in(signed_in):
    page, _, _ = signed_in
    page.goto("/search")
    page.get_by_label("Patient or file name").fill("P100")
    page.get_by_label(re.compile(r"^\s*Eye")).select_option("R")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".card h2")).to_have_text(["P100"])
    expect(page.get_by_label(re.compile(r"^\s*Eye"))).to_have_value("R")


def test_each_camera_has_a_chart(signed_in):
    page, _, _ = signed_in
    page.goto("/cameras")
    expect(page.locator(".chart h2")).to_have_text(["Camera not recorded", "Cam A"])
    assert page.locator("rect.flagged").first.bounding_box()["height"] > 10


def test_no_page_scrolls_sideways_on_a_phone(signed_in):
    page, clinic, _ = signed_in
    page.set_viewport_size({"width": 375, "height": 700})
    for address in ("/", "/search", "/cameras", f"/runs/{clinic.row(SCAN)['run_id']}"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, address
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_new_capture_appears_by_itself_and_a_lost_server_is_announced(browser, clinic, retina):
    clinic.sql("UPDATE runs SET received_at = ?", utc_now())
    with visit(browser, clinic) as (page, server, _):
        focused = page.locator(f"#run-{clinic.row(SCAN)['run_id']} a")
        focused.focus()
        clinic.drop("fresh.jpg", encode_jpeg(photograph(retina, 420)))
        clinic.serve_once()
        expect(page.locator(".card").first).to_contain_text("fresh.jpg")
        expect(page.locator("#counts")).to_contain_text("6 with a result")
        expect(focused).to_be_focused()
        server.terminate()
        expect(page.get_by_role("alert")).to_contain_text("lost touch")
        assert server.wait() == 0
