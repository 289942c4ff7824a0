"""One photograph's page in Chromium: layers, touch, missing pictures and printing."""

import csv
import io
import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.masks import decode_mask
from funduswatch.measures.flags import Flag
from funduswatch.store.corrections import correct
from funduswatch.store.database import Database
from tests.support.accounts import add_user, hidden_fields, review_app, signed_in
from tests.support.browser import LOADED, visit
from tests.support.follow_up import DARK, FIRST, MISFILED, SECOND, TWINS, run_id, run_url
from tests.support.service import until
from tests.support.shots import SIDE_PX

PHONE = {"width": 320, "height": 568}


@pytest.fixture(scope="module")
def opened(browser, follow_up, tmp_path_factory):
    """Tests may spoil this copy's files, each its own."""
    clinic = follow_up.copy_to(tmp_path_factory.mktemp("viewer") / "clinic")
    with visit(browser, clinic, has_touch=True) as (page, _, _):
        yield page, clinic


@pytest.fixture
def clinic(opened):
    return opened[1]


@pytest.fixture
def page(opened):
    page = opened[0]
    page.set_viewport_size({"width": 1280, "height": 800})
    yield page
    page.unroute_all()


def show(page, clinic, name):
    page.goto(run_url(clinic, name))
    until(lambda: page.evaluate(LOADED))


def seen_at(page, xy):
    """The colours on the screen at (N, 2) pixels of the photograph."""
    rgb = decode_image(page.locator("#stage").screenshot()).rgb.astype(int)
    size = np.array(rgb.shape[1::-1])
    x, y = ((np.array(xy) + 0.5 - SIDE_PX / 2) * size.min() / SIDE_PX + size / 2).astype(int).T
    return rgb[y, x]


def blue_share(page, xy):
    red, _, blue = seen_at(page, xy).T
    return np.mean(blue > red + 30)


def yellow_share(page, xy):
    red, green, blue = seen_at(page, xy).T
    return np.mean((green > 0.8 * red) & (green > blue + 90))


def test_each_layer_lies_on_its_vessels_and_has_its_own_switch(page, clinic):
    show(page, clinic, FIRST)
    classes = decode_image(clinic.output(FIRST, "artery_vein.png").read_bytes()).rgb
    arteries, veins = (np.argwhere(classes[..., channel])[:, ::-1] for channel in (0, 2))
    assert yellow_share(page, arteries) > 0.6 < blue_share(page, veins)
    page.get_by_label("Veins").uncheck()
    assert yellow_share(page, arteries) > 0.6 and blue_share(page, veins) == 0
    page.keyboard.press("v")
    assert yellow_share(page, arteries) < 0.02


def test_the_disc_the_fovea_and_the_zones_lie_where_the_result_has_them(page, clinic):
    show(page, clinic, FIRST)
    anatomy = json.loads(clinic.output(FIRST, "result.json").read_text())["anatomy"]
    stage = page.locator("#stage").bounding_box()
    scale = stage["height"] / SIDE_PX
    rings = page.locator(".ink [data-layer=zones] circle")
    expect(rings.first).to_be_hidden()
    page.get_by_label("Zones").check()
    disc, fovea = (page.locator(f".ink [data-layer={name}]") for name in ("disc", "fovea"))
    boxes = [each.evaluate("(e) => e.getBoundingClientRect()") for each in (disc, *rings.all())]
    widths = np.array([1, 2, 3, 5]) * anatomy["disc"]["diameter_px"] * scale
    assert [box["width"] for box in boxes] == pytest.approx(widths, abs=3)
    for name, mark in (("disc", disc), ("fovea", fovea)):
        box = mark.bounding_box()
        for axis, side in (("x", "width"), ("y", "height")):
            from_centre = box[axis] + box[side] / 2 - stage[axis] - stage[side] / 2
            wanted = (anatomy[name][f"{axis}_px"] + 0.5 - SIDE_PX / 2) * scale
            assert from_centre == pytest.approx(wanted, abs=1)


def test_the_vessels_that_gave_the_equivalents_stand_out_from_the_others(page, clinic):
    show(page, clinic, FIRST)
    shown = page.locator(".readings dt").nth(1).inner_text()
    name = {"CRVE": "crve", "Temporal CRVE": "crve_temporal"}[shown]
    table = list(csv.DictReader(io.StringIO(clinic.output(FIRST, "segments.csv").read_text())))
    lines = " ".join(row["centre_line_px"] for row in table if name in row["equivalents"].split())
    points = np.array(lines.split(), float).reshape(-1, 2)
    page.get_by_label("Veins").uncheck()
    assert blue_share(page, points) == 0
    page.get_by_label("CRAE and CRVE vessels").check()
    assert blue_share(page, points) > 0.8
    everything = np.argwhere(decode_mask(clinic.output(FIRST, "mask.png").read_bytes()))[:, ::-1]
    assert blue_share(page, everything) < 0.3


def test_it_leads_with_a_few_explained_measurements_and_says_what_is_not_known(page, clinic):
    show(page, clinic, FIRST)
    expect(page.locator(".identity")).to_contain_text("Taken 2024-03-01 (from the file's path)")
    expect(page.locator(".readings > div")).to_have_count(5)
    expect(page.locator(".readings")).to_contain_text(re.compile(r"AVR\s*\d\.\d{3}\s*Arteries' w"))
    expect(page.get_by_text("No scale is known")).to_be_visible()
    page.get_by_text("More measurements").click()
    expect(page.get_by_text("Vein calibre, zone B")).to_be_visible()
    clinic.sql("UPDATE runs SET eye = NULL WHERE id = ?", run_id(clinic, DARK))
    show(page, clinic, DARK)
    unknown = ["Patient not known", "Eye not known", "Date taken not known"]
    expect(page.locator(".identity li")).to_have_text(unknown)
    flags = [Flag(flag) for flag in clinic.rows(DARK)[0]["flags"].split(",")]
    expect(page.locator(".what-to-do")).to_have_text([flag.advice for flag in flags])


def test_flags_about_other_photographs_lead_to_them(page, clinic):
    show(page, clinic, TWINS[0])
    page.get_by_role("link", name="Under patient P3").click()
    expect(page).to_have_url(re.compile(f"{run_url(clinic, TWINS[1])}$"))
    show(page, clinic, MISFILED)
    page.get_by_role("link", name="side by side").first.click()
    expect(page.locator("main")).to_contain_text("They do not look like the same eye")


def test_after_the_slider_the_arrow_keys_move_the_picture(page, clinic):
    show(page, clinic, FIRST)
    slider, picture = page.locator("#opacity"), page.locator("#photograph")
    slider.focus()
    page.keyboard.press("ArrowLeft")
    expect(slider).to_have_value("95")
    fitted = picture.bounding_box()
    page.keyboard.press("+")
    for presses, use in enumerate((slider.focus, slider.click), 1):
        use()
        value = slider.input_value()
        page.keyboard.press("ArrowRight")
        wanted = fitted["x"] - fitted["width"] / 4 - 80 * presses
        assert picture.bounding_box()["x"] == pytest.approx(wanted, abs=1)
        expect(slider).to_have_value(value)
    assert page.locator("#overlay").bounding_box() == picture.bounding_box()
    page.get_by_role("searchbox").press_sequentially("v0-+")
    expect(page.get_by_role("searchbox")).to_have_value("v0-+")


def test_on_a_phone_flags_come_first_a_pinch_zooms_the_picture_and_a_finger_moves_it(page, clinic):
    page.set_viewport_size(PHONE)
    show(page, clinic, DARK)
    expect(page.locator(".flag").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.locator("#stage").evaluate("(stage) => stage.scrollIntoView()")
    screen = page.context.new_cdp_session(page)

    def touch(*moments):
        page.screenshot()  # The browser learns who takes a touch only with the next frame.
        for number, fingers in enumerate((*moments, ())):
            kind = "touchEnd" if not fingers else "touchMove" if number else "touchStart"
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    top = page.evaluate("scrollY")
    touch(*([(160, 150 - reach), (160, 150 + reach)] for reach in range(30, 91, 20)))
    expect(page.locator("#zoom")).to_have_text("3\N{MULTIPLICATION SIGN}")
    before = page.locator("#photograph").bounding_box()
    touch(*([(x, x)] for x in range(100, 161, 20)))
    until(lambda: page.locator("#photograph").bounding_box()["y"] > before["y"] + 59)
    assert page.evaluate("[visualViewport.scale, scrollY]") == [1, top]
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#zoom")).to_contain_text("1")
    page.locator("#stage").evaluate("(stage) => stage.scrollIntoView()")
    touch(*([(160, y)] for y in range(240, 99, -20)))
    until(lambda: page.evaluate("scrollY") > top + 50)


def test_a_lost_connection_is_told_from_a_lost_picture_and_can_be_retried(page, clinic):
    page.route(re.compile(r"/runs/\d+/"), lambda route: route.abort())
    page.goto(run_url(clinic, FIRST))
    expect(page.locator(".unloaded")).to_contain_text("Could not load")
    expect(page.locator(".alerts .notice:visible")).to_have_count(0)
    with page.expect_request("**/photograph.jpg"):
        page.get_by_role("button", name="Retry").click()
    page.unroute_all()
    until(lambda: page.evaluate(LOADED))
    expect(page.locator(".unloaded")).to_have_count(0)
    expect(page.get_by_label("Veins")).to_be_checked()


def test_what_is_left_is_shown_when_the_result_or_the_original_is_gone(page, clinic):
    name, thumbnail = TWINS[1], f"{run_url(clinic, TWINS[1])}/thumbnail.jpg"
    shutil.rmtree(clinic.output(name, ""))
    page.goto(run_url(clinic, name))
    expect(page.locator(".alerts .notice:visible")).to_have_text(re.compile("has left the outbox"))
    expect(page.get_by_label("Veins")).to_be_disabled()
    expect(page.locator("#photograph")).to_be_visible()
    expect(page.locator(".ink [data-layer=disc]")).to_be_visible()
    assert decode_image(page.request.get(thumbnail).body()).rgb.shape == (400, 400, 3)

    clinic.original(name).unlink()
    page.reload()
    expect(page.locator(".unloaded")).to_have_text("No longer stored")
    page.goto(run_url(clinic, TWINS[0]))
    expect(page.locator(".alerts .notice:visible")).to_have_text(re.compile("no longer stored"))
    expect(page.locator("#photograph")).to_have_attribute("src", re.compile("overlay.jpg"))
    expect(page.locator("#photograph")).to_be_visible()


def test_corrections_are_listed_with_who_and_why(page, clinic):
    with Database(clinic.state) as database:
        for changes in ({"taken_at": "2025-04-02"}, {"eye": "R"}):
            with database.write() as connection:
                correct(connection, run_id(clinic, SECOND), changes, "ann", "<b>Typo</b>")
    page.goto(run_url(clinic, SECOND))
    expect(page.locator(".identity")).to_contain_text("Taken 2025-04-02 (corrected)")
    expect(page.locator(".corrections li")).to_have_text(
        [
            re.compile(r"by ann\s+Date changed from 2025-03-01 to 2025-04-02.\s+Why: <b>Typo</b>"),
            re.compile(r"by ann\s+Eye changed from L to R.\s+Why"),
        ]
    )


@contextmanager
def as_printed(page):
    """The page's text as it is laid out for paper. Printing a PDF would end this layout."""
    page.emulate_media(media="print")
    try:
        expect(page.locator("footer")).to_be_visible()
        yield page.locator("body").inner_text()
    finally:
        page.emulate_media(media="null")


def sheets(page, paper):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format=paper, print_background=True)))


def test_the_page_prints_as_one_sheet_that_names_the_patient(page, clinic):
    show(page, clinic, FIRST)
    title = page.title()
    page.evaluate("window.print = () => (window.hasPrinted = true); 0")
    page.get_by_role("button", name="Print or save").click()
    assert page.evaluate("hasPrinted")
    page.keyboard.press("+")
    name = f"Fundus_P1_Left-eye_2024-03-01_run-{run_id(clinic, FIRST)}"
    assert f"/Title ({name})".encode() in page.pdf()
    assert page.title() == title and "P1" not in title
    assert [sheets(page, paper) for paper in ("A4", "Letter")] == [1, 1]
    with as_printed(page) as on_paper:
        assert page.locator("#photograph").bounding_box() == page.locator("#stage").bounding_box()
        expect(page.locator("button:visible, input:visible")).to_have_count(0)
        inks = page.locator("main :is(h1, h2, li, p, dt, dd, footer):visible").evaluate_all(
            "(parts) => parts.map((part) => getComputedStyle(part).color)"
        )
    for words in ("Patient P1", "Left eye", "2024-03-01", "AVR", "No flags", "Not signed off"):
        assert words in on_paper
    assert clinic.rows(FIRST)[0]["model"] in on_paper
    assert max(int(level) for ink in inks for level in re.findall(r"\d+", ink)) < 60


def test_long_names_every_flag_and_long_notes_still_fit_one_sheet(page, clinic):
    add_user(clinic, full_name="Dr " + "Wolfeschlegelsteinhausen " * 2 + "Bergerdorff")
    clinic.sql("UPDATE runs SET camera = ? WHERE id = ?", "W" * 130, run_id(clinic, MISFILED))
    clinic.sql(
        "UPDATE identifiers SET patient_name = ?, patient_id = ?, patient_issuer = ? "
        "WHERE run_id = ?",
        *("^".join(["W" * 64] * 5), "M" * 128, "W" * 128, run_id(clinic, MISFILED)),
    )
    with review_app(clinic) as app:
        client, address = signed_in(app), run_url(clinic, MISFILED)
        for note in ("Seen.\n" * 160, "WWWWWWWWW " * 99 + "The end."):
            form = hidden_fields(client.get(address)) | {"decision": "ungradable", "note": note}
            assert client.post(f"{address}/sign-off", data=form).status_code == 303
    # What is left of Letter within the margins, which is less high than A4.
    page.set_viewport_size({"width": 710, "height": 957})
    for flags in (list(Flag)[-4:], list(Flag)):
        clinic.sql(
            "UPDATE runs SET flags = ? WHERE id = ?", ",".join(flags), run_id(clinic, MISFILED)
        )
        show(page, clinic, MISFILED)
        with as_printed(page) as on_paper:
            assert page.locator("#stage").bounding_box()["height"] > 150
        wanted = ["M" * 128, "Ungradable by Dr Wolfe", "The end.", "1 earlier note"]
        wanted += [flag.label for flag in flags]
        assert [words for words in wanted if words not in on_paper] == []
        assert [sheets(page, paper) for paper in ("A4", "Letter")] == [1, 1]
