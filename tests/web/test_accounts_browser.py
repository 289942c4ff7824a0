import re
import socket
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.accounts import add_user, cheapen_hashes, events, sign_in_browser
from tests.support.browser import review_server, visit
from tests.support.machine import need
from tests.support.service import CHECKOUT, until

SCAN = "Lovelace Ada/scan.dcm"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    %s
}
"""


@pytest.fixture(scope="module")
def desk(browser, shared_clinic, tmp_path_factory):
    """One server for all these tests: a page on it, its clinic and its token."""
    clinic = shared_clinic.copy_to(tmp_path_factory.mktemp("accounts") / "clinic")
    with pytest.MonkeyPatch.context() as monkeypatch:
        cheapen_hashes(monkeypatch)
        add_user(clinic)
    with visit(browser, clinic) as (page, _, token):
        yield page, clinic, token


@pytest.fixture
def page(desk):
    desk[0].context.clear_cookies()
    return desk[0]


def press(page, *keys):
    """Press keys, of which the last leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def test_an_old_link_then_the_right_token_leads_to_the_same_search_until_sign_out(desk, page):
    page.goto("/search?patient=P1000&token=old")
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    page.get_by_label("Token").fill(desk[2])
    press(page, "Enter")
    expect(page).to_have_url("/search?patient=P1000")
    expect(page.locator(".card")).to_have_count(1)
    page.locator(".card a.open").click()
    expect(page.locator("#sign-off")).to_contain_text("Sign in with your account")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_list_is_worked_through_by_keyboard_alone(desk, page):
    clinic = desk[1]
    query = "SELECT run_id FROM photographs WHERE status = 'done' AND sign_off IS NULL"
    first, second, skipped, *rest = sorted((row[0] for row in clinic.sql(query)), reverse=True)
    page.goto("/review")
    sign_in_browser(page)
    expect(page.get_by_role("link", name="Start with the first")).to_be_focused()
    press(page, "Enter")
    page.keyboard.press("r")
    assert events(clinic, "signed_off") == []
    press(page, "a", "Enter")
    expect(page.locator(".just-signed")).to_contain_text("accepted")
    page.keyboard.press("n")
    page.keyboard.type("A blur - use vessels 0")
    press(page, "Escape", "r", "Enter")
    press(page, "s", "Enter")
    for _ in rest:
        press(page, "u", "Enter")
    expect(page).to_have_url("/review")
    expect(page.locator(".card")).to_have_id(f"run-{skipped}")
    signed = dict(clinic.sql("SELECT run_id, sign_off FROM photographs WHERE sign_off NOT NULL"))
    assert signed == {first: "accepted", second: "retake"} | dict.fromkeys(rest, "ungradable")
    assert clinic.sql("SELECT run_id, text FROM notes") == [(second, "A blur - use vessels 0")]


def test_a_correction_in_one_tab_makes_the_others_form_stale(desk, page):
    address = f"/runs/{desk[1].row(SCAN)['run_id']}"
    page.goto(address)
    sign_in_browser(page)
    with page.context.new_page() as other:
        other.goto(address)
        other.get_by_text("Correct the patient, eye").click()
        other.get_by_label("Date taken").fill("soon")
        other.get_by_label("Reason").fill("The camera's clock was wrong")
        press(other, "Enter")
        expect(other.get_by_role("alert")).to_be_visible()
        other.get_by_label("Date taken").fill("2021-03-04")
        press(other, "Enter")
        expect(other.locator("#sign-off")).to_contain_text("Awaits review")
    page.get_by_role("textbox", name="Note").fill("<b>Drusen</b>")
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened it")
    expect(page.get_by_label("Your note")).to_have_value("<b>Drusen</b>")
    page.get_by_role("link", name="Back to the photograph").click()
    page.get_by_role("textbox", name="Note").fill("<b>Drusen</b>")
    page.get_by_role("button", name="Add note").click()
    note = page.locator(".notes li", has_text="<b>Drusen</b>")
    note.get_by_text("Erase", exact=True).click()
    note.get_by_role("button", name="Erase for good").click()
    expect(note).to_have_count(0)


@contextmanager
def proxy(folder, upstream):
    """nginx with the manual's configuration, on a free port of loopback. Yields the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    manual = (CHECKOUT / "docs/accounts.md").read_text()
    server = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    server = server.replace("443", f"127.0.0.1:{port}").replace("http://127.0.0.1:8750", upstream)
    server = re.sub("/etc/ssl/(certs|private)|/var/log/nginx", str(folder), server)
    (folder / "nginx.conf").write_text(NGINX % server)
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout fundus.key"
    certify = f"openssl req -x509 -subj /CN=fundus.localhost {key} -out fundus.pem"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            until(lambda: (folder / "nginx.pid").exists() or nginx.poll())
            yield port
        finally:
            nginx.terminate()


def test_signing_in_and_off_works_behind_the_manuals_proxy(browser, clinic, tmp_path):
    need("nginx", "openssl")
    # Chromium takes every name that ends in .localhost for loopback.
    clinic.configure(review_hosts=["fundus.localhost"])
    add_user(clinic)
    with review_server(clinic) as (_, upstream, token), proxy(tmp_path, upstream) as port:
        site = f"https://fundus.localhost:{port}"
        with browser.new_context(base_url=site, ignore_https_errors=True) as context:
            page = context.new_page()
            page.goto(f"/search?patient=P1000&token={token}")
            expect(page).to_have_url(f"{site}/search?patient=P1000")
            page.get_by_role("link", name="Sign in").click()
            sign_in_browser(page)
            expect(page).to_have_url(f"{site}/search?patient=P1000")
            page.locator(".card a.open").click()
            page.get_by_role("button", name="Accept").click()
            expect(page.locator(".verdict")).to_contain_text("Accepted by Dr Ann Example")
            assert [(c["secure"], c["httpOnly"]) for c in context.cookies()] == [(True, True)] * 3
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_label("Password")).to_be_visible()
            assert page.url == f"{site}/"
