import csv
import json
import re
import stat
import subprocess
from pathlib import Path

import pytest

from funduswatch.measures.catalogue import KEYS
from funduswatch.store.database import Database
from tests.support.clinic import MARKUP_NAME
from tests.support.machine import need
from tests.support.records import add_run
from tests.support.service import Site

ADA = {"Lovelace Ada/P100_OD.jpg", "Lovelace Ada/scan.dcm", "Lovelace Ada/P100_broken.jpg"}
MANUAL = (Path(__file__).parents[2] / "docs/audit.md").read_text()
QUERIES = re.findall(r"^-- .*?;$", MANUAL, flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["--patient", "P100"], ADA),
        (["--patient", "P10"], set()),
        (["--patient", "P100", "--eye", "right"], {"Lovelace Ada/P100_OD.jpg"}),
        (["--status", "skipped", "--status", "failed"], {"report.pdf"}),
        (["--camera", "cam a"], {"Lovelace Ada/scan.dcm"}),
        (["--flag", "too_dark"], {"'=1+1.jpg"}),
        (["--name", "lovelace", "--since", "1d"], ADA),
        (["--until", "1d"], set()),
        (["--search", "ADA, p-100"], ADA),
        (["--issuer", "North"], set()),
        (["--taken-until", "1990-01-01"], set()),
        (["--model", "nonesuch"], set()),
    ],
)
def test_filters_pick_the_right_files(shared_clinic, filters, expected):
    assert {run["source_path"] for run in shared_clinic.audit(*filters)} == expected


def test_a_mask_leads_to_the_runs_and_model_that_made_it(shared_clinic):
    runs = shared_clinic.audit("--mask", shared_clinic.output("P1000_OS.jpg", "mask.png"))
    assert {run["source_path"] for run in runs} == {"P1000_OS.jpg", "Lovelace Ada/P100_OD.jpg"}
    assert len(shared_clinic.audit("--model", runs[0]["model"], "--status", "done")) == 5


def test_exports_hold_the_measurements_of_result_json(shared_clinic):
    recorded = json.loads(shared_clinic.output("=1+1.jpg", "result.json").read_text())
    (run,) = json.loads(shared_clinic.run("audit", "--format", "json", "--name", "=1"))
    assert (run["source_path"], run["measurements"]) == ("=1+1.jpg", recorded["measurements"])
    density = shared_clinic.row("=1+1.jpg")["vessel_density_fraction"]
    assert float(density) == recorded["measurements"]["vessel_density_fraction"]


def test_exported_file_is_private_readable_by_excel_and_free_of_formulas(shared_clinic, tmp_path):
    out = tmp_path / "runs.csv"
    shared_clinic.run("audit", "--out", out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    assert out.read_text().startswith("\ufeffrun_id,")
    rows = list(csv.reader(out.read_text().splitlines()))
    assert len(rows) == 8
    assert not [cell for row in rows for cell in row if cell.startswith("=")]
    assert "exists already" in shared_clinic.run("audit", "--out", out, code=1)


@pytest.fixture
def reprocessed(tmp_path):
    """Photograph 1 has a later published result, 2 a trial, and 3 was skipped."""
    site = Site(tmp_path)
    with Database(site.state, "create") as database, database.write() as connection:
        add_run(connection, 1, patient_id="7", issuer="North", is_current=False)
        add_run(connection, 2, patient_id="7")
        add_run(connection, 3, status="skipped")
        add_run(connection, 4, patient_id="7", arrival_id=2, publish=False)
        again = {"arrival_id": 1, "publish": True, "is_current": True, "taken_at": "2015-03-02"}
        add_run(connection, 5, patient_id="7", issuer="North", **again)
    return site


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], [3, 2, 5]),
        (["--all-runs"], [5, 4, 3, 2, 1]),
        (["--status", "done"], [2, 5]),
        (["--status", "skipped"], [3]),
        (["4"], [4]),
        (["--patient", "7", "--issuer", "North"], [5]),
        (["--patient", "7", "--issuer", ""], [2]),
        (["--taken-since", "2015-03-02", "--taken-until", "2015-03-02"], [5]),
    ],
)
def test_an_export_has_a_row_for_each_photograph_unless_asked_for_runs(
    reprocessed, filters, expected
):
    rows = csv.DictReader(reprocessed.run("audit", "--format", "csv", *filters).splitlines())
    assert [int(row["run_id"]) for row in rows] == expected


def test_pages_of_photographs_join_up_after_a_reprocess(reprocessed):
    before = re.search(r"--before (\d+)", reprocessed.run("audit", "--limit", "2"))[1]
    (rest,) = json.loads(reprocessed.run("audit", "--format", "json", "--before", before))
    assert (rest["run_id"], rest["taken_at"], rest["sign_off"]) == (5, "2015-03-02", None)
    assert "No photograph matches" in reprocessed.run("audit", "--before", rest["run_id"])


def test_csv_has_the_values_of_json_with_the_measurements_in_their_place(shared_clinic):
    heading, row = csv.reader(
        shared_clinic.run("audit", "--format", "csv", "--name", "scan").splitlines()
    )
    (run,) = json.loads(shared_clinic.run("audit", "--format", "json", "--name", "scan"))
    assert heading[18:] == ["finished_at", *KEYS, *list(run)[19:-1]]
    values = run | run["measurements"]
    assert row == ["" if values[key] is None else str(values[key]) for key in heading]


def test_empty_json_export_is_still_json(shared_clinic):
    assert json.loads(shared_clinic.run("audit", "--format", "json", "--patient", "nobody")) == []


def test_a_name_cannot_command_the_terminal(shared_clinic):
    for text in (shared_clinic.run("audit"), shared_clinic.run("audit", MARKUP_NAME)):
        assert "[red]\\x1b[2J.jpg" in text
        assert "\x1b" not in text


def test_table_says_how_to_get_the_next_page(shared_clinic):
    assert "--before 6" in shared_clinic.run("audit", "--all-runs", "--limit", "2")
    assert [run["run_id"] for run in shared_clinic.audit("--before", "3")] == ["2", "1"]


def test_story_is_the_same_by_id_relative_path_and_whole_path(shared_clinic):
    path = "Lovelace Ada/scan.dcm"
    run, story = shared_clinic.row(path), shared_clinic.run("audit", path)
    for fact in ("P100 Lovelace, Ada", run["model"], run["mask_sha256"], "arrived", "Tortuosity"):
        assert fact in story
    assert shared_clinic.run("audit", run["run_id"]) == story
    assert shared_clinic.run("audit", shared_clinic.root / "incoming" / path) == story
    (as_json,) = json.loads(shared_clinic.run("audit", path, "--format", "json"))
    assert [event["kind"] for event in as_json["history"]] == ["arrived", "done"]


def test_story_of_a_rejected_file_gives_the_remedy(shared_clinic):
    assert "Export the photograph" in shared_clinic.run("audit", "Lovelace Ada/P100_broken.jpg")
    assert "use --name" in shared_clinic.run("audit", "broken.jpg", code=1)


def test_every_query_in_the_manual_finds_something_while_the_service_runs(clinic):
    need("sqlite3")
    assert len(QUERIES) >= 12
    clinic.run("forget", "--file", "report.pdf", "--yes")
    with clinic.serving():
        for query in QUERIES:
            asked = query.replace("MASK_SHA256", clinic.row("P1000_OS.jpg")["mask_sha256"])
            command = ["sqlite3", "-readonly", "-bail", clinic.settings.database]
            assert subprocess.check_output(command, input=asked, text=True).strip(), query


def test_manual_lists_every_column_of_every_view(shared_clinic):
    views = shared_clinic.sql("SELECT name FROM sqlite_master WHERE type = 'view'")
    measures = json.loads(shared_clinic.output("=1+1.jpg", "result.json").read_text())
    for (view,) in views:
        line = re.search(rf"^\| `{view}` \|.*", MANUAL, re.MULTILINE)[0]
        columns = {row[1] for row in shared_clinic.sql(f"PRAGMA table_info({view})")}
        if view == "photographs":
            columns -= {row[1] for row in shared_clinic.sql("PRAGMA table_info(audit)")}
        assert columns - set(measures["measurements"]) <= set(re.findall(r"`(\w+)`", line))
