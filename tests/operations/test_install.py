import re
import tomllib

import pytest

from tests.support.machine import machine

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
    done = host.run(*INSTALL, "--state", "/var", check=False)
    assert "holds other files" in done.stderr
    assert host.run("stat", "-c", "%U", "/var").stdout == "root\n"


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
