import json
import shutil

import pytest

import funduswatch
from funduswatch.admin import republish
from funduswatch.imaging.encode import encode_jpeg
from tests.support.clinic import photograph
from tests.support.service import CHECKOUT, Site, files_in, traces

SCAN, PLAIN = "Lovelace Ada/scan.dcm", "P1000_OS.jpg"


def test_a_site_restored_on_another_machine_gets_its_results_back(clinic, tmp_path):
    clinic.run("backup")
    # Neither today's model nor today's settings are those that made the results.
    other = Site(tmp_path / "other", micrometres_per_pixel={"400x400": 30})
    other.run("restore", *(clinic.root / "backups").iterdir())
    other.run("models", "activate", "icf")
    other.run("verify", code=1)

    assert "Rebuilt 1 of 1" in other.run("republish", "--patient", "P1000")
    assert "Rebuilt 4 of 4" in other.run("republish")
    assert "No result is missing" in other.run("republish")
    other.run("verify")
    assert other.audit() == clinic.audit()
    old, new = files_in(clinic.root / "outbox"), files_in(other.root / "outbox")
    assert new.keys() == {path for path in old if path.suffix != ".txt"}
    # A DICOM object says when it was made, so only it and the list of its hashes may differ.
    changed = {path.parent for path in new if new[path] != old[path]}
    assert all("scan.dcm" in folder.name for folder in changed)
    assert other.sql("SELECT count(*) FROM history WHERE kind = 'republished'") == [(5,)]


def test_only_what_is_missing_is_touched(clinic):
    outbox = clinic.root / "outbox"
    (outbox / "Lovelace Ada").rename(outbox / "Lovelace Augusta")
    clinic.output(PLAIN, "fov.png").unlink()
    clinic.output("=1+1.jpg", "fov.png").rename(notes := clinic.output("=1+1.jpg", "notes.png"))
    report = clinic.run("republish", code=1)
    assert "Rebuilt 1 of 2" in report
    assert "in its place" in report
    assert clinic.output(PLAIN, "fov.png").exists() and notes.exists()
    assert not (outbox / "Lovelace Ada").exists()


def test_a_deleted_outbox_is_made_again(clinic):
    clinic.serve_once()
    shutil.rmtree(clinic.root / "outbox")
    clinic.run("republish")
    clinic.run("verify")


def test_without_an_original_or_with_an_altered_record_nothing_is_made_up(clinic):
    for name in (SCAN, PLAIN, "=1+1.jpg"):
        shutil.rmtree(clinic.output(name, ""))
    clinic.original(SCAN).write_bytes(b"rot")
    clinic.sql("UPDATE runs SET eye = 'R' WHERE id = ?", clinic.row(PLAIN)["run_id"])
    clinic.sql("UPDATE runs SET original_kept = 0 WHERE id = ?", clinic.row("=1+1.jpg")["run_id"])
    report = clinic.run("republish", code=1)
    for words in ("original is missing", "record has been altered", "no longer kept", "Rebuilt 0"):
        assert words in report
    clinic.run("verify", "--name", "=1+1")


def test_other_findings_get_a_run_of_their_own_and_the_old_record_stays(clinic, monkeypatch):
    old = clinic.row(PLAIN)
    shutil.rmtree(clinic.output(PLAIN, ""))
    monkeypatch.setattr(republish, "_findings", lambda facts, recorded: facts is recorded)
    assert "new run" in clinic.run("republish")
    new, first = clinic.audit(PLAIN)
    assert first == old | {"result_dir": "", "is_current": "0"}
    assert (new["arrival_id"], new["status"], new["model"]) == (old["run_id"], "done", old["model"])
    clinic.run("verify")


@pytest.mark.parametrize("outbox_survives", [True, False])
def test_after_a_restore_no_run_id_is_used_again(clinic, retina, tmp_path, outbox_survives):
    clinic.run("backup")
    clinic.drop("P7_new.jpg", encode_jpeg(photograph(retina, 412)))
    clinic.drop("P8_gone.jpg", encode_jpeg(photograph(retina, 416)))
    clinic.drop("P8_bad.jpg", b"no picture")
    clinic.serve_once()
    before = clinic.audit()
    for name in ("P8_gone.jpg", "P8_bad.jpg"):
        (clinic.root / "incoming" / name).unlink()
    shutil.rmtree(clinic.root / "state")
    if not outbox_survives:
        shutil.rmtree(clinic.root / "outbox")
    report = clinic.run("restore", *(clinic.root / "backups").iterdir())
    clinic.drop("P9_next.jpg", encode_jpeg(photograph(retina, 420)))
    clinic.serve_once()
    assert int(clinic.row("P9_next.jpg")["run_id"]) > max(int(run["run_id"]) for run in before)
    if outbox_survives:
        assert "Recorded 2 newer results" in report
        assert clinic.audit()[1:] == [run for run in before if run["source_path"] != "P8_bad.jpg"]
        assert clinic.original("P7_new.jpg").exists()
        clinic.run("verify", "--recompute", "--name", "P7")
        clinic.run("verify")
        clinic.run("forget", "--patient", "P8", "--yes")
        assert traces(clinic.root / "outbox", "P8_") == []


def test_a_result_names_the_exact_build_and_another_build_reuses_nothing(clinic, tmp_path):
    other = tmp_path / "other"
    for part in ("service", "migrations"):
        shutil.copytree(CHECKOUT / part, other / part)
    with (other / "service/funduswatch/__main__.py").open("a") as file:
        file.write("# Another build.\n")
    clinic.drop("again.jpg", (clinic.root / "incoming" / PLAIN).read_bytes())
    clinic.spawn("serve", "--once", PYTHONPATH=str(other / "service"))
    first, second = (
        json.loads(clinic.output(name, "result.json").read_text())["software"]["funduswatch"]
        for name in (PLAIN, "again.jpg")
    )
    assert funduswatch.__version__ == first != second
    run_id = clinic.row("again.jpg")["run_id"]
    assert clinic.sql("SELECT reused_run_id FROM provenance WHERE run_id = ?", run_id) == [(None,)]
