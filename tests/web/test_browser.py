import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from funduswatch.core.clock import utc_now
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.encode import encode_jpeg
from tests.support.browser import chromium, review_server
from tests.support.clinic import MARKUP_NAME, photograph
from tests.support.machine import need
from tests.support.service import until

SCAN = "Lovelace Ada/scan.dcm"
LOADED = "[...document.images].every((image) => image.complete && image.naturalWidth)"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as browser:
        yield browser


@contextmanager
def visit(browser, clinic):
    with review_server(clinic) as (server, address, token):
        with browser.new_context(base_url=address) as context:
            page = context.new_page()
            mishaps = []
            page.on("pageerror", mishaps.append)
            page.on("dialog", mishaps.append)
            page.on("request", lambda r: r.url.startswith(address) or mishaps.append(r.url))
            page.on("console", lambda m: "Content Security" in m.text and mishaps.append(m.text))
            page.goto(f"/?token={token}")
            yield page, server, token
        assert mishaps == []


@pytest.fixture(scope="module")
def signed_in(browser, shared_clinic, tmp_path_factory):
    clinic = shared_clinic.copy_to(tmp_path_factory.mktemp("review") / "clinic")
    clinic.sql("UPDATE runs SET received_at = ?", utc_now())
    with visit(browser, clinic) as (page, _, token):
        yield page, clinic, token


def vessel_coloured_share(page):
    rgb = decode_image(page.locator("#stage").screenshot()).rgb.astype(np.int16)
    return np.mean(rgb[..., 2] > rgb[..., 0] + 30)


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


def test_a_run_shows_its_main_measurements_and_the_rest_on_request(signed_in):
    page, clinic, _ = signed_in
    page.goto(f"/runs/{clinic.row(SCAN)['run_id']}")
    expect(page.get_by_text("Temporal AVR")).to_be_visible()
    assert page.locator(".numbers dt:visible").count() <= 10
    page.get_by_text("More measurements").click()
    expect(page.get_by_text("Vein calibre, zone B")).to_be_visible()


def test_keyboard_alone_goes_from_search_to_a_zoomed_image_without_its_overlay(signed_in):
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
    expect(page.locator("aside")).to_contain_text(re.compile(r"Vessel density\s*\d+\.\d%"))

    with_vessels = vessel_coloured_share(page)
    tab_to("#opacity")
    page.keyboard.press("Home")
    assert vessel_coloured_share(page) < with_vessels / 10
    page.keyboard.press("v")
    expect(page.locator("#opacity")).to_have_value("100")

    fitted = page.locator("#overlay").bounding_box()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("+")
    page.keyboard.press("ArrowRight")
    zoomed = page.locator("#overlay").bounding_box()
    assert zoomed["width"] == pytest.approx(1.5 * fitted["width"])
    assert zoomed["x"] == pytest.approx(fitted["x"] - fitted["width"] / 4 - 80)
    assert page.locator("#photograph").bounding_box() == zoomed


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


def test_signing_out_and_in_again_by_the_form(signed_in):
    page, _, token = signed_in
    page.goto("/")
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token is not right.")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(6)
    assert token not in page.url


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
