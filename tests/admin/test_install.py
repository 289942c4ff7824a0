import re
import tomllib

import pytest

from tests.support.machine import machine
from tests.support.shares import MachineShare

CONFIG = "/etc/funduswatch/funduswatch.toml"
UNIT = "/etc/systemd/system/funduswatch.service"
INSTALL = ("funduswatch", "install", "--staff-group", "eyes")


@pytest.fixture
def host(tmp_path):
    with machine(tmp_path) as host:
        host.run("groupadd", "eyes")
        yield host


def test_install_creates_the_user_the_folders_and_units_that_systemd_accepts(host):
    host.run("sh", "-c", "umask 077; " + " ".join(INSTALL))
    folders = ["/srv/funduswatch/outbox", "/var/lib/funduswatch", "/var/backups/funduswatch"]
    assert host.run("stat", "-c", "%U %G %a", *folders, CONFIG).stdout.splitlines() == [
        "funduswatch eyes 2750",
        "funduswatch funduswatch-audit 2710",
        "funduswatch eyes 700",
        "root root 644",
    ]
    host.run("systemd-analyze", "verify", "--recursive-errors=no", UNIT)


def test_second_install_keeps_the_sites_settings(host):
    host.run(*INSTALL, "--outbox", "/srv/results")
    config = host.path(CONFIG)
    config.write_text(config.read_text() + 'log_level = "debug"\n')
    host.run("funduswatch", "install", "--incoming", "/srv/camera")
    kept = {"outbox": "/srv/results", "incoming": "/srv/camera", "log_level": "debug"}
    assert kept.items() <= tomllib.loads(config.read_text()).items()
    assert "/srv/results" in host.path(UNIT).read_text()


def test_unreachable_folders_are_named_and_left_unchanged(host):
    host.run("sh", "-c", "mkdir -p /srv/closed/in /srv/out; chmod 700 /srv/closed")
    done = host.run(*INSTALL, "--incoming", "/srv/closed/in", "--outbox", "/srv/out", check=False)
    assert done.returncode == 1
    assert "may not enter /srv/closed." in done.stderr
    assert "cannot write to /srv/out." in done.stderr
    assert not host.path(UNIT).exists()
    assert host.run("stat", "-c", "%U %a", "/srv/closed").stdout == "root 700\n"


def test_the_remedies_that_install_prints_work(host):
    host.run("sh", "-c", "mkdir -m 700 '/srv/my camera'; mkdir /srv/out")
    command = (*INSTALL, "--incoming", "/srv/my camera", "--outbox", "/srv/out")
    problems = host.run(*command, check=False).stderr
    assert "Anybody can list /srv/out" in problems
    host.run("sh", "-ec", "\n".join(re.findall("`(.*?)`", problems)))
    host.run(*command)


def test_folder_with_other_files_is_not_taken_as_the_state(host):
    done = host.run(*INSTALL, "--state", "/var/lib", check=False)
    assert "holds other files" in done.stderr
    assert host.run("stat", "-c", "%U", "/var/lib").stdout == "root\n"


@pytest.mark.parametrize(
    ("arguments", "account", "message"),
    [
        (["--staff-group", "nurses"], {}, "groupadd nurses"),
        ([], {}, "--staff-group"),
        (["--staff-group", "eyes"], {"user": "nobody", "group": "eyes"}, "as root"),
    ],
)
def test_install_says_what_is_missing(host, arguments, account, message):
    done = host.run("funduswatch", "install", *arguments, check=False, **account)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize("how", ["mounted", "dead", "linked", "only in fstab"])
def test_a_state_folder_on_a_share_is_refused_before_anything_is_made(host, how):
    share, state = MachineShare(host, "/mnt/nas"), "/mnt/nas/state"
    if how == "only in fstab":
        host.path("/etc/fstab").write_text("//nas/eyes /mnt/nas cifs nofail 0 0\n")
    else:
        share.mount()
    if how == "dead":
        share.die()
    if how == "linked":
        host.run("ln", "-s", "../mnt/nas", "/srv/link")
        state = "/srv/link/state"
    done = host.run(*INSTALL, "--state", state, check=False)
    assert done.returncode == 1
    assert "Set `state` to a folder on a local disk" in done.stderr
    assert not host.path(UNIT).exists()
    assert not list(host.path(share.server).iterdir())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('outbox = "/srv/funduswatch/incoming/results"', "lies inside the incoming folder"),
        ('processed = "/srv/funduswatch/outbox/done"', "lies inside the outbox folder"),
        ('backup_folder = "/var/lib/funduswatch/copies"', "cannot lie inside the state folder"),
        ('cluster_scheduler = "tls://localhost:8786"', "cluster_ca_file"),
    ],
)
def test_what_a_unit_would_refuse_later_is_refused_now(host, setting, message):
    host.path(CONFIG).parent.mkdir()
    host.path(CONFIG).write_text(setting)
    assert message in host.run(*INSTALL, check=False).stderr
    assert not host.path(UNIT).exists()


def test_a_share_that_is_away_holds_up_no_upgrade_and_gets_nothing_beneath_it(host):
    camera, nas = MachineShare(host, "/srv/camera"), MachineShare(host, "/srv/nas")
    host.path("/etc/fstab").write_text(f"//nas/eyes {nas.point} cifs nofail 0 0\n")
    camera.mount()
    camera.die()
    done = host.run(*INSTALL, "--incoming", "/srv/camera/export", "--outbox", "/srv/nas/results")
    assert "Left /srv/camera/export unchecked" in done.stdout
    assert "Left /srv/nas/results unchecked" in done.stdout
    assert host.path(UNIT).exists()
    assert not list(host.path(nas.point).iterdir())


def test_a_state_folder_that_has_lost_its_database_is_still_the_sites_own(host):
    host.run(*INSTALL)
    host.shell("cd /var/lib/funduswatch; mkdir originals; touch serve.lock")
    host.run(*INSTALL)
