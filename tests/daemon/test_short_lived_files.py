"""Cameras that delete, overwrite or keep writing their files, and other files that reuse a name."""

import errno
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext, suppress

import numpy as np
import pytest

from funduswatch.core.durable import opened, opened_below, write_synced
from funduswatch.delivery.destination import Destination
from funduswatch.imaging.sample import sample_dicom
from funduswatch.ingest.versions import is_unfinished_copy
from tests.support.service import UNFINISHED, Site, jpeg, ppm, sha256, small_retina
from tests.support.shares import Share

RIGGED = "tests.support.rigged"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), settle_seconds=1, skip_patterns=["*_FA*"])
    with site.serving():
        site.drop("first.jpg", jpeg())
        site.expect("first.jpg", "done")
        yield site
        site.until(lambda: not set(UNFINISHED) & set(site.statuses()))
        site.until(lambda: not any((site.state / "captures").iterdir()))


@contextmanager
def locked(site):
    with closing(sqlite3.connect(site.state / "funduswatch.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def secured(site, data):
    """Wait as a camera does before it goes on, but without a race on a busy machine."""

    query = "SELECT 1 FROM audit WHERE source_sha256 = ?"
    site.until(lambda: is_captured(site, sha256(data)) or site.query(query, sha256(data)))


def is_captured(site, text):
    with suppress(FileNotFoundError):
        return any(text in about.read_text() for about in site.state.glob("captures/*.json"))
    return False


def dicom(patient_id):
    """Its first third is black rows."""
    rgb = np.pad(small_retina(), [(250, 0), (0, 0), (0, 0)])
    return sample_dicom(rgb, patient_id, "Doe^Jane")


@pytest.mark.parametrize("habit", ["deletes", "overwrites", "renames and deletes"])
@pytest.mark.parametrize("is_locked", [False, True], ids=["", "while the database is locked"])
def test_each_short_lived_photograph_gets_its_result(site, habit, is_locked):
    folder = f"{habit} {is_locked}"
    photographs = [jpeg(number, folder.encode()) for number in range(4)]
    with locked(site) if is_locked else nullcontext():
        for number, data in enumerate(photographs):
            path = f"{folder}/IMG.jpg" if habit == "overwrites" else f"{folder}/{number}/IMG.jpg"
            if habit == "renames and deletes":
                site.drop(f"{path}.tmp", data).rename(site.incoming / path)
            else:
                site.drop(path, data)
            secured(site, data)
            if habit != "overwrites":
                (site.incoming / path).unlink()
    rows = site.expect(f"{folder}/*", *["done"] * 4)
    assert sorted(row["source_sha256"] for row in rows) == sorted(map(sha256, photographs))


@pytest.mark.parametrize("is_preallocated", [False, True])
def test_a_writer_that_closes_between_pieces_gives_one_run_for_the_whole(site, is_preallocated):
    data = ppm(1 + is_preallocated)
    for end in (1000, 200_000, len(data) - 3000, len(data)):
        piece = data[:end].ljust(len(data) * is_preallocated, b"\0")
        file = site.incoming / f"pieces {is_preallocated}.ppm"
        with opened(file, os.O_WRONLY | os.O_CREAT) as descriptor:
            os.write(descriptor, piece)
        secured(site, piece)
    file.unlink()
    site.until(lambda: "done" in site.statuses(file.name))
    *earlier, row = site.rows(file.name)
    assert row["source_sha256"] == sha256(data)
    assert {each["status"] for each in earlier} <= {"superseded"}


def test_half_a_file_that_is_deleted_gets_a_row_and_a_warning_but_no_result(site):
    file = site.drop("half.jpg", jpeg(20)[:9000])
    secured(site, jpeg(20)[:9000])
    file.unlink()
    assert site.expect("half.jpg", "skipped")[0]["reason"] == "removed"
    assert "before they could be copied" in site.spawn("status", code=1).stdout


def test_a_file_or_folder_that_is_renamed_at_once_arrives_once(site):
    with locked(site):
        file = site.drop("renamed/New folder/a.jpg", jpeg(21))
        secured(site, jpeg(21))
        file.rename(file.with_name("b.jpg"))
        site.until(lambda: is_captured(site, "b.jpg"))
        file.parent.rename(site.incoming / "renamed/P1")
    site.expect("renamed/P1/*", "done")
    site.until(lambda: not any((site.state / "captures").iterdir()))
    assert site.statuses("renamed/*") == ["done"]


def test_a_capture_outlives_a_crash(tmp_path):
    site = Site(tmp_path, settle_seconds=600)
    with site.serving(RIGGED):
        site.until(
            lambda: json.loads(site.spawn("status", "--json").stdout)["service"]["last_scan_at"]
        )
        file = site.drop("eye.jpg", jpeg())
        secured(site, jpeg())
        file.unlink()
        site.process.kill()
    site.configure(settle_seconds=0.1)
    site.serve_once(RIGGED)
    assert site.statuses() == ["done"]
    site.assert_sound()


def test_without_events_a_file_that_was_seen_and_went_gets_a_row_and_a_warning(tmp_path):
    site = Site(tmp_path, settle_seconds=4, scan_seconds=0.1)
    with Share(tmp_path / "camera", site.incoming) as share, site.serving(RIGGED):
        names = ["deleted.jpg", "overwritten.ppm", "renamed.jpg", "grown.jpg", "camera.lock"]
        contents = [jpeg(1), ppm(1), jpeg(2, b"longer"), jpeg(3)[:5000], b"busy"]
        site.drop("first.jpg", jpeg(), share.server)
        site.expect("*", "done")
        files = [site.drop(*pair, share.server) for pair in zip(names, contents, strict=True)]
        time.sleep(2)
        files[0].unlink()
        files[1].write_bytes(jpeg(4).ljust(len(ppm(1)), b"."))
        files[2].rename(share.server / "new name.jpg")
        files[3].write_bytes(jpeg(3))
        files[4].unlink()
        site.until(lambda: site.statuses().count("done") == 4)
        assert sorted((r["source_path"], r["reason"]) for r in site.rows() if r["reason"]) == [
            ("camera.lock", "other_file"),
            ("deleted.jpg", "removed"),
            ("overwritten.ppm", "removed"),
        ]
        assert "WARNING: 2 went" in site.spawn("status", code=1).stdout


def test_another_patients_file_never_takes_over_an_unfinished_run(site):
    site.drop("reuse/IMG.dcm", dicom("P100")[:290_000])
    assert site.expect("reuse/*", "waiting")[0]["patient_id"] == "P100"
    site.drop("reuse/IMG.dcm", dicom("P200"))
    rows = site.expect("reuse/*", "rejected", "done")
    assert [(r["patient_id"], r["reason"]) for r in rows] == [
        ("P100", "incomplete"),
        ("P200", None),
    ]


def test_a_skipped_file_has_its_patient_and_is_continued_only_by_itself(site):
    whole = dicom("P300")
    for data, count in [(whole[:300_000], 1), (whole, 1), (dicom("P400") + bytes(2), 2)]:
        site.drop("dye/IMG_FA.dcm", data)
        site.until(lambda d=data: sha256(d) in [r["source_sha256"] for r in site.rows("dye/*")])
        assert site.statuses("dye/*") == ["skipped"] * count
    assert [row["patient_id"] for row in site.rows("dye/*")] == ["P300", "P400"]


def test_a_file_that_kills_its_worker_has_its_patient(tmp_path):
    site = Site(tmp_path, max_attempts=1)
    site.drop("eye.dcm", dicom("P100") + b"GREED")
    site.serve_once(RIGGED)
    [row] = site.rows()
    assert (row["reason"], row["patient_id"], row["eye"]) == ("out_of_memory", "P100", "L")


def test_a_log_that_grows_or_starts_again_is_one_run(site):
    for text in (b"one\n", b"one\ntwo\n", b"new\n"):
        site.drop("log/camera.log", text)
        site.until(lambda t=text: [r["source_sha256"] for r in site.rows("log/*")] == [sha256(t)])
    assert site.statuses("log/*") == ["skipped"]


def test_results_that_are_copied_into_incoming_get_no_results(site, tmp_path):
    result = site.outbox / site.rows("first.jpg")[0]["result_dir"]
    shutil.copytree(result, site.incoming / "ours/folder")
    shutil.copy(result / "overlay.jpg", site.incoming / "ours/for the doctor.jpg")
    foreign = shutil.copytree(result, tmp_path / "another site's")
    (foreign / "overlay.jpg").write_bytes(jpeg(30))
    foreign.rename(site.incoming / "ours/foreign")
    rows = site.expect("ours/*", *["skipped"] * (2 * len(list(result.iterdir())) + 1))
    assert {row["reason"] for row in rows} == {"own_output"}


def test_a_path_longer_than_the_kernel_takes_gets_its_result(tmp_path):
    site, folders = Site(tmp_path), ["x" * 200] * 22
    with opened_below(site.incoming, folders, lambda name, at: os.mkdir(name, dir_fd=at)) as deep:
        write_synced("eye.jpg", jpeg(), at=deep)
    with site.serving(RIGGED):
        [row] = site.expect("*", "done")
        assert row["source_path"] == "/".join([*folders, "eye.jpg"])
        assert not site.problems
    site.assert_sound()
    site.spawn("forget", "--run", row["run_id"], "--yes")


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP])
def test_an_outbox_that_cannot_change_owners_still_gets_results(tmp_path, monkeypatch, code):
    def refuse(*_arguments, **_options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "chown", refuse)
    outbox = Destination(tmp_path, "tag", os.getgid())
    outbox.prepare()
    outbox.stage("1", {"mask.png": b"mask"})
    outbox.publish("1", "room/result")
    assert (tmp_path / "room/result/mask.png").read_bytes() == b"mask"


@pytest.mark.parametrize("seed", range(20))
def test_only_cutting_and_zeroing_make_an_unfinished_copy(tmp_path, seed):
    chance = np.random.default_rng(seed)
    whole = chance.integers(1, 256, chance.integers(10, 3 << 20), np.uint8)
    part = whole[: chance.integers(2, len(whole))].copy()
    part[slice(*sorted(chance.integers(0, len(part), 2)))] = 0
    old, new = tmp_path / "old", tmp_path / "new"
    new.write_bytes(whole.tobytes())
    old.write_bytes(part.tobytes())
    assert is_unfinished_copy(old, new)
    assert not is_unfinished_copy(new, old)
    at = chance.integers(len(part))
    part[at] = whole[at] % 255 + 1
    old.write_bytes(part.tobytes())
    assert not is_unfinished_copy(old, new)
