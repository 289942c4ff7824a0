import pytest
from sqlalchemy.exc import DatabaseError

from funduswatch.store.database import Database
from funduswatch.store.notes import MAX_NOTE_CHARACTERS
from funduswatch.web import sign_off
from funduswatch.web.access import site_token
from tests.support.accounts import (
    add_user,
    cheapen_hashes,
    events,
    hidden_fields,
    review_app,
    sign_in,
    signed_in,
    write_lock,
)
from tests.support.records import add_run
from tests.support.service import traces

SCAN = "Lovelace Ada/scan.dcm"
NOTE = "Quince-coloured exudate"


@pytest.fixture
def app(clinic, monkeypatch):
    cheapen_hashes(monkeypatch)
    add_user(clinic)
    add_user(clinic, "bo", "Bo Example")
    with review_app(clinic) as app:
        yield app


@pytest.fixture
def ann(app):
    return signed_in(app)


@pytest.fixture
def run_id(clinic):
    return int(clinic.row(SCAN)["run_id"])


def opened(client, run_id):
    """Open a run's page, and return a function that sends one of its forms."""
    form = hidden_fields(client.get(f"/runs/{run_id}"))
    return lambda action, **typed: client.post(f"/runs/{run_id}/{action}", data=form | typed)


def correct(send, **changes):
    typed = {"patient_id": "P100", "patient_issuer": "", "eye": "", "taken_at": ""}
    return send("correct", **typed | {"reason": "Mixed up"} | changes)


def standing(clinic):
    query = "SELECT sign_off, signed_off_by FROM photographs WHERE source_path = ?"
    return clinic.sql(query, SCAN)[0]


def awaits(client, run_id):
    return f'id="run-{run_id}"' in client.get("/review").text


def test_a_decision_stands_until_another_replaces_it(app, clinic, ann, run_id):
    assert awaits(ann, run_id)
    late = opened(signed_in(app, "bo"), run_id)
    assert opened(ann, run_id)("sign-off", decision="accepted").status_code == 303
    assert not awaits(ann, run_id)
    refusal = late("sign-off", decision="retake", note=NOTE)
    assert refusal.status_code == 409
    assert "Dr Ann Example signed this photograph off" in refusal.text and NOTE in refusal.text
    assert (standing(clinic), clinic.sql("SELECT * FROM notes")) == (("accepted", "ann"), [])
    opened(signed_in(app, "bo"), run_id)("sign-off", decision="retake")
    clinic.run("users", "remove", "bo")
    assert standing(clinic) == ("retake", "bo")
    assert "Bo Example" in ann.get(f"/runs/{run_id}").text
    assert [actor for actor, _, _ in events(clinic, "signed_off")] == ["ann", "bo"]
    clinic.run("verify")


@pytest.mark.parametrize("is_published", [False, True])
def test_only_a_published_result_makes_it_await_review_again(clinic, ann, run_id, is_published):
    opened(ann, run_id)("sign-off", decision="accepted", note=NOTE)
    earlier = opened(ann, run_id)
    publish = ["--publish"] if is_published else []
    clinic.run("reprocess", "--name", "scan.dcm", "--model", "cascade@2", *publish)
    ((newer,),) = clinic.sql("SELECT max(run_id) FROM audit WHERE status = 'done'")
    assert awaits(ann, newer) == is_published
    assert standing(clinic)[0] == (None if is_published else "accepted")
    assert NOTE in ann.get(f"/runs/{newer}").text
    codes = [
        send("sign-off", decision="retake").status_code for send in (earlier, opened(ann, newer))
    ]
    assert codes == ([409, 303] if is_published else [303, 409])
    clinic.run("verify")


def test_a_correction_makes_it_await_review_again(app, clinic, ann, run_id):
    opened(ann, run_id)("sign-off", decision="accepted")
    late = opened(signed_in(app, "bo"), run_id)
    assert correct(opened(ann, run_id), patient_id="P7", eye="L").status_code == 303
    assert (clinic.row(SCAN)["patient_id"], clinic.row(SCAN)["eye"]) == ("P7", "L")
    assert events(clinic, "corrected") == [("ann", "corrected", run_id)]
    assert awaits(ann, run_id)
    assert late("sign-off", decision="accepted").status_code == 409
    assert correct(late, patient_id="P8").status_code == 409
    clinic.serve_once()
    clinic.run("verify")


def test_every_photograph_can_be_corrected_and_only_in_what_was_edited(clinic, ann):
    sources = "SELECT eye_source FROM identifiers ORDER BY run_id"
    before = clinic.sql(sources)
    assert ("picture",) in before
    for run in clinic.query("SELECT * FROM photographs"):
        changes = {"patient_issuer": "North", "taken_at": "2020-02-03", "eye": run["eye"] or ""}
        assert correct(opened(ann, run["run_id"]), **changes).status_code == 303
    corrected = clinic.sql("SELECT DISTINCT patient_id, patient_issuer, taken_at FROM photographs")
    assert (corrected, clinic.sql(sources)) == ([("P100", "North", "2020-02-03")], before)


@pytest.mark.parametrize("needs_token", [True, False])
def test_a_reader_without_an_account_changes_nothing(app, clinic, run_id, needs_token):
    clinic.configure(review_needs_token=needs_token)
    with review_app(clinic) as app:
        reader = app.test_client()
        reader.get("/", query_string={"token": site_token(clinic.settings)})
        form = hidden_fields(reader.get("/sign-in")) | hidden_fields(reader.get(f"/runs/{run_id}"))
        form |= {"decision": "accepted", "note": NOTE}
        for action in ("sign-off", "notes", "notes/1/erase", "correct"):
            assert reader.post(f"/runs/{run_id}/{action}", data=form).status_code == 401
        assert standing(clinic) == (None, None)
        sign_in(reader)
        assert reader.post(f"/runs/{run_id}/sign-off", data=form).status_code == 400
        assert opened(reader, run_id)("sign-off", decision="accepted").status_code == 303
    lookers = [actor for actor, _, _ in events(clinic, "viewed")]
    assert lookers == ["token" if needs_token else "anonymous", "ann"]


@pytest.mark.parametrize(
    ("action", "typed", "refusal"),
    [
        ("sign-off", {}, "Choose Accept"),
        ("sign-off", {"decision": "accepted", "note": "é" * 1001}, "at most 1,000"),
        ("sign-off", {"decision": "accepted", "csrf_token": ""}, "Open the page again"),
        ("notes", {"note": " \0\r\n"}, "empty"),
        (f"notes/{10**30}/erase", {}, "erased already"),
    ],
)
def test_bad_input_is_refused_whole(clinic, ann, run_id, action, typed, refusal):
    answer = opened(ann, run_id)(action, **typed)
    assert (answer.status_code, refusal in answer.text) == (400, True)
    assert events(clinic, "signed_off", "note_added") == []


def test_only_a_result_is_signed_off(clinic, ann, run_id):
    rejected = opened(ann, clinic.row("Lovelace Ada/P100_broken.jpg")["run_id"])
    assert rejected("sign-off", decision="accepted").status_code == 400
    assert rejected("notes", note="x\r\n" * (MAX_NOTE_CHARACTERS // 2)).status_code == 303
    send = opened(ann, run_id)
    clinic.run("forget", "--file", SCAN, "--yes")
    assert send("notes", note=NOTE).status_code == 409


def test_under_the_write_lock_a_decision_is_refused_and_can_be_sent_again(
    clinic, ann, run_id, monkeypatch
):
    monkeypatch.setattr(sign_off, "_LOCK_WAIT_SECONDS", 0.05)
    send = opened(ann, run_id)
    with write_lock(clinic):
        assert send("sign-off", decision="accepted").status_code == 503
    assert send("sign-off", decision="accepted").status_code == 303


@pytest.mark.parametrize("eraser", ["author", "forget"])
def test_an_erased_note_leaves_no_trace(app, clinic, ann, run_id, eraser):
    opened(ann, run_id)("sign-off", decision="accepted", note=NOTE)
    assert NOTE not in str(clinic.sql("SELECT * FROM history"))
    assert "Only Dr Ann Example" in opened(signed_in(app, "bo"), run_id)("notes/1/erase").text
    assert traces(clinic.root, NOTE)
    if eraser == "author":
        assert opened(ann, run_id)("notes/1/erase").status_code == 303
        assert clinic.sql("SELECT 1 FROM site WHERE key = 'scrub_due' AND value IN (1, 'true')")
    else:
        clinic.run("forget", "--file", SCAN, "--yes")
    assert traces(clinic.root, NOTE) == []
    clinic.run("verify")


def test_the_list_is_paged_without_a_gap(clinic, ann):
    with Database(clinic.settings.state) as database, database.write() as connection:
        for added in range(100, 160):
            add_run(connection, added)
    first, rest = ann.get("/review").text, ann.get("/review?before=112").text
    assert 'id="run-112"' in first and 'id="run-111"' not in first and "before=112" in first
    assert (
        'id="run-111"' in rest
        and 'id="run-112"' not in rest
        and "before=" not in rest.split("<main")[1]
    )
    assert {ann.get(f"/review?before={n}").status_code for n in (10**30, -(10**30), "x")} == {200}


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE runs SET sign_off_id = NULL",
        "UPDATE runs SET sign_off_id = 1 WHERE sign_off_id = 2",
        "UPDATE runs SET sign_off_id = 2 WHERE sign_off_id IS NULL",
        "UPDATE users SET full_name = 'Another' WHERE name = 'ann'",
        "INSERT INTO sign_offs (run_id, user_id, decision, at, event_id) "
        "SELECT run_id, 2, decision, at, event_id FROM sign_offs",
    ],
)
def test_verify_finds_a_sign_off_that_the_history_does_not_have(clinic, ann, run_id, statement):
    for decision in ("retake", "accepted"):
        opened(ann, run_id)("sign-off", decision=decision)
    clinic.sql(statement)
    assert "the history" in clinic.run("verify", code=1)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE users SET password_hash = 'x'",
        "UPDATE runs SET status = 'failed'",
        "UPDATE results SET measurements = '{}'",
        "DELETE FROM notes",
        "DROP TRIGGER events_no_update",
        "CREATE TABLE mine (x)",
        "UPDATE alembic_version SET version_num = '0001'",
        "PRAGMA writable_schema = ON",
        "ALTER TABLE notes RENAME TO mine",
        "ATTACH ':memory:' AS other",
    ],
)
def test_the_pages_connection_can_change_nothing_else(shared_clinic, statement):
    with (
        Database(shared_clinic.settings.state, "read") as database,
        pytest.raises(DatabaseError, match="not authorized"),
        database.write_as_page(1) as connection,
    ):
        connection.exec_driver_sql(statement)
