"""Today, Search and Cameras, used in Chromium as staff would."""

import re

import pytest
from playwright.sync_api import expect

from funduswatch.core.clock import utc_now
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from funduswatch.measures.flags import Flag
from tests.support.browser import LOADED, visit
from tests.support.clinic import MARKUP_NAME, photograph
from tests.support.service import until

SCAN = "Lovelace Ada/scan.dcm"
LONG_ID, LONG_CAMERA = "AB-1001-" + "0123456789" * 4, "Wide" * 15
# Each element that sticks out of the window or of its card or panel, or whose text is cut.
SPILLING = """() => [...document.querySelectorAll("body *")].filter((element) => {
  const box = element.getBoundingClientRect();
  const frame = (element.parentElement.closest(".card, .panel") ?? document.body)
    .getBoundingClientRect();
  const isCut = element.matches("h1, h2, p, dd, a") && element.clientWidth
    && element.scrollWidth > element.clientWidth + 1;
  return box.width && (isCut || box.right > frame.right + 1 || box.left < frame.left - 1);
}).map((element) => element.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def busy_clinic(shared_clinic, retina, tmp_path_factory):
    clinic = shared_clinic.copy_to(tmp_path_factory.mktemp("review") / "clinic")
    clinic.sql("UPDATE runs SET received_at = ?", utc_now())
    whole = encode_jpeg(photograph(retina, 420))
    clinic.drop("Smith John/OS.jpg", whole[: len(whole) // 2])
    clinic.drop("Smith Jane/OS.jpg", encode_jpeg(photograph(retina, 424)))
    long = sample_dicom(photograph(retina, 428), LONG_ID, "O'Brien^Jose\u0301", LONG_CAMERA)
    clinic.drop("long.dcm", long)
    clinic.serve_once()
    return clinic, whole


@pytest.fixture(scope="module")
def signed_in(browser, busy_clinic):
    with visit(browser, busy_clinic[0]) as (page, _, _):
        yield page


@pytest.fixture
def page(signed_in):
    yield signed_in
    signed_in.unroute_all()
    signed_in.set_viewport_size({"width": 1280, "height": 720})


def field(page, label):
    return page.get_by_label(re.compile(rf"^\s*{label}"))


def search(page, text=None):
    if text is not None:
        field(page, "Patient or file name").fill(text)
    with page.expect_navigation():
        page.get_by_role("button", name="Search").click()


def test_today_shows_cards_newest_first_that_differ_and_say_what_to_do(page, busy_clinic):
    page.goto("/")
    runs = busy_clinic[0].audit("--status", "done,rejected,waiting")
    shown = [card.get_attribute("id") for card in page.locator(".card").all()]
    assert shown == [f"run-{run['run_id']}" for run in runs]
    until(lambda: page.evaluate(LOADED))
    expect(page.locator(".card.warn", has_text="=1+1.jpg")).to_contain_text(Flag.TOO_DARK.advice)
    expect(page.get_by_role("status")).to_contain_text("The service is not running")
    headings = page.locator(".card h2").all_text_contents()
    assert {MARKUP_NAME, "Smith John/OS.jpg", "Smith Jane/OS.jpg"} <= set(headings)
    page.get_by_role("link", name="1 without a result").click()
    expect(page.locator(".card")).to_contain_text("named like a picture but holds none")
    expect(page.locator(".card")).to_contain_text("Export the photograph from the camera again")


def test_keyboard_alone_opens_a_photograph_and_back_returns_to_its_card(page):
    page.goto("/")

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("[type=search]")
    page.keyboard.type("Lovelace, Ada\n")
    page.wait_for_url("**/search?*")
    expect(page.locator(".card")).to_have_count(3)
    for link, address in ((".open", "**/runs/*"), (".patient", "**/patient?*")):
        tab_to(f".card:nth-child(2) {link}")
        page.keyboard.press("Enter")
        page.wait_for_url(address)
        page.go_back()
        expect(page.locator(f".card:nth-child(2) {link}")).to_be_focused()


@pytest.mark.parametrize("text", ["ab 1001", "O\N{RIGHT SINGLE QUOTATION MARK}Brien Jos\u00e9"])
def test_a_patient_from_a_dicom_header_is_found_as_people_type(page, text):
    page.goto("/search")
    search(page, text)
    expect(page.locator(".card .patient")).to_have_text([f"Patient {LONG_ID}"])


def test_filters_combine_and_agree_with_the_rows_after_back(page):
    page.goto("/search")
    search(page, "P100")
    field(page, "Eye").select_option("R")
    search(page)
    expect(page.locator(".card h2")).to_have_text(["P100"])
    expect(field(page, "Eye")).to_have_value("R")
    page.go_back()
    expect(page.locator(".card")).to_have_count(4)
    expect(field(page, "Eye")).to_have_value("")
    page.go_back()
    expect(field(page, "Patient or file name")).to_have_value("")


def test_a_page_that_the_browser_kept_whole_forgets_what_was_typed_next(page):
    page.goto("/search?eye=R")
    field(page, "Eye").select_option("L")
    # This Chromium keeps no page that forbids caching, but other browsers do.
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    expect(field(page, "Eye")).to_have_value("R")


def test_older_stays_in_the_list_and_the_way_back_leads_to_that_card(page):
    page.goto("/search?search=smith")
    page.locator(".card .open").first.click()
    expect(page.get_by_role("link", name="1 of 2")).to_be_visible()
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="2 of 2").click()
    expect(page.locator(".card")).to_have_count(2)
    expect(page.locator(".card .open").last).to_be_focused()


def test_a_search_from_one_patients_list_finds_another(page):
    page.goto("/search?patient=P100&issuer=North")
    search(page, "Jane")
    expect(page.locator(".card h2")).to_have_text(["Smith Jane/OS.jpg"])


@pytest.mark.parametrize(
    "query", ["since=7d", "status=done%2Cqueued", "eye=left", "camera=cam", "all_runs=on"]
)
def test_a_filter_in_the_address_is_in_view_and_outlasts_a_search(page, query):
    page.goto(f"/search?{query}")
    expect(page.locator(f"[name={query.partition('=')[0]}]")).to_be_visible()
    search(page)
    assert query in page.url


def test_the_camera_with_most_flags_stands_out_and_leads_to_them(page):
    page.goto("/cameras?days=14")
    expect(page.locator(".chart")).to_have_count(3)
    worst = page.locator(".chart").first
    expect(worst.locator("header")).to_contain_text(re.compile("not recorded.*Most flags"))
    assert worst.locator("rect.flagged").bounding_box()["height"] > 10
    link = worst.get_by_role("link", name="flagged")
    count = int(link.locator("strong").inner_text())
    link.click()
    expect(page.locator(".card.warn")).to_have_count(count)
    expect(page.locator(".card")).to_have_count(count)
    expect(field(page, "Camera").locator(":checked")).to_have_text("Not recorded")


def test_nothing_is_cut_or_spills_at_any_width(page):
    for address in ("/", "/search?since=2020-01-01", f"/search?patient={LONG_ID}", "/cameras"):
        page.goto(address)
        for width in (320, 375, 441, 768, 901, 1400):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(SPILLING) == [], (address, width)
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_thumbnail_that_could_not_load_says_so_and_recovers(page):
    page.route("**/thumbnail.jpg", lambda route: route.abort())
    page.goto("/search?search=Jane")
    expect(page.locator(".card")).to_contain_text("Could not load")
    page.unroute_all()
    until(lambda: page.evaluate(LOADED))
    expect(page.locator(".card")).not_to_contain_text("Could not load")


def test_half_a_file_is_warned_of_until_it_is_whole_and_a_lost_server_is_in_view(
    browser, busy_clinic, tmp_path
):
    clinic, whole = busy_clinic[0].copy_to(tmp_path / "clinic"), busy_clinic[1]
    with visit(browser, clinic, viewport={"width": 700, "height": 500}) as (page, server, _):
        half = page.locator(".card", has_text="Smith John")
        expect(half).to_have_class("card warn")
        expect(half).to_contain_text(re.compile("copy has stopped.*export the photo", re.DOTALL))
        other = page.context.new_page()
        other.goto(half.locator(".open").get_attribute("href"))
        expect(other.locator("main")).to_contain_text("The copy has stopped")
        focused = page.locator(f"#run-{clinic.row(SCAN)['run_id']} .open")
        focused.focus()
        clinic.drop("Smith John/OS.jpg", whole)
        clinic.drop("fresh.txt", b"not a picture")
        clinic.serve_once()
        expect(half.locator("img")).to_be_attached()
        expect(page.locator("#counts")).to_contain_text(re.compile("8 with a.*2 skip", re.DOTALL))
        expect(other.locator("#stage")).to_be_visible()
        expect(focused).to_be_focused()
        page.keyboard.press("End")
        until(lambda: page.evaluate("scrollY") > 500)
        expect(page.get_by_text("The service is not running")).to_be_in_viewport(ratio=1)
        server.terminate()
        expect(page.get_by_role("alert")).to_contain_text("lost touch")
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        assert server.wait() == 0
