import re
import stat
from urllib.parse import urljoin

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from funduswatch.web.access import site_token
from tests.support.accounts import events, hidden_fields, review_app
from tests.support.browser import review_server

SCAN = "Lovelace Ada/scan.dcm"


@pytest.fixture
def app(clinic):
    clinic.configure(review_hosts=["Fundus.clinic.example"])
    with review_app(clinic) as app:
        yield app


@pytest.fixture
def staff(app, clinic):
    client = app.test_client()
    client.get("/", query_string={"token": site_token(clinic.settings)})
    return client


def addresses(app, clinic):
    rules = [
        rule.rule
        for rule in app.url_map.iter_rules()
        if "GET" in rule.methods and rule.endpoint not in ("static", "sign_in")
    ]
    return [
        re.sub("<int:.*?>", clinic.row(SCAN)["run_id"], re.sub(r"<any\((\w+).*?>", r"\1", rule))
        for rule in rules
    ]


def test_every_page_and_picture_needs_the_token(app, clinic, staff):
    stranger = app.test_client()
    assert len(addresses(app, clinic)) >= 7
    for address in addresses(app, clinic):
        for query in ("", "?token=", "?token=wröng"):
            refusal = stranger.get(address + query)
            assert refusal.status_code == 401
            assert b"Lovelace" not in refusal.data
        answer = staff.get(address)
        assert answer.status_code != 401
        assert answer.headers["Cache-Control"] == "no-store"


def test_token_is_private_lasts_and_works_as_a_bearer(app, clinic):
    token = site_token(clinic.settings)
    assert stat.S_IMODE(clinic.settings.review_token_file.stat().st_mode) == 0o600
    answer = app.test_client().get("/", headers={"Authorization": f"Bearer {token}"})
    assert answer.status_code == 200


def test_an_emptied_token_file_does_not_open_the_page(clinic):
    site_token(clinic.settings)
    clinic.settings.review_token_file.write_text("\n")
    assert "too short" in clinic.run("review", code=1)


@pytest.mark.parametrize(
    ("path", "location"),
    [
        ("/runs/1", "/runs/1"),
        ("//other.example/", "/other.example/"),
        ("/\\other.example/", "/%5Cother.example/"),
    ],
)
def test_signing_in_leads_to_the_same_page_and_never_to_another_site(app, clinic, path, location):
    query = {"token": site_token(clinic.settings)}
    answer = app.test_client().get(query_string=query, environ_overrides={"PATH_INFO": path})
    assert answer.location == location
    assert "HttpOnly" in answer.headers["Set-Cookie"]


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([*"/\\\t\n :.?#@%é", "%2F", "https:", "other.example"])).map("".join)
)
@example("//other.example")
@example("/\t/other.example")
def test_the_form_leads_to_no_other_site_whatever_it_is_given(app, clinic, onward):
    form = {"token": site_token(clinic.settings), "next": onward}
    location = app.test_client().post("/sign-in", data=form).location
    assert re.fullmatch(r"/(?!/)[!-\[\]-~]*", location)
    assert urljoin("https://ours/", location).startswith("https://ours/")


@pytest.mark.parametrize("way", ["link", "form", "old link, then the form", "form on the old link"])
def test_signing_in_with_the_token_keeps_the_search(app, clinic, way):
    client, token = app.test_client(), site_token(clinic.settings)
    search = "/search?search=M%C3%BCller+%26+Co&eye=L"
    if way == "link":
        answer = client.get(f"{search}&token={token}")
    elif way == "form on the old link":
        answer = client.post(f"{search}&token=old", data={"token": token})
    else:
        shown = client.get(search if way == "form" else f"{search}&token=old")
        mistyped = client.post("/sign-in", data=hidden_fields(shown) | {"token": "wrong"})
        assert (mistyped.status_code, "not right" in mistyped.text) == (401, True)
        answer = client.post("/sign-in", data=hidden_fields(mistyped) | {"token": token})
    assert answer.location == search
    assert client.get(search).status_code == 200
    assert events(clinic, "signed_in") == [("token", "signed_in", None)]


def test_the_link_has_the_port_that_the_page_runs_on(clinic):
    with review_server(clinic) as (server, address, token):
        clinic.configure(review_port=9999, review_address="127.0.0.2")
        assert clinic.run("review", "--link") == f"{address}/?token={token}\n"
        server.kill()
        server.wait()
    assert clinic.run("review", "--link").startswith("http://127.0.0.2:9999/")
    assert clinic.run("review", "--link", "--port", 81).startswith("http://127.0.0.2:81/")
    assert "not running" in clinic.run("review", "--link", "--port", 0, code=1)


@pytest.mark.parametrize(
    ("host", "code"),
    [
        ("127.0.0.1:8750", 200),
        ("[::1]:8750", 200),
        ("fundus.clinic.example", 200),
        ("other.example", 400),
        ("localhost.other.example", 400),
    ],
)
def test_only_known_host_names_are_served(app, clinic, host, code):
    headers = {"Host": host, "Authorization": f"Bearer {site_token(clinic.settings)}"}
    assert app.test_client().get("/", headers=headers).status_code == code


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("/runs/999", 404),
        (f"/runs/{10**30}", 404),
        (f"/runs/{10**30}/overlay.jpg", 404),
        ("/runs/1/result.json", 404),
        ("/static/../access.py", 404),
        ("/search?since=soon", 400),
        ("/?status=nonesuch", 400),
        ("/cameras?days=100000", 400),
        (f"/search?before={10**30}", 200),
        (f"/search?before=-{10**30}", 200),
        ("/search?search=%00%27%25%ff", 200),
    ],
)
def test_odd_addresses_get_a_plain_answer(staff, address, code):
    assert staff.get(address).status_code == code


def test_every_kind_of_run_has_a_page_but_only_a_result_has_pictures(staff, clinic):
    clinic.run("forget", "--file", SCAN, "--yes")
    for run in clinic.audit():
        assert staff.get(f"/runs/{run['run_id']}").status_code == 200
        for picture in ("thumbnail", "overlay", "photograph"):
            code = staff.get(f"/runs/{run['run_id']}/{picture}.jpg").status_code
            assert code == (200 if run["status"] == "done" else 404)


def test_a_forgotten_thumbnail_is_not_served_from_memory(staff, clinic):
    address = f"/runs/{clinic.row(SCAN)['run_id']}/thumbnail.jpg"
    assert staff.get(address).status_code == 200
    clinic.run("forget", "--file", SCAN, "--yes")
    assert staff.get(address).status_code == 404


def test_another_patients_overlay_in_its_place_is_not_shown(staff, clinic):
    other = clinic.output("=1+1.jpg", "overlay.jpg").read_bytes()
    clinic.output(SCAN, "overlay.jpg").write_bytes(other)
    assert staff.get(f"/runs/{clinic.row(SCAN)['run_id']}/overlay.jpg").status_code == 404
