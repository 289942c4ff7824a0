"""Unpublished results of `reprocess` lie in the state folder, and every command must know."""

import shutil
import subprocess
from datetime import datetime

import pytest

from funduswatch.forest.model import write_model
from funduswatch.retina.tasks import load_model
from funduswatch.store.database import Database
from funduswatch.web.server import create_app

SCAN = "Lovelace Ada/scan.dcm"


@pytest.fixture(scope="module")
def reprocessed(shared_clinic, tmp_path_factory):
    clinic = shared_clinic.copy_to(tmp_path_factory.mktemp("trial") / "clinic")
    model, file = load_model(None), clinic.root / "trial.fwm"
    manifest = model.manifest.model_copy(update={"name": "trial"})
    file.write_bytes(write_model(manifest, model.arrays))
    clinic.run("models", "add", file)
    subprocess.run(clinic.command("reprocess", "--model", "trial", "--name", "scan"), check=True)
    return clinic


@pytest.fixture
def clinic(reprocessed, tmp_path):
    return reprocessed.copy_to(tmp_path / "clinic")


def test_they_are_backed_up_restored_and_verified(clinic):
    clinic.run("backup")
    shutil.rmtree(clinic.root / "state")
    clinic.run("restore", *(clinic.root / "backups").iterdir())
    clinic.run("verify", "--recompute", "--model", "trial")
    (mask,) = (clinic.root / "state/results").rglob("mask.png")
    mask.unlink()
    assert str(mask) in clinic.run("verify", code=1)


def test_they_are_forgotten_with_their_arrival(clinic):
    first = clinic.audit(SCAN)[-1]
    clinic.run("forget", "--run", first["run_id"], "--yes")
    assert len(clinic.audit("--status", "forgotten")) == 2
    assert list((clinic.root / "state/results").rglob("*.dcm")) == []


def test_staff_see_them_only_in_a_search_and_marked_as_a_trial(clinic):
    clinic.configure(review_needs_token=False)
    trial = clinic.row(SCAN)
    with Database(clinic.settings.state, "read") as database:
        arrived = datetime.fromisoformat(trial["received_at"]).astimezone()
        staff = create_app(clinic.settings, database, lambda: arrived).test_client()
        assert staff.get("/").text.count("Lovelace, Ada") == 1
        assert "trial@" not in staff.get("/search").text.partition("</form>")[2]
        assert "Trial, trial@" in staff.get("/search?all_runs=on").text
        assert "was not published" in staff.get(f"/runs/{trial['run_id']}").text
        assert staff.get(f"/runs/{trial['run_id']}/overlay.jpg").status_code == 200
