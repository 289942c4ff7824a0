"""Files arriving in every way, at one real service with its real workers."""

import json
import os
import shutil
import stat
import time
from datetime import datetime

import cv2
import numpy as np
import pytest

from funduswatch.imaging.limits import MAX_FILE_BYTES
from tests.support.service import Site, is_alive, jpeg, ppm, sha256, small_retina

PATIENT = "Prufling"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(
        tmp_path_factory.mktemp("site"),
        incomplete_seconds=6,
        skip_patterns=["*infrared*"],
        patient_id_patterns=[r"id(?P<id>\d+)"],
    )
    site.drop("early/before start.jpg", jpeg(100))
    site.drop("late/never finished.jpg", jpeg(101)[:9000])
    site.drop("late/left behind.jpg.part", jpeg(102))
    with site.serving(WATCHDOG_USEC="600000"):
        yield site


def test_a_photograph_becomes_a_result_folder_and_a_row(site):
    site.drop(f"room 1/{PATIENT}_id77_OD.jpg", jpeg(1))
    [row] = site.expect("room 1/*", "done")
    folder = site.outbox / row["result_dir"]
    assert row["result_dir"].startswith(f"room 1/{PATIENT}_id77_OD.jpg")
    names = {"mask.png", "overlay.jpg", "fov.png", "probability.png", "disc.png", "result.json"}
    names |= {"segments.csv", "artery_vein.png"}
    assert {file.name for file in folder.iterdir()} == names
    assert (row["source_sha256"], row["patient_id"], row["eye"]) == (sha256(jpeg(1)), "77", "R")
    assert row["mask_sha256"] == sha256((folder / "mask.png").read_bytes())
    mask = cv2.imread(str(folder / "mask.png"), cv2.IMREAD_GRAYSCALE)
    assert mask.shape == (400, 400)
    record = site.record(row)
    assert record["vessel_px"] == np.count_nonzero(mask) > 1000
    assert record["model"]["sha256"] == row["model_sha256"]
    assert (record["received_at"], record["finished_at"]) == (
        row["received_at"],
        row["finished_at"],
    )
    query = "SELECT number, started_at, finished_at, outcome, error FROM attempts WHERE run_id = ?"
    assert record["attempts"] == site.query(query, row["run_id"])


def test_results_are_for_the_group_and_the_state_is_private(site):
    [row] = site.expect("early/*", "done")
    folder = site.outbox / row["result_dir"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)} == {0o750}
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o640}
    private = [site.state, *site.state.glob("originals/**/*"), *site.state.glob("models/*")]
    assert not any(path.stat().st_mode & 0o077 for path in private)


def test_systemd_hears_the_watchdog_and_the_status(site):
    beats = site.notified.count("WATCHDOG=1")
    site.until(lambda: site.notified.count("WATCHDOG=1") > beats + 2)
    site.until(lambda: site.status_line == "STATUS=Idle")


def test_a_second_service_on_the_same_state_is_refused(site):
    assert "already running" in site.spawn("serve", "--once", code=1).stderr


def test_a_bad_file_gets_a_notice_with_the_remedy_and_is_kept(site):
    site.drop(f"bad/{PATIENT}.jpg", b"Export failed")
    [row] = site.expect("bad/*", "rejected")
    [notice] = site.notices("bad/*")
    assert notice.name.startswith(f"{PATIENT}.jpg")
    assert "Export the photograph from the camera again" in notice.read_text()
    assert row["reason"] == "not_an_image"
    assert list(site.state.glob(f"originals/*/{row['source_sha256']}"))


def test_of_a_skipped_file_only_the_hash_is_kept(site):
    files = {"skip/report.pdf": b"%PDF-1.4 report", "skip/eye-INFRARED.jpg": jpeg(2)}
    files["skip/film.avi"] = b"RIFF film " * 4_000_000
    for path, data in files.items():
        site.drop(path, data)
    rows = site.expect("skip/*", "skipped", "skipped", "skipped")
    assert site.outcomes(site.rows("skip/film*")[0]["run_id"]) == []
    assert {row["reason"] for row in rows} == {"document", "skipped_by_name", "other_file"}
    assert {row["source_sha256"] for row in rows} == set(map(sha256, files.values()))
    site.until(lambda: not any(any(site.state.glob(f"*/*/{sha256(d)}")) for d in files.values()))
    assert not (site.outbox / "skip").exists()


def test_links_pipes_and_devices_are_recorded_and_never_opened(site, tmp_path):
    secret = site.drop("secret.jpg", jpeg(3), tmp_path)
    folder = site.incoming / "odd"
    folder.mkdir()
    (folder / "link.jpg").symlink_to(secret)
    (folder / "folder").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe.jpg")
    if os.geteuid() == 0:
        os.mknod(folder / "zero.jpg", stat.S_IFCHR | 0o600, os.makedev(1, 5))
    rows = site.expect("odd/*", *["skipped"] * len(list(folder.iterdir())))
    assert {(row["reason"], row["source_sha256"]) for row in rows} == {("not_a_regular_file", None)}


def test_a_file_past_the_byte_limit_is_refused_unread(site):
    with site.drop("huge/eye.tiff", b"").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    [row] = site.expect("huge/*", "rejected")
    assert (row["reason"], row["source_sha256"]) == ("too_large", None)
    assert len(site.notices("huge/*")) == 1


@pytest.mark.parametrize(
    ("name", "data", "start"),
    [
        ("empty.jpg", jpeg(4), lambda data: b""),
        ("paused.jpg", jpeg(5), lambda data: data[:9000]),
        ("preallocated.jpg", jpeg(6), lambda data: data[:9000].ljust(len(data), b"\0")),
        ("all zeros.jpg", jpeg(7), lambda data: bytes(len(data))),
        ("paused.ppm", ppm(1), lambda data: data[:250_000]),
        ("preallocated.ppm", ppm(2), lambda data: data[:250_000].ljust(len(data), b"\0")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfinished_copy_waits_and_gives_one_result(site, name, data, start):
    file = site.drop(f"copy/{name}", start(data))
    site.expect(f"copy/{name}", "waiting")
    times = file.stat()
    with file.open("r+b") as rest:
        rest.write(data)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    site.until(lambda: "done" in site.statuses(f"copy/{name}"))
    *earlier, row = site.rows(f"copy/{name}")
    assert row["source_sha256"] == sha256(data)
    assert {each["status"] for each in earlier} <= {"superseded"}


def test_a_copy_that_pauses_in_the_last_dark_rows_waits_and_a_sparse_file_only_for_a_while(site):
    data = b"P6 400 420 255\n" + np.pad(small_retina(), [(10, 10), (0, 0), (0, 0)]).tobytes()
    with site.drop("hole/eye.ppm", data[:-9000]).open("ab") as file:
        file.truncate(len(data))
    [row] = site.expect("hole/*", "done")
    assert row["source_sha256"] == sha256(data)
    [attempt] = site.record(row)["attempts"]
    started = datetime.fromisoformat(attempt["started_at"]).timestamp()
    assert started - (site.incoming / "hole/eye.ppm").stat().st_ctime >= 2.9


def test_a_file_that_stays_incomplete_is_rejected_and_taken_up_when_it_changes(site):
    [row] = site.expect("late/never*", "rejected")
    assert row["reason"] == "incomplete"
    assert len(site.notices("late/never*")) == 1
    site.drop("late/never finished.jpg", jpeg(101))
    site.expect("late/never*", "superseded", "done")
    assert site.notices("late/never*") == []


def test_a_broken_photograph_that_another_overwrites_keeps_its_reason(site):
    site.drop("overwritten/IMG.jpg", jpeg(30)[:9000])
    site.expect("overwritten/*", "waiting")
    site.drop("overwritten/IMG.jpg", ppm(3))
    first, _ = site.expect("overwritten/*", "rejected", "done")
    assert first["reason"] == "incomplete"
    assert len(site.notices("overwritten/*")) == 1


def test_a_temporary_name_is_left_alone_until_it_is_renamed_or_abandoned(site):
    file = site.drop("temporary/.eye.jpg.Xy12Ab", jpeg(8))
    site.drop("temporary/other.jpg", jpeg(9))
    site.until(lambda: site.rows("temporary/other.jpg"))
    file.rename(file.with_name("eye.jpg"))
    rows = site.expect("temporary/*", "done", "done")
    assert rows[1]["source_path"] == "temporary/eye.jpg"
    site.expect("late/left*", "done")


def test_litter_is_never_recorded_and_a_folder_can_be_moved_in(site, tmp_path):
    litter = ["@eaDir/a.jpg", ".@__thumb/a.jpg", ".stversions/a.jpg", "._a.jpg", "Thumbs.db"]
    for number, path in enumerate([*litter, "deep/er/eye.jpg"]):
        site.drop(f"visit/{path}", jpeg(10 + number), tmp_path)
    shutil.move(tmp_path / "visit", site.incoming)
    [row] = site.expect("visit/*", "done")
    assert row["source_path"] == "visit/deep/er/eye.jpg"


def test_a_file_removed_while_incomplete_ends_without_a_notice(site):
    file = site.drop("gone/half.jpg", jpeg(20)[:5000])
    site.expect("gone/half.jpg", "waiting")
    file.unlink()
    [row] = site.expect("gone/half.jpg", "skipped")
    assert row["reason"] == "removed"
    assert site.notices("gone/*") == []


def test_a_reused_name_gives_a_new_result_and_a_touch_gives_none(site):
    file = site.drop("reuse/IMG.jpg", jpeg(21))
    site.expect("reuse/*", "done")
    file.touch()
    time.sleep(1)
    times = file.stat()
    file.write_bytes(jpeg(22))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    rows = site.expect("reuse/*", "done", "done")
    assert [row["source_sha256"] for row in rows] == [sha256(jpeg(21)), sha256(jpeg(22))]
    assert len(list((site.outbox / "reuse").iterdir())) == 2


def test_the_same_bytes_are_computed_once_and_neither_result_names_the_other(site):
    names = ["twins/Alpha_id111_OD.jpg", "twins/Beta_id222_OS.jpg"]
    for name in names:
        site.drop(name, jpeg(23))
    first, second = site.expect("twins/*", "done", "done")
    query = "SELECT reused_run_id AS id FROM results WHERE run_id IN (?, ?) AND reused_run_id"
    assert len(site.query(query, first["run_id"], second["run_id"])) == 1
    assert first["mask_sha256"] == second["mask_sha256"]
    for row, other in ((first, second), (second, first)):
        assert site.record(row)["patient_id"] == row["patient_id"] != other["patient_id"]
        for file in (site.outbox / row["result_dir"]).iterdir():
            assert other["source_path"][6:14].encode() not in file.read_bytes()


def test_an_altered_result_is_never_copied_for_a_twin(site):
    site.drop("altered/first.jpg", jpeg(24))
    [first] = site.expect("altered/*", "done")
    mask = site.outbox / first["result_dir"] / "mask.png"
    good = mask.read_bytes()
    mask.write_bytes(bytes(len(good)))
    site.drop("altered/second.jpg", jpeg(24))
    second = site.expect("altered/*", "done", "done")[1]
    assert (site.outbox / second["result_dir"] / "mask.png").read_bytes() == good
    mask.write_bytes(good)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("Pr\udcfcfling.jpg", "Pr\\xfcfling.jpg"),
        ("眼" * 83 + ".jpg", None),
        ("=1+1 <b>\n%s.jpg", None),
    ],
    ids=["latin-1", "longest", "markup"],
)
def test_any_name_works(site, name, spelling, request):
    folder = request.node.callspec.id
    site.drop(f"{folder}/{name}", b"")
    site.expect(f"{folder}/*", "waiting")
    site.drop(f"{folder}/{name}", jpeg(25))
    site.until(lambda: "done" in site.statuses(f"{folder}/*"))
    row = site.rows(f"{folder}/*")[-1]
    assert (
        row["source_path"] == site.record(row)["source"]["path"] == f"{folder}/{spelling or name}"
    )


def test_a_clean_stop_and_a_restart_redo_nothing_and_the_log_names_nobody(site):
    site.drop(f"last/{PATIENT}.jpg", jpeg(26))
    site.expect("last/*", "done")
    site.until(lambda: not {"waiting", "queued", "running"} & set(site.statuses()))
    workers = site.worker_pids()
    assert site.stop() == 0
    assert "STOPPING=1" in site.notified
    assert workers and not any(map(is_alive, workers))
    before = site.rows(), site.query("SELECT * FROM attempts")
    site.serve_once()
    assert (site.rows(), site.query("SELECT * FROM attempts")) == before
    site.assert_sound()
    assert PATIENT not in site.log and ".jpg" not in site.log
    assert "done" in {json.loads(line)["event"] for line in site.log.splitlines()}
