"""A site changes its model. Each test has its own copy of a site with two results."""

import json

import cv2
import numpy as np
import pytest

from funduswatch.admin.site_models import SiteModels
from funduswatch.forest.model import write_model
from funduswatch.retina import tasks
from funduswatch.store.database import Database
from tests.support.service import Site, jpeg, ppm, sha256


@pytest.fixture(scope="module")
def with_two_results(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site.drop("a/first.jpg", jpeg(1))
    site.drop("b/second.ppm", ppm(1))
    site.serve_once()
    site.run("models", "add", variant(site, "clinic", "1", 0.8))
    return site


@pytest.fixture
def site(with_two_results, tmp_path):
    return with_two_results.copy_to(tmp_path / "site")


def variant(site, name, version, threshold):
    model = tasks.load_model()
    changes = {"name": name, "version": version, "threshold": threshold}
    data = write_model(model.manifest.model_copy(update=changes), model.arrays)
    return site.drop(f"{name}-{version}-{threshold}.fwm", data, site.root)


def listing(site):
    return {row["model"]: row for row in json.loads(site.run("models", "list", "--json"))}


def mask_in(folder):
    return cv2.imread(str(folder / "mask.png"), cv2.IMREAD_GRAYSCALE) > 0


def test_a_new_site_gets_the_default_and_an_upgrade_does_not_change_it(site, monkeypatch):
    default = tasks.load_model()
    later = variant(site, "cascade", "99", 0.5).rename(site.root / "cascade@99.fwm")
    shipped = [*tasks.shipped_models(), later]
    monkeypatch.setattr(tasks, "shipped_models", lambda: shipped)
    assert tasks.load_model().label == "cascade@99"
    with Database(site.state) as database:
        assert SiteModels(database).choose().models[0].sha256 == default.sha256
    assert listing(site)[default.label] | {"added_at": None} == {
        "model": default.label,
        "method": default.manifest.method,
        "sha256": default.sha256,
        "task": "vessels",
        "active": True,
        "shipped": True,
        "results": 2,
        "added_at": None,
    }


def test_a_version_never_changes(site):
    file = variant(site, "clinic", "1", 0.8)
    for _ in range(2):
        site.run("models", "add", file)
    other = site.run("models", "add", variant(site, "clinic", "1", 0.7), code=1)
    assert "other bytes" in other
    assert listing(site)["clinic@1"]["sha256"] == sha256(file.read_bytes())
    assert not listing(site)["clinic@1"]["active"]
    assert "0.8" in site.run("models", "show", "clinic")
    file.unlink()


def test_an_unknown_or_damaged_model_is_never_activated(site):
    assert "clinic@1" in site.run("models", "activate", "nothing", code=1)
    damaged = site.drop("damaged.fwm", tasks.load_model().data[:-200], site.root)
    assert "damaged" in site.run("models", "activate", damaged, code=1)
    assert "No other model" in site.run("models", "rollback", code=1)


def test_reprocess_compares_in_private_and_keeps_the_old_results(site):
    old = site.rows()
    # An earlier mask that staff have moved away is made again for the comparison.
    moved = (site.outbox / old[0]["result_dir"]).rename(site.root / "moved")
    report = json.loads(site.spawn("reprocess", "--model", "clinic", "--json").stdout)
    moved.rename(site.outbox / old[0]["result_dir"])
    rows = site.rows()
    assert site.statuses() == ["done"] * 4
    assert rows[:2] == old
    dice = {}
    for row in rows[2:]:
        assert (row["model"], row["result_dir"]) == ("clinic@1", None)
        before = mask_in(site.outbox / old[row["arrival_id"] - 1]["result_dir"])
        after = mask_in(site.state / "results/0000" / str(row["run_id"]))
        dice[row["run_id"]] = 2 * (before & after).sum() / (before.sum() + after.sum())
    against = report["against"][old[0]["model"]]
    assert dict(against["least_alike"]) == pytest.approx(dice)
    assert against["dice"]["mean"] == pytest.approx(np.mean(list(dice.values())))
    assert against["dice"]["mean"] < 0.99
    assert against["shifts"]["vessel_density_fraction"]["change_percent"] < -1
    site.assert_sound()


def test_reprocess_again_redoes_nothing_and_publishes_only_what_is_asked_for(site):
    for _ in range(2):
        assert "Dice between the masks" in site.spawn("reprocess", "--model", "clinic").stdout
    assert len(site.rows()) == 4
    site.spawn("reprocess", "--model", "clinic", "--name", "second", "--publish")
    assert len(site.rows()) == 5
    assert len(list((site.outbox / "b").iterdir())) == 2
    assert len(list((site.outbox / "a").iterdir())) == 1
    assert site.record(site.rows()[-1])["model"]["name"] == "clinic"
    site.assert_sound()


def test_activation_and_roll_back_reach_the_running_service_and_are_recorded(site):
    default = tasks.load_model().label
    with site.serving():
        site.run("models", "activate", "clinic@1")
        site.drop("c/1.jpg", jpeg(1))
        assert site.expect("c/1.jpg", "done")[0]["model"] == "clinic@1"
        site.run("models", "rollback")
        site.drop("c/2.jpg", jpeg(2))
        assert site.expect("c/2.jpg", "done")[0]["model"] == default
    query = "SELECT model, actor FROM history WHERE kind = 'model_activated' AND model LIKE 'c%'"
    events = site.query(query)
    assert [event["model"] for event in events] == [default, "clinic@1", default]
    assert [event["actor"] == "service" for event in events] == [True, False, False]


def test_without_a_service_reprocess_can_be_cancelled_and_resumes_by_itself(site):
    file = variant(site, "clinic", "2", 0.6)
    site.run("reprocess", "--model", file, "--no-wait")
    site.run("reprocess", "--model", "clinic@2", "--name", "b/", "--cancel")
    statuses = site.query("SELECT status FROM audit WHERE model = 'clinic@2' ORDER BY 1")
    assert [row["status"] for row in statuses] == ["queued", "skipped"]
    site.drop("unseen.jpg", jpeg(3))
    report = json.loads(site.spawn("reprocess", "--model", "clinic@2", "--json").stdout)
    assert report["runs"] == {"done": 2}
    assert site.rows("unseen.jpg") == []
    site.assert_sound()
