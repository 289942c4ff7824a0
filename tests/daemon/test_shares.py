"""Shares and disks that raise no events, vanish, hang, fill up or turn read-only."""

import socket
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest

from funduswatch.admin.folders import check_folders
from funduswatch.core.settings import Settings, SettingsError
from tests.support.service import Site, jpeg, sha256, until
from tests.support.shares import Share, fill, need_mounts, small_disk

RIGGED = "tests.support.rigged"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Both folders are shares. Each test leaves them mounted and well."""
    root = tmp_path_factory.mktemp("site")
    site = Site(root, stall_seconds=1.5, max_attempts=1)
    with (
        Share(root / "camera", site.incoming) as site.camera,
        Share(root / "nas", site.outbox) as site.nas,
        site.serving(RIGGED, WATCHDOG_USEC="600000"),
    ):
        yield site
        site.stop()
        site.assert_sound()
        assert "failed" not in site.statuses()


def capture(site, path, number):
    return site.drop(path, jpeg(number), site.camera.server)


def says(site, part, words):
    site.until(lambda: words in site.problems.get(part, "") and words in site.status_line)


def recovers(site):
    site.until(lambda: not site.problems and site.status_line == "STATUS=Idle")


def test_without_events_every_file_is_found_even_one_overwritten_in_place(site):
    for number in range(6):
        capture(site, f"quiet/{number % 3}/{number}.jpg", number)
    site.expect("quiet/*", *["done"] * 6)
    capture(site, "quiet/0/0.jpg", 7)
    assert site.expect("quiet/*", *["done"] * 7)[-1]["source_sha256"] == sha256(jpeg(7))


def test_an_unmounted_share_is_reported_and_a_waiting_file_survives_it(site):
    site.drop("away/half.jpg", jpeg(10)[:5000], site.camera.server)
    site.expect("away/*", "waiting")
    site.camera.unmount()
    says(site, "incoming", "mounted")
    assert "mounted" in site.spawn("status", code=None).stdout
    capture(site, "away/half.jpg", 10)
    capture(site, "away/new.jpg", 11)
    site.camera.mount()
    site.expect("away/*", "done", "done")
    recovers(site)


def test_nothing_is_written_beneath_an_unmounted_outbox(site):
    site.nas.unmount()
    capture(site, "beneath/eye.jpg", 12)
    says(site, "outbox", "mounted")
    site.expect("beneath/*", "queued")
    assert list(site.outbox.iterdir()) == []
    site.nas.mount()
    site.expect("beneath/*", "done")
    recovers(site)


def test_a_read_only_outbox_pauses_and_a_read_only_incoming_folder_works(site):
    for share in (site.nas, site.camera):
        share.unmount()
        share.mount("ro")
    capture(site, "read-only/eye.jpg", 13)
    says(site, "outbox", "Read-only")
    site.expect("read-only/*", "queued")
    site.nas.unmount()
    site.nas.mount()
    site.expect("read-only/*", "done")
    recovers(site)


@pytest.mark.parametrize(("share", "part"), [("camera", "incoming"), ("nas", "outbox")])
def test_a_hung_share_is_reported_while_the_watchdog_is_still_fed(site, share, part):
    with getattr(site, share).hanging():
        capture(site, f"hung/{part}.jpg", 14 + len(part))
        says(site, part, "does not answer")
        beats = site.notified.count("WATCHDOG=1")
        site.until(lambda: site.notified.count("WATCHDOG=1") > beats + 2)
    site.expect(f"hung/{part}.jpg", "done")
    recovers(site)


def test_one_camera_that_hangs_or_vanishes_holds_up_no_other(tmp_path):
    site = Site(tmp_path, stall_seconds=1)
    with (
        Share(tmp_path / "first", site.incoming / "first") as first,
        site.serving(RIGGED),
        Share(tmp_path / "second", site.incoming / "rooms/second") as second,
    ):
        site.drop("half.jpg", jpeg()[:5000], first.server)
        site.expect("first/*", "waiting")
        with first.hanging():
            says(site, "incoming first", "does not answer")
            site.drop("eye.jpg", jpeg(1), second.server)
            site.drop("rooms/local.jpg", jpeg(2))
            site.expect("rooms/*", "done", "done")
        first.unmount()
        says(site, "incoming first", "mounted")
        site.drop("half.jpg", jpeg(), first.server)
        first.mount()
        site.expect("*", "done", "done", "done")
        recovers(site)


def test_a_service_starts_and_stops_while_its_share_hangs(tmp_path):
    site = Site(tmp_path, stall_seconds=1)
    with Share(tmp_path / "camera", site.incoming) as share, share.hanging(), site.serving(RIGGED):
        says(site, "incoming", "does not answer")
        assert site.stop() == 0


def test_a_single_pass_fails_while_the_outbox_is_away_and_writes_nothing_there(tmp_path):
    site = Site(tmp_path)
    site.serve_once(RIGGED)
    site.outbox.rename(tmp_path / "elsewhere")
    site.outbox.mkdir()
    site.drop("eye.jpg", jpeg())
    assert "mounted" in site.spawn("serve", "--once", program=RIGGED, code=1).stderr
    assert list(site.outbox.iterdir()) == []
    (site.outbox / ".funduswatch").mkdir()
    site.serve_once(RIGGED)
    assert site.statuses() == ["done"]


def test_full_disks_pause_the_work_and_lose_nothing(tmp_path):
    site = Site(tmp_path, max_attempts=1)
    with small_disk(site.state, 48), small_disk(site.outbox, 4), site.serving(RIGGED):
        for number, (disk, leaving_bytes, words) in enumerate(
            [
                (site.state, 2 << 20, "full"),
                (site.state, 0, "full"),
                (site.outbox, 8192, "No space"),
            ]
        ):
            fill(disk / "filler", leaving_bytes)
            site.drop(f"{number}.jpg", jpeg(number))
            site.until(lambda words=words: words in site.status_line)
            assert "done" not in site.statuses(f"{number}.jpg")
            (disk / "filler").unlink()
            site.expect(f"{number}.jpg", "done")
            recovers(site)
        site.stop()
        site.assert_sound()


def test_a_disk_that_fills_up_under_a_backlog_loses_nothing(tmp_path):
    site = Site(tmp_path, max_attempts=1)
    with small_disk(site.state, 48), site.serving(RIGGED):
        for number in range(12):
            site.drop(f"{number}.jpg", jpeg(number, b"SLOW"))
        site.until(lambda: len(site.rows()) == 12)
        # With the log emptied, the very next commit needs space.
        with closing(sqlite3.connect(site.state / "funduswatch.db", timeout=30)) as connection:
            while "database" not in site.status_line:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                with suppress(OSError):
                    fill(site.state / "filler")
                time.sleep(0.5)
        (site.state / "filler").unlink()
        site.expect("*", *["done"] * 12)
        recovers(site)
        site.stop()
        site.assert_sound()


def test_originals_move_after_the_commit_and_never_overwrite_one(tmp_path):
    site = Site(tmp_path, processed=tmp_path / "processed")
    with site.serving(RIGGED):
        site.drop("room/bad.jpg", b"text")
        for number in range(2):
            file = site.drop("room/eye.jpg", jpeg(number))
            site.until(lambda file=file: not file.exists())
            assert site.statuses("room/eye.jpg") == ["done"] * (number + 1)
        site.expect("room/bad.jpg", "rejected")
    moved = {path.name: path.read_bytes() for path in (tmp_path / "processed/room").iterdir()}
    assert moved == {"eye.jpg": jpeg(0), "eye-2.jpg": jpeg(1)}
    assert (site.incoming / "room/bad.jpg").exists()


@pytest.mark.parametrize(
    ("setting", "folder"), [("outbox", "incoming/out"), ("state", "link/x"), ("processed", ".")]
)
def test_nested_folders_are_refused(tmp_path, setting, folder):
    (tmp_path / "link").symlink_to(tmp_path / "outbox")
    folders = {name: tmp_path / name for name in ("incoming", "outbox", "state")}
    with pytest.raises(SettingsError, match=r"lies inside.*side by side"):
        check_folders(Settings(**folders | {setting: tmp_path / folder}))


def test_a_database_on_a_network_file_system_is_refused(tmp_path):
    site = Site(tmp_path / "with space")
    with Share(tmp_path / "server", site.state):
        assert "local disk" in site.spawn("serve", "--once", code=1).stderr
        assert list(site.state.iterdir()) == []


def test_every_file_put_through_a_real_samba_server_is_found(tmp_path):
    need_mounts("smbd", "smbclient")
    site, samba = Site(tmp_path), tmp_path / "samba"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    keys = ["private dir", "lock directory", "state directory", "cache directory", "pid directory"]
    lines = [
        "[global]",
        "interfaces = 127.0.0.1",
        "bind interfaces only = yes",
        "disable netbios = yes",
    ]
    lines += [f"smb ports = {port}", "map to guest = Bad User", "load printers = no"]
    lines += [
        f"log file = {samba}/log",
        f"ncalrpc dir = {samba}/rpc",
        *(f"{key} = {samba}" for key in keys),
    ]
    lines += [
        "[camera]",
        f"path = {site.incoming}",
        "guest ok = yes",
        "read only = no",
        "force user = root",
    ]
    config = site.drop("smb.conf", "\n".join(lines).encode(), samba)
    for number in range(5):
        site.drop(f"{number}.jpg", jpeg(number), tmp_path / "local")
    script = "mkdir day; cd day; prompt; mput *.jpg; put 0.jpg new.tmp; rename new.tmp new.jpg"
    client = ["smbclient", "//127.0.0.1/camera", "-N", "-s", config, "-p", str(port), "-c"]
    server = ["smbd", "--foreground", "--no-process-group", "-s", config, "-l", samba]
    with (
        subprocess.Popen(server, stdin=subprocess.PIPE, start_new_session=True) as smbd,
        site.serving(RIGGED),
    ):
        try:
            until(lambda: not subprocess.run([*client, "ls"], capture_output=True).returncode, 60)
            subprocess.run([*client, script], cwd=tmp_path / "local", check=True)
            rows = site.expect("*", *["done"] * 6)
        finally:
            smbd.terminate()
    expected = {f"day/{number}.jpg": sha256(jpeg(number)) for number in range(5)}
    expected["day/new.jpg"] = sha256(jpeg(0))
    assert {row["source_path"]: row["source_sha256"] for row in rows} == expected
