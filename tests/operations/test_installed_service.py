"""The service as `install` sets it up: its own user, a read-only install, no network."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from tests.support.clinic import photograph, wait_for
from tests.support.machine import ENVIRONMENT, Machine, machine, need

INCOMING, OUTBOX, STATE = (
    "/srv/funduswatch/incoming",
    "/srv/funduswatch/outbox",
    "/var/lib/funduswatch",
)
DATABASE = f"{STATE}/funduswatch.db"
STRACE = ("strace", "--follow-forks", "--summary-only", "--output", f"{STATE}/calls")
DONE = "SELECT count(*) FROM audit WHERE status = 'done'"
MANUAL = (Path(__file__).parents[2] / "docs/installation.md").read_text()
FETCH = """
import sys, urllib.request as web
request = web.Request(sys.argv[1], headers={"Authorization": f"Bearer {sys.argv[2]}"})
print(web.urlopen(request).headers["Content-Type"])
"""
ACCOUNTS = """
groupadd eyeclinic
funduswatch install --staff-group eyeclinic
useradd --groups eyeclinic nurse
useradd --groups funduswatch-audit auditor
useradd visitor
install --directory --owner funduswatch --mode 700 /var/cache/funduswatch
"""


@dataclass
class Site:
    """What was seen during one whole run of the service, which has now stopped."""

    host: Machine
    unit: dict[str, list[str]]
    notices: list[str] = field(default_factory=list)
    audited_while_running: str = ""
    status_while_running: str = ""
    exit_code: int | None = None


def read_unit(host, name="funduswatch"):
    unit = {}
    text = host.path(f"/etc/systemd/system/{name}.service").read_text()
    for key, value in re.findall(r"(?m)^(\w+)=(.*)$", text):
        unit.setdefault(key, []).append(value)
    return unit


def start_as_the_unit_says(host, unit, *wrapper, **options):
    """With the unit's account, umask and variables, no network, and only its folders writable."""
    environment = dict(pair.split("=") for pair in unit.get("Environment", ()))
    environment |= {"NOTIFY_SOCKET": "/srv/notify", "WATCHDOG_USEC": "1000000"}
    writable = [path.removeprefix("-") for path in shlex.split(unit["ReadWritePaths"][0])]
    writable += [f"/var/cache/{name}" for name in unit.get("CacheDirectory", ())]
    mounts = [
        *(f"mount --bind {path} {path}" for path in writable),
        *(f"mount -o remount,bind,ro {path}" for path in ("/", "/etc", "/srv", "/var")),
        "mount -t tmpfs private /tmp",
        "ip link set lo up",
        'exec "$@"',
    ]
    account = ["--reuid", *unit["User"], "--regid", *unit["Group"], "--init-groups"]
    command = [
        *("unshare", "--net", "--mount", "sh", "-ec", "\n".join(mounts), "sh"),
        *("setpriv", *account, "--no-new-privs", *wrapper, *shlex.split(unit["ExecStart"][0])),
    ]
    umask = int(unit["UMask"][0], 8)
    return subprocess.Popen(
        host.command(*command), env=ENVIRONMENT | environment, umask=umask, text=True, **options
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory, retina):
    need("ip", "strace", "sqlite3", "systemd-analyze")
    with (
        machine(tmp_path_factory.mktemp("machine")) as host,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        host.run("sh", "-ec", ACCOUNTS)
        site = Site(host, read_unit(host))
        systemd.bind(str(host.path("/srv/notify")))
        host.path("/srv/notify").chmod(0o666)
        systemd.settimeout(400)

        def hear(notice):
            while notice not in (lines := systemd.recv(4096).decode().splitlines()):
                site.notices += lines
            site.notices += lines

        def ask_as_auditor():
            hear("WATCHDOG=1")
            return host.run("sqlite3", DATABASE, DONE, user="auditor").stdout.strip()

        with start_as_the_unit_says(host, site.unit, *STRACE) as strace:
            try:
                hear("READY=1")
                small = photograph(retina)
                host.path(f"{INCOMING}/day").mkdir()
                host.path(f"{INCOMING}/day/a.jpg").write_bytes(encode_jpeg(small))
                host.path(f"{INCOMING}/b.dcm").write_bytes(sample_dicom(small, "P1", "A^B"))
                host.path(f"{INCOMING}/c.jpg").write_bytes(b"no picture")
                wait_for(lambda: ask_as_auditor() == "2")
                site.audited_while_running = ask_as_auditor()
                site.status_while_running = host.run("funduswatch", "status", user="auditor").stdout
            finally:
                for child in (
                    Path(f"/proc/{strace.pid}/task/{strace.pid}/children").read_text().split()
                ):
                    os.kill(int(child), signal.SIGTERM)
            hear("STOPPING=1")
        site.exit_code = strace.returncode
        yield site


def system_calls(name):
    """The calls in one of systemd's groups, or the one call."""
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    members = re.findall(r"(?m)^ +([@\w-]+)$", listing)
    return set().union(*map(system_calls, members))


def test_systemd_hears_ready_then_watchdog_then_stopping(site):
    order = [site.notices.index(notice) for notice in ("READY=1", "WATCHDOG=1", "STOPPING=1")]
    assert order == sorted(order)
    assert site.exit_code == 0


def test_every_system_call_is_one_that_the_unit_allows(site):
    allowed = set()
    for line in site.unit["SystemCallFilter"]:
        named = set().union(*map(system_calls, line.removeprefix("~").split()))
        allowed = allowed - named if line.startswith("~") else allowed | named
    summary = site.host.path(f"{STATE}/calls").read_text()
    made = set(re.findall(r"(?m)^ *\d.* ([a-z_0-9]+)$", summary)) - {"total"}
    assert {"fsync", "inotify_add_watch", "execve"} <= made
    assert {"mount", "setuid"}.isdisjoint(allowed)
    assert made - allowed == set()


def test_the_install_is_read_only_so_the_kernels_went_to_the_units_cache(site):
    assert "Read-only" in site.host.run("touch", "/opt/funduswatch/source/x", check=False).stderr
    assert list(site.host.path("/var/cache/funduswatch").rglob("*.nbi"))


@pytest.mark.parametrize(
    ("user", "may_read"),
    [("nurse", {"result"}), ("auditor", {"records"}), ("visitor", set())],
)
def test_each_account_reads_only_what_is_meant_for_it(site, user, may_read):
    def find(folder, *tests):
        return site.host.run("find", folder, "-type", "f", *tests).stdout.splitlines()[0]

    files = {
        "result": find(f"{OUTBOX}/day", "-name", "mask.png"),
        "original": find(f"{STATE}/originals"),
        "records": DATABASE,
    }

    def passes(test, path):
        return site.host.run("test", test, path, user=user, check=False).returncode == 0

    assert {kind for kind, path in files.items() if passes("-r", path)} == may_read
    assert not any(passes("-w", path) for path in [*files.values(), f"{DATABASE}-wal", STATE])


def test_auditor_queries_while_running_and_stopped_but_cannot_write(site):
    assert site.audited_while_running == "2"
    assert site.status_while_running.startswith("OK")
    assert site.host.run("sqlite3", DATABASE, DONE, user="auditor").stdout == "2\n"
    assert "day/a.jpg" in site.host.run("funduswatch", "audit", user="auditor").stdout
    erase = site.host.run("sqlite3", DATABASE, "DELETE FROM names", user="auditor", check=False)
    assert "readonly" in erase.stderr


@pytest.mark.parametrize(
    ("name", "words", "code"),
    [("health", "2 done", 2), ("backup", "Backed up", 0), ("retention", "nothing expires", 0)],
)
def test_each_timers_command_works_inside_its_unit(site, name, words, code):
    unit = read_unit(site.host, f"funduswatch-{name}")
    with start_as_the_unit_says(site.host, unit, stdout=subprocess.PIPE) as command:
        assert words in command.stdout.read()
    assert command.returncode == code


def test_the_review_page_shows_a_photograph_from_inside_its_unit(site):
    host, unit = site.host, read_unit(site.host, "funduswatch-review")
    run_id = host.run("sqlite3", "-readonly", DATABASE, "SELECT max(run_id) FROM measurements")
    with start_as_the_unit_says(host, unit, stdout=subprocess.PIPE) as server:
        try:
            assert "127.0.0.1:8750" in server.stdout.readline()
            token = host.run("funduswatch", "review", "--link").stdout.strip().split("=")[1]
            address = f"http://127.0.0.1:8750/runs/{run_id.stdout.strip()}/photograph.jpg"
            inside = ["nsenter", "--net", "--target", str(server.pid), sys.executable]
            assert (
                subprocess.check_output([*inside, "-c", FETCH, address, token]) == b"image/jpeg\n"
            )
        finally:
            server.terminate()


def test_a_restore_by_root_serves_the_service_and_the_auditor(site):
    host = site.host
    host.run("funduswatch", "backup")
    backup = max(host.path("/var/backups/funduswatch").iterdir())
    host.run("mv", STATE, f"{STATE}.old")
    try:
        host.run("funduswatch", "install")
        host.run("funduswatch", "restore", f"/var/backups/funduswatch/{backup.name}")
        assert host.run("sqlite3", DATABASE, DONE, user="auditor").stdout == "2\n"
        host.run("funduswatch", "verify", user="funduswatch")
        host.run("funduswatch", "backup", user="funduswatch")
        assert host.run("find", "/var/backups/funduswatch", STATE, "-user", "root").stdout == ""
    finally:
        host.run("sh", "-c", f"rm -r {STATE}; mv {STATE}.old {STATE}")


def test_the_manuals_samba_shares_take_a_capture_and_show_results(site):
    need("smbd", "smbclient", "ip")
    shares = re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1]
    account = re.search(r"(?m)^useradd .* camera$", MANUAL)[0]
    site.host.path("/etc/samba/smb.conf").write_text(f"[global]\ndisable netbios = yes\n{shares}")
    script = f"""
        mount -t tmpfs run /run; mkdir -p /run/samba /var/lib/samba/private /var/log/samba
        ip link set lo up
        {account}
        printf 'secret\\nsecret\\n' | smbpasswd -s -a camera
        smbd
        ask() {{ smbclient //127.0.0.1/$1 --user camera%secret --command "$2"; }}
        for try in $(seq 100); do ask fundus ls && break; sleep 0.3; done
        ask fundus 'mkdir visit; put /etc/os-release visit/eye.jpg'
        ask fundus-results 'recurse; ls'
    """
    # Its own network has only loopback, and smbd ends with its own first process.
    alone = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child"]
    assert "overlay.jpg" in site.host.run(*alone, "sh", "-ec", script).stdout
    site.host.run("cat", f"{INCOMING}/visit/eye.jpg", user="funduswatch", group="eyeclinic")
