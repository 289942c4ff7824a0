"""The service as the manual installs it, with its real commands, under a live systemd."""

import re
from pathlib import Path

import pytest

from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from tests.support.accounts import PASSWORD
from tests.support.clinic import photograph
from tests.support.machine import machine, need
from tests.support.shares import MachineShare

INCOMING, OUTBOX, STATE = (
    "/srv/funduswatch/incoming",
    "/srv/funduswatch/outbox",
    "/var/lib/funduswatch",
)
DATABASE = f"{STATE}/funduswatch.db"
CONFIG = "/etc/funduswatch/funduswatch.toml"
DONE = "SELECT count(*) FROM audit WHERE status = 'done'"
MANUAL = (Path(__file__).parents[2] / "docs/installation.md").read_text()
FETCH = """
import sys, urllib.request as web
request = web.Request(sys.argv[1], headers={"Authorization": f"Bearer {sys.argv[2]}"})
print(web.urlopen(request).headers["Content-Type"])
"""
SEND_FORM = """
import re, sys, urllib.parse, urllib.request as web
browser = web.build_opener(web.HTTPCookieProcessor)
def send(shown, action, **typed):
    page = browser.open(f"http://127.0.0.1:8750{shown}").read().decode()
    form = dict(re.findall(r'type="hidden" name="(\\w+)" value="(.*?)"', page)) | typed
    browser.open(f"http://127.0.0.1:8750{action}", urllib.parse.urlencode(form).encode())
send("/sign-in", "/sign-in", name="ann", password=sys.argv[1])
run, action, *typed = sys.argv[2:]
send(f"/runs/{run}", f"/runs/{run}/{action}", **dict(pair.split("=") for pair in typed))
"""
SET_UP = """
useradd --groups eyeclinic nurse
useradd --groups funduswatch-audit auditor
useradd visitor
printf '#!/bin/sh\\necho "$1" >> /tmp/alerts\\n' > /etc/funduswatch/alert
chmod +x /etc/funduswatch/alert
install --owner funduswatch /dev/null /tmp/alerts
"""
# A forbidden system call then kills the daemon, where it would only fail, perhaps unnoticed.
STRICT = "[Service]\nSystemCallErrorNumber=kill\nRestart=no\n"


def query(host, statement):
    return host.run("sqlite3", DATABASE, statement, user="auditor", check=False).stdout.strip()


def status_line(host):
    return host.show("funduswatch", "StatusText")


@pytest.fixture(scope="module")
def installed(tmp_path_factory, retina):
    """A machine whose service has made two results and one notice."""
    need("sqlite3")
    with machine(tmp_path_factory.mktemp("machine")) as host:
        host.install()
        host.shell(SET_UP)
        drop_in = host.path("/etc/systemd/system/funduswatch.service.d/strict.conf")
        drop_in.parent.mkdir()
        drop_in.write_text(STRICT)
        host.shell(re.search(r"systemctl daemon-reload\nsystemctl enable .*", MANUAL)[0])
        small = photograph(retina)
        host.path(f"{INCOMING}/day").mkdir()
        host.path(f"{INCOMING}/day/a.jpg").write_bytes(encode_jpeg(small))
        host.path(f"{INCOMING}/b.dcm").write_bytes(sample_dicom(small, "P1", "A^B"))
        host.path(f"{INCOMING}/c.jpg").write_bytes(b"no picture")
        host.wait_for(lambda: query(host, DONE) == "2" and list(host.path(OUTBOX).glob("*.txt")))
        yield host


@pytest.fixture
def site(installed):
    installed.run("systemctl", "reset-failed")
    installed.run("systemctl", "start", "funduswatch")
    return installed


def test_the_manuals_commands_start_the_daemon_and_every_timer(site):
    timers = [f"funduswatch-{name}.timer" for name in ("backup", "health", "retention", "verify")]
    assert site.run("systemctl", "is-active", *timers).stdout.split() == ["active"] * 4
    assert "Sun" in site.show("funduswatch-verify.timer", "NextElapseUSecRealtime")


def test_systemd_hears_the_watchdog_and_sees_a_clean_stop(site):
    assert site.show("funduswatch", "WatchdogUSec") == "2min"
    assert site.wait_for(lambda: status_line(site) == "Idle")
    started = int(site.show("funduswatch", "ActiveEnterTimestampMonotonic"))
    assert int(site.show("funduswatch", "WatchdogTimestampMonotonic")) > started
    site.run("systemctl", "stop", "funduswatch")
    assert (site.show("funduswatch", "Result"), status_line(site)) == ("success", "Stopping")


def test_the_install_is_read_only_so_the_kernels_went_to_the_units_cache(site):
    assert "Read-only" in site.run("touch", "/opt/funduswatch/source/x", check=False).stderr
    assert list(site.path("/var/cache/funduswatch").rglob("*.nbi"))


@pytest.mark.parametrize(
    ("user", "may_read"),
    [("nurse", {"result"}), ("auditor", {"records"}), ("visitor", set())],
)
def test_each_account_reads_only_what_is_meant_for_it(site, user, may_read):
    def find(folder, *tests):
        return site.run("find", folder, "-type", "f", *tests).stdout.splitlines()[0]

    files = {
        "result": find(f"{OUTBOX}/day", "-name", "mask.png"),
        "original": find(f"{STATE}/originals"),
        "records": DATABASE,
    }

    def passes(test, path):
        return site.run("test", test, path, user=user, check=False).returncode == 0

    assert {kind for kind, path in files.items() if passes("-r", path)} == may_read
    assert not any(passes("-w", path) for path in [*files.values(), f"{DATABASE}-wal", STATE])


def test_auditor_queries_while_running_and_stopped_but_cannot_write(site):
    assert query(site, DONE) == "2"
    assert "is running" in site.run("funduswatch", "status", user="auditor").stdout
    site.run("systemctl", "stop", "funduswatch")
    assert query(site, DONE) == "2"
    assert "day/a.jpg" in site.run("funduswatch", "audit", user="auditor").stdout
    erase = site.run("sqlite3", DATABASE, "CREATE TABLE mine (x)", user="auditor", check=False)
    assert "readonly" in erase.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("backup", "Backed up"),
        ("retention", "nothing expires"),
        ("verify", "All is as recorded"),
        ("health", "2 done"),
    ],
)
def test_each_timers_command_works_inside_its_unit(site, name, words):
    site.run("systemctl", "start", f"funduswatch-{name}.service")
    assert words in site.journal(f"--unit=funduswatch-{name}.service")


def test_the_review_page_shows_a_photograph_from_inside_its_unit(site):
    site.run("systemctl", "start", "funduswatch-review")
    site.wait_for(lambda: "127.0.0.1:8750" in site.journal("--unit=funduswatch-review"))
    token = site.run("funduswatch", "review", "--link").stdout.strip().split("=")[1]
    run_id = query(site, "SELECT max(run_id) FROM measurements")
    address = f"http://127.0.0.1:8750/runs/{run_id}/photograph.jpg"
    assert site.run("python", "-c", FETCH, address, token).stdout == "image/jpeg\n"
    site.run("systemctl", "stop", "funduswatch-review")


def test_the_review_page_signs_off_from_inside_its_unit_whatever_the_daemon_does(site):
    def send(action, *typed):
        site.run("python", "-c", SEND_FORM, PASSWORD, run_id, action, *typed)

    def sign_off(decision):
        send("sign-off", f"decision={decision}", "note=Seen")
        assert query(site, f"SELECT sign_off FROM photographs WHERE run_id = {run_id}") == decision

    site.shell(f"echo {PASSWORD} | funduswatch users add ann")
    run_id = query(site, "SELECT run_id FROM audit WHERE source_path = 'b.dcm'")
    site.run("systemctl", "start", "funduswatch-review")
    site.wait_for(lambda: list(site.path(f"{STATE}/review").glob("listening-*")))
    sign_off("retake")
    # SQLite's files are bound into the unit one by one, so no other program may replace them.
    site.run("systemctl", "stop", "funduswatch")
    site.run("sqlite3", DATABASE, DONE)
    sign_off("ungradable")
    send("notes/1/erase")
    send("correct", "patient_id=P2", "reason=Mixed up")
    site.run("systemctl", "start", "funduswatch")
    site.wait_for(lambda: list(site.path(OUTBOX).glob("corrected/P2/*/result.json")))
    sign_off("accepted")
    site.run("systemctl", "stop", "funduswatch-review")
    assert (
        query(site, "SELECT count(*) FROM history WHERE kind = 'viewed' AND actor = 'ann'") == "5"
    )
    assert site.run("test", "-r", f"{STATE}/review/key", user="auditor", check=False).returncode


def test_a_restore_by_root_serves_the_service_and_the_auditor(site):
    site.run("systemctl", "stop", "funduswatch")
    site.run("funduswatch", "backup")
    backup = max(site.path("/var/backups/funduswatch").iterdir())
    site.run("mv", STATE, f"{STATE}.old")
    try:
        site.run("funduswatch", "install")
        site.run("funduswatch", "restore", f"/var/backups/funduswatch/{backup.name}")
        assert site.run("sqlite3", DATABASE, DONE, user="auditor").stdout == "2\n"
        site.run("funduswatch", "verify", user="funduswatch")
        site.run("funduswatch", "backup", user="funduswatch")
        assert site.run("find", "/var/backups/funduswatch", STATE, "-user", "root").stdout == ""
    finally:
        site.run("sh", "-c", f"rm -r {STATE}; mv {STATE}.old {STATE}")


def test_an_altered_result_and_a_stopped_daemon_each_raise_the_alert(site):
    site.run("systemctl", "stop", "funduswatch")
    mask = next(site.path(OUTBOX).rglob("mask.png"))
    sound = mask.read_bytes()
    mask.write_bytes(b"altered")
    try:
        for unit in ("funduswatch-verify", "funduswatch-health"):
            assert site.run("systemctl", "start", unit, check=False).returncode
            site.wait_for(lambda unit=unit: unit in site.path("/tmp/alerts").read_text().split())
    finally:
        mask.write_bytes(sound)


def test_the_manuals_samba_shares_take_a_capture_and_show_results(site):
    need("smbd", "smbclient")
    shares = re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1]
    account = re.search(r"(?m)^useradd .* camera$", MANUAL)[0]
    site.path("/etc/samba/smb.conf").write_text(f"[global]\ndisable netbios = yes\n{shares}")
    script = f"""
        mkdir -p /run/samba /var/lib/samba/private /var/log/samba
        {account}
        printf 'secret\\nsecret\\n' | smbpasswd -s -a camera
        systemd-run smbd --foreground --no-process-group
        ask() {{ smbclient //127.0.0.1/$1 --user camera%secret --command "$2"; }}
        for try in $(seq 100); do ask fundus ls && break; sleep 0.3; done
        ask fundus 'mkdir visit; put /etc/os-release visit/eye.txt'
        ask fundus-results 'recurse; ls'
    """
    assert "overlay.jpg" in site.shell(script).stdout
    site.run("cat", f"{INCOMING}/visit/eye.txt", user="funduswatch", group="eyeclinic")


@pytest.fixture
def shares(installed, tmp_path):
    """A second site on the same machine, to use its compiled kernels, with two mounted shares."""
    host, name = installed, tmp_path.name
    host.run("systemctl", "stop", "funduswatch")
    before = host.path(CONFIG).read_text()
    host.path(CONFIG).write_text("settle_seconds = 0.2\nscan_seconds = 0.2\nworkers = 1\n")
    camera, nas = MachineShare(host, f"/home/{name}/camera"), MachineShare(host, f"/srv/{name}/nas")
    camera.mount()
    nas.mount()
    folders = ["--incoming", f"{camera.point}/export", "--outbox", f"{nas.point}/results"]
    host.install(*folders, "--state", f"/var/lib/{name}")
    host.run("systemctl", "reset-failed")
    yield camera, nas
    host.run("systemctl", "stop", "funduswatch")
    host.path(CONFIG).write_text(before)
    host.install()


def capture(camera, name, retina):
    camera.host.path(f"{camera.server}/export/{name}").write_bytes(encode_jpeg(photograph(retina)))


def wait_for_result(nas, name):
    nas.host.wait_for(lambda: list(nas.host.path(nas.server).glob(f"results/{name}_*/mask.png")))


def test_results_flow_again_after_the_outboxs_share_is_mounted_again(installed, shares, retina):
    camera, nas = shares
    installed.run("systemctl", "start", "funduswatch")
    capture(camera, "before.jpg", retina)
    wait_for_result(nas, "before.jpg")
    nas.unmount()
    installed.wait_for(lambda: nas.point in status_line(installed))
    capture(camera, "meanwhile.jpg", retina)
    assert not list(installed.path(nas.point).iterdir())
    nas.mount()
    wait_for_result(nas, "meanwhile.jpg")


@pytest.mark.parametrize("fault", [MachineShare.die, MachineShare.hang])
def test_files_are_queued_from_the_start_while_the_outbox_is_dead(installed, shares, retina, fault):
    camera, nas = shares
    fault(nas)
    installed.run("systemctl", "start", "funduswatch")
    capture(camera, "eye.jpg", retina)
    queued = ("funduswatch", "audit", "--status", "queued")
    installed.wait_for(lambda: "eye.jpg" in installed.run(*queued).stdout)
    nas.unmount()
    nas.mount()
    wait_for_result(nas, "eye.jpg")


def test_an_incoming_share_in_home_is_seen_when_mounted_after_the_start(installed, shares, retina):
    camera, nas = shares
    camera.unmount()
    installed.run("systemctl", "start", "funduswatch")
    installed.wait_for(lambda: camera.point in status_line(installed))
    capture(camera, "eye.jpg", retina)
    camera.mount()
    wait_for_result(nas, "eye.jpg")


def test_a_folder_in_home_is_recognised_after_an_upgrade_shows_its_parent(
    installed, shares, retina
):
    """The first release bound the folder alone, which made it look like a file system's top."""
    _, nas = shares
    folder = "/home/visitor/export"
    installed.install("--incoming", folder)
    earlier = installed.path("/etc/systemd/system/funduswatch.service.d/earlier.conf")
    earlier.write_text(f"[Service]\nBindReadOnlyPaths=\nBindReadOnlyPaths={folder}\n")
    for name in ("before.jpg", "after.jpg"):
        installed.shell("systemctl daemon-reload; systemctl restart funduswatch")
        earlier.unlink(missing_ok=True)
        installed.path(f"{folder}/{name}").write_bytes(encode_jpeg(photograph(retina)))
        wait_for_result(nas, name)
