"""`serve --once`: real camera files, the order of syncs, and a user who may not read everything."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.machine import need
from tests.support.service import Site, jpeg

RIGGED = "tests.support.rigged"
# Root without the power to override permissions is like any other user to its own files.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


def test_real_files_get_their_outcomes(tmp_path, real_data):
    site = Site(tmp_path, workers=2)
    shutil.copytree(real_data / "formats", site.incoming, dirs_exist_ok=True)
    photographs = [min((real_data / name / "images").iterdir()) for name in ("hrf", "stare")]
    for photograph in photographs:
        shutil.copy(photograph, site.incoming)
    site.serve_once()
    statuses = {row["source_path"]: row["status"] for row in site.rows()}
    assert statuses.keys() == {path.name for path in site.incoming.iterdir()}
    done = {"zeiss_visucam500_color.dcm", *(path.name for path in photographs)}
    assert {path for path, status in statuses.items() if status == "done"} == done
    assert {statuses[path] for path in statuses.keys() - done} == {"skipped", "rejected"}
    assert {statuses[path] for path in ("DICOMDIR", "test-SR.dcm", "CT_small.dcm")} == {"skipped"}
    [zeiss] = site.rows("zeiss_visucam*")
    assert zeiss["eye"] and zeiss["patient_id"] and "VISUCAM" in zeiss["camera"].upper()
    site.assert_sound()


def test_a_single_pass_leaves_an_unfinished_copy_waiting_for_the_next(tmp_path):
    site = Site(tmp_path)
    site.drop("eye.jpg", jpeg()[:5000])
    site.drop("other.jpg.part", jpeg(1))
    site.serve_once(RIGGED)
    assert site.statuses() == ["waiting"]
    site.drop("eye.jpg", jpeg())
    site.serve_once(RIGGED)
    assert site.statuses() == ["done"]
    site.assert_sound()


def test_data_is_synced_before_it_is_renamed_and_before_it_is_recorded(tmp_path):
    need("strace")
    site = Site(tmp_path)
    site.spawn("models", "activate", "icf")
    site.drop("eye.jpg", jpeg())
    trace = [
        "strace",
        "-fy",
        "--seccomp-bpf",
        "-o",
        tmp_path / "trace",
        "-e",
        "trace=/sync,/rename",
    ]
    command = site.command("serve", "--once", program=RIGGED)
    subprocess.run([*trace, *command], env=site.environment, check=True)
    calls = iter((tmp_path / "trace").read_text().splitlines())
    for step in [
        r"sync\(.*/scratch/copy",
        r"rename.*/originals/",
        r"sync\(.*/originals/\w\w>",
        r"sync\(.*db-wal",
        r"sync\(.*/mask.png",
        r"sync\(.*/result.json",
        r"sync\(.*/\.funduswatch/\w+-1>",
        r"sync\(.*db-wal",
        r"rename.*eye\.jpg_",
        r"sync\(.*/outbox>",
        r"sync\(.*db-wal",
    ]:
        assert any(re.search(step, call) for call in calls), step


def test_what_may_not_be_read_is_reported_and_taken_up_once_it_may(tmp_path):
    site = Site(tmp_path, incomplete_seconds=1)
    if os.geteuid() == 0:
        need("setpriv")
        if subprocess.run([*UNPRIVILEGED, "true"]).returncode:
            pytest.skip("needs the right to drop capabilities")
        site.prefix = UNPRIVILEGED
    site.drop("locked.jpg", jpeg(1)).chmod(0)
    site.drop("room/eye.jpg", jpeg(2)).parent.chmod(0)
    with site.serving(RIGGED):
        site.until(lambda: "cannot be read" in site.status_line)
        [row] = site.expect("*", "failed")
        assert row["reason"] == "unreadable"
        assert len(site.notices()) == 1
        for name in ("locked.jpg", "room"):
            (site.incoming / name).chmod(0o700)
        site.expect("*", "superseded", "done", "done")
        site.until(lambda: not site.problems)
        # A handled file that is locked for a while is no new arrival.
        (site.incoming / "locked.jpg").chmod(0)
        site.until(lambda: site.query("SELECT 1 FROM seen_files WHERE look_at IS NOT NULL"))
        (site.incoming / "locked.jpg").chmod(0o600)
        site.until(lambda: not site.query("SELECT 1 FROM seen_files WHERE look_at IS NOT NULL"))
    assert site.statuses() == ["superseded", "done", "done"]
    site.assert_sound()
