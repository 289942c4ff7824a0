"""A throw-away machine: systemd, booted in namespaces of its own on an overlay of this one.

Tests can create users, install the service and mount shares in it, and the real machine keeps no
trace. It has no network but loopback. This checkout is in /opt/funduswatch, on a read-only mount.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = {"PATH": "/opt/funduswatch/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
NAMESPACES = ("--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup")
BOOT_SCRIPT = Path(__file__).with_name("boot_machine.sh")

# Runs a command in a new control group until its own input ends, as that does however the tests
# end. It then kills the command, and removes the group.
KEEPER = r"""
group=$1; shift
mkdir "$group" || exit
sh -c 'echo $$ > "$0/cgroup.procs" && exec setpriv --pdeathsig KILL "$@"' "$group" "$@" &
exec > /dev/null 2>&1
trap : HUP INT TERM
read -r _
kill -KILL $!
for _ in $(seq 600); do
    find "$group" -depth -type d -delete && exit
    sleep 0.1
done
exit 1
"""


@dataclass(frozen=True)
class Machine:
    pid: int
    control_group: Path

    def path(self, inside):
        """Where this process can reach one of the machine's files."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def run(self, *words, check=True, user=None, group=None):
        become = ["setpriv", "--reuid", user, "--regid", group or user, "--init-groups"]
        enter = ["nsenter", *NAMESPACES, "--target", str(self.pid)]
        command = [*enter, *(become if user else []), *words]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done.stdout + done.stderr + self.journal()
        return done

    def shell(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def install(self, *options):
        """Run `funduswatch install` for the staff group `eyeclinic`, and load the units."""
        self.run("groupadd", "--force", "eyeclinic")
        done = self.run("funduswatch", "install", "--staff-group", "eyeclinic", *options)
        self.run("systemctl", "daemon-reload")
        return done

    def show(self, unit, name):
        """One of a unit's properties, as text."""
        return self.run("systemctl", "show", "--value", "--property", name, unit).stdout.strip()

    def journal(self, *matches):
        """The last messages, of the whole machine or those that match."""
        self.run("journalctl", "--sync", check=False)
        return self.run("journalctl", "--output=cat", "--lines=40", *matches, check=False).stdout

    def wait_for(self, condition, seconds=120):
        """Wait for a true value and return it. The deadline allows for a busy machine."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited in vain\n{self.journal()}"
            time.sleep(0.1)
        return value


def need(*programs):
    """Skip where a program is missing, except in CI, which installs them all."""
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")


@contextmanager
def machine(stage):
    """Boot a machine on the empty folder `stage`, and destroy it when the block ends."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to boot systemd in namespaces")
    need("unshare", "nsenter", "setpriv", "findmnt", "/lib/systemd/systemd", f"/usr/bin/{PYTHON}")
    if subprocess.run(["unshare", *NAMESPACES, "--fork", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to create namespaces")
    group = _own_control_group() / f"funduswatch-test-{os.getpid()}-{stage.name}"
    boot = ["sh", "-e", BOOT_SCRIPT, stage, CHECKOUT, sysconfig.get_path("purelib"), PYTHON]
    with subprocess.Popen(
        ["sh", "-c", KEEPER, "sh", group, "unshare", *NAMESPACES, "--kill-child", *boot],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT,
        umask=0o022,
        # What interrupts the tests must not interrupt the cleaning up.
        start_new_session=True,
    ) as keeper:
        pid = keeper.stdout.readline()
        assert pid, "the machine did not boot"
        host = Machine(int(pid), group)
        is_up = ("systemctl", "is-active", "--quiet", "tests.target")
        host.wait_for(lambda: host.run(*is_up, check=False).returncode == 0)
        yield host
    assert keeper.returncode == 0, f"{group} could not be removed"


def _own_control_group():
    listing = ["findmnt", "--noheadings", "--first-only", "--types=cgroup2", "--output=TARGET"]
    top = subprocess.run(listing, capture_output=True, text=True).stdout.strip()
    assert top, "systemd needs the cgroup2 file system, which is not mounted"
    return Path(top + Path("/proc/self/cgroup").read_text().partition("0::")[2].strip())
