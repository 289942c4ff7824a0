import os
import pty
import subprocess
import termios

import pytest
from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from funduswatch.store import accounts, page_state
from funduswatch.store.layout import Layout
from funduswatch.store.page_state import FREE_GUESSES
from funduswatch.web.access import site_token
from tests.support.accounts import (
    PASSWORD,
    Clock,
    add_user,
    cheapen_hashes,
    events,
    hidden_fields,
    review_app,
    sign_in,
    signed_in,
    write_lock,
)
from tests.support.service import traces, until

SCAN = "Lovelace Ada/scan.dcm"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def app(clinic, clock, monkeypatch):
    cheapen_hashes(monkeypatch)
    add_user(clinic)
    with review_app(clinic, clock) as app:
        yield app


def is_in(client):
    return client.get("/cameras").status_code == 200


def copy_of(client, app):
    """Another browser with the same cookies."""
    other, name = app.test_client(), app.config["SESSION_COOKIE_NAME"]
    other.set_cookie(name, client.get_cookie(name).value)
    return other


def test_an_auditor_finds_no_password_and_no_hash_to_guess_against(clinic):
    add_user(clinic)
    assert traces(clinic.root, PASSWORD) == []
    ((stored,),) = clinic.sql("SELECT password_hash FROM users")
    assert stored.startswith("$argon2id$")
    with pytest.raises(VerifyMismatchError):
        PasswordHasher().verify(stored, PASSWORD)


def test_a_terminal_asks_twice_and_shows_no_password(clinic):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(clinic.command("users", "add", "ann"), **streams) as command:
        os.close(theirs)
        shown = b""
        for prompt in (b"Password:", b"confirmation:"):
            while prompt not in shown:
                shown += os.read(ours, 1000)
            until(lambda: not termios.tcgetattr(ours)[3] & termios.ECHO)
            os.write(ours, f"{PASSWORD}\n".encode())
    shown += os.read(ours, 1000)
    os.close(ours)
    assert (command.returncode, PASSWORD.encode() in shown) == (0, False)


@pytest.mark.parametrize(
    ("words", "password", "refusal"),
    [
        (("add", "ANN"), PASSWORD, "already"),
        (("add", "token"), PASSWORD, "uses the name"),
        (("add", "two words"), PASSWORD, "letters a to z"),
        (("add", "bo", "--full-name", "\x1b[2J"), PASSWORD, "one line"),
        (("add", "bo"), "short", "12 to 256"),
        (("add", "bo"), "", "12 to 256"),
        (("add", "bo"), "bobobobobobo1", "too easy"),
        (("password", "ann"), "abcdef" * 50, "12 to 256"),
        (("password", "bo"), PASSWORD, "no account"),
        (("remove", "b\udcffo"), "", "no account"),
    ],
)
def test_a_refused_command_says_why_and_changes_nothing(app, clinic, words, password, refusal):
    before = clinic.sql("SELECT * FROM users")
    assert refusal in clinic.run("users", *words, typed=f"{password}\n", code=1)
    assert clinic.sql("SELECT * FROM users") == before


def test_a_removed_name_comes_back_only_for_the_same_person(app, clinic):
    assert "Dr Ann Example" in clinic.run("users", "list")
    clinic.run("users", "remove", "ann")
    assert "no accounts" in clinic.run("users", "list")
    add_user(clinic, "bo")
    assert sign_in(app.test_client()).status_code == 401
    assert "knows 'ann' as" in clinic.run("users", "add", "ann", typed=PASSWORD, code=1)
    add_user(clinic)
    clinic.run("users", "password", "ann", typed="Gómez at the slit lamp")
    assert sign_in(app.test_client(), " Ann ", "Go\u0301mez at the slit lamp").status_code == 303
    assert clinic.sql("SELECT kind, detail FROM history WHERE detail LIKE 'ann%'") == [
        ("account_added", "ann: Dr Ann Example"),
        ("account_removed", "ann"),
        ("account_added", "ann: Dr Ann Example"),
        ("password_changed", "ann"),
    ]


@pytest.mark.parametrize("ending", ["sign-out", "password", "remove", "time", "new token"])
def test_a_sign_in_ends_also_for_a_copy_of_its_cookie(app, clinic, clock, ending):
    client = signed_in(app)
    clock.advance(hours=11.9)
    with review_app(clinic, clock) as restarted:
        assert is_in(copy_of(client, restarted))
    copy = copy_of(client, app)
    if ending == "sign-out":
        client.post("/sign-out", data=hidden_fields(client.get("/cameras")))
    elif ending == "time":
        clock.advance(hours=0.2)
    elif ending == "new token":
        clinic.settings.review_token_file.unlink()
    else:
        clinic.run("users", ending, "ann", typed=PASSWORD)
    with review_app(clinic, clock) as restarted:
        assert not is_in(copy_of(copy, restarted))


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_guessing_slows_to_one_a_minute_and_a_restart_does_not_help(app, clinic, clock, name):
    client, waits = app.test_client(), []
    for _ in range(FREE_GUESSES - 1):
        assert sign_in(client, name, "wrong").status_code == 401
    for _ in range(7):
        assert sign_in(client, name, "wrong").status_code == 401
        waits.append(int(sign_in(client, name).headers["Retry-After"]))
        clock.advance(seconds=waits[-1])
    assert waits == [2, 4, 8, 16, 32, 60, 60]
    clock.advance(seconds=-1)
    with review_app(clinic, clock) as restarted:
        assert sign_in(restarted.test_client(), name).status_code == 429
    clock.advance(seconds=1)
    assert sign_in(client, name).status_code == (303 if name == "ann" else 401)
    assert len(events(clinic, "sign_in_failed")) == (11 if name == "ann" else 0)
    assert traces(clinic.state, "nobody") == []


def test_guesses_keep_out_neither_a_colleague_nor_the_users_own_browser(app, clinic):
    add_user(clinic, "bo")
    own, stranger = signed_in(app), app.test_client()
    own.post("/sign-out", data=hidden_fields(own.get("/cameras")))
    codes = [sign_in(stranger, "ann", "wrong").status_code for _ in range(FREE_GUESSES + 1)]
    assert codes[-1] == 429
    assert sign_in(stranger, "bo").status_code == 303
    assert sign_in(stranger).status_code == 429
    assert sign_in(own).status_code == 303
    clinic.run("users", "password", "ann", typed=PASSWORD)
    assert sign_in(stranger).status_code == 303


def test_signing_in_and_out_need_the_pages_own_form(app):
    client = app.test_client()
    assert client.post("/sign-in", data={"name": "ann", "password": PASSWORD}).status_code == 400
    assert not is_in(client)
    client = signed_in(app)
    others = hidden_fields(signed_in(app).get("/cameras"))
    assert client.post("/sign-out", data=others).status_code == 400
    assert is_in(client)
    elsewhere = app.test_client().post("/sign-in", headers={"Sec-Fetch-Site": "cross-site"})
    assert (elsewhere.status_code, elsewhere.headers.get("Set-Cookie")) == (400, None)


def test_a_look_is_recorded_once_for_a_visit_and_a_thumbnail_is_none(app, clinic, clock):
    run_id, client = int(clinic.row(SCAN)["run_id"]), signed_in(app)
    for address in ("/search", "/review", f"/runs/{run_id}/thumbnail.jpg", "/runs/999"):
        client.get(address)
    app.test_client().get(f"/runs/{run_id}")
    assert events(clinic, "viewed") == []
    for address in ("", "/overlay.jpg", "", ""):
        assert client.get(f"/runs/{run_id}{address}").status_code == 200
        clock.advance(minutes=9)
    clock.advance(minutes=2)
    client.get(f"/runs/{run_id}")
    bearer = {"Authorization": f"Bearer {site_token(clinic.settings)}"}
    app.test_client().get(f"/runs/{run_id}/overlay.jpg", headers=bearer)
    assert events(clinic, "signed_in", "viewed") == [
        ("ann", "signed_in", None),
        ("ann", "viewed", run_id),
        ("ann", "viewed", run_id),
        (accounts.TOKEN, "viewed", run_id),
    ]
    clinic.run("verify")


def test_signing_in_and_reading_go_on_under_the_write_lock_and_are_recorded_after(app, clinic):
    with write_lock(clinic):
        assert signed_in(app).get("/runs/1").status_code == 200
        assert events(clinic, "signed_in", "viewed") == []
    until(lambda: events(clinic, "viewed"))
    assert events(clinic, "signed_in", "viewed") == [
        ("ann", "signed_in", None),
        ("ann", "viewed", 1),
    ]


def test_events_that_waited_at_a_stop_go_in_at_the_next_start_with_their_time(clinic, monkeypatch):
    monkeypatch.setattr(page_state, "_LATE_SECONDS", -1)
    for run_id in (1, 999):
        page_state.PageState(Layout(clinic.state)).add_event("viewed", "ann", run_id)
    with review_app(clinic):
        known, lost = clinic.sql("SELECT run_id, detail FROM history WHERE kind = 'viewed'")
    assert (known[0], known[1][:5]) == (1, "at 20")
    assert (lost[0], lost[1].endswith("Z, run 999")) == (None, True)


def test_a_restore_keeps_the_passwords_and_no_sign_in(app, clinic, tmp_path):
    client = signed_in(app)
    clinic.configure(backup_folder=tmp_path / "backups")
    clinic.run("backup")
    clinic.state.rename(tmp_path / "lost")
    clinic.run("restore", *(tmp_path / "backups").iterdir())
    clinic.settings.review_token_file.write_bytes((tmp_path / "lost/review/token").read_bytes())
    with review_app(clinic) as restored:
        assert not is_in(copy_of(client, restored))
        assert is_in(signed_in(restored))


def test_a_look_that_could_not_be_recorded_is_not_shown(app, clinic):
    bearer = {"Authorization": f"Bearer {site_token(clinic.settings)}"}
    (clinic.state / "review/page.db").write_bytes(b"damaged" * 1000)
    answer = app.test_client().get(f"/runs/{clinic.row(SCAN)['run_id']}", headers=bearer)
    assert (answer.status_code, answer.headers["Cache-Control"]) == (503, "no-store")
    assert "Lovelace" not in answer.text
