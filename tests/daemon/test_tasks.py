"""A release brings a new task, and a site uses, changes and audits its model like any other."""

import json
import shutil

from funduswatch.forest.model import Manifest, write_model
from tests.support.service import Site, jpeg


def test_a_new_task_needs_only_its_package_and_its_registration(tmp_path):
    site = Site(tmp_path)
    for version, threshold in [("1", 0.4), ("2", 0.6)]:
        about = Manifest(
            name="level", version=version, method="level", parameters={}, threshold=threshold
        )
        site.drop(f"level@{version}.fwm", write_model(about, {}), tmp_path)

    def run(*words):
        shipped = str(tmp_path / "level@1.fwm")
        return site.spawn(
            *words, program="tests.support.bright.program", BRIGHT_MODEL=shipped
        ).stdout

    def used(run_id):
        query = "SELECT model FROM result_models WHERE run_id = ? AND task = 'bright'"
        return [model for (model,) in site.sql(query, run_id)]

    site.drop("old.jpg", jpeg(1))
    site.serve_once()
    vessel_model = site.rows()[0]["model"]
    site.drop("new.jpg", jpeg(1))
    run("serve", "--once")
    old, new = map(site.record, site.rows())
    assert (used(1), used(2), new["models"]["bright"]["name"]) == ([], ["level@1"], "level")
    assert new["outputs"].keys() - old["outputs"].keys() == {"bright.png"}
    assert site.sql("SELECT 1 FROM history WHERE kind = 'model_activated' AND model = 'level@1'")

    report = json.loads(
        run("reprocess", "--model", tmp_path / "level@2.fwm", "--publish", "--json")
    )
    assert report["against"].keys() == {"no model", "level@1"}
    assert [row["model"] for row in site.rows()] == [vessel_model] * 4
    assert 0 < site.record(site.rows()[3])["bright_px"] < new["bright_px"]
    assert [row["run_id"] for row in site.audit("--model", "level@2")] == ["4", "3"]

    active = "SELECT model FROM model_versions WHERE is_active AND task IN ('vessels', 'bright')"
    run("models", "activate", "level@2")
    assert site.sql(active) == [(vessel_model,), ("level@2",)]
    run("models", "rollback", "bright")
    assert site.sql(active) == [(vessel_model,), ("level@1",)]

    shutil.rmtree(site.outbox / site.rows()[3]["result_dir"])
    run("republish")
    run("verify", "--recompute")
    site.assert_sound()
