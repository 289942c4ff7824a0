"""A throw-away machine: a private mount namespace with its own /etc, /opt, /srv and /var.

Tests can create users and install the service in it, and the real machine keeps no trace.
funduswatch is in /opt/funduswatch, on a read-only mount, where every user can run it.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = {"PATH": "/opt/funduswatch/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}

SET_UP = r"""
stage=$1 checkout=$2 libraries=$3 python=$4
mount -t tmpfs -o mode=755 machine "$stage"
cd "$stage"
cp -a /etc etc
rm -rf etc/funduswatch etc/systemd/system/funduswatch*
venv=opt/funduswatch
mkdir -p srv var/lib var/cache var/log var/tmp $venv/libraries $venv/source
/usr/bin/$python -m venv --without-pip $venv
for part in service config migrations systemd; do
    [ ! -d "$checkout/$part" ] || cp -r "$checkout/$part" $venv/source
done
printf '/opt/funduswatch/%s\n' source/service libraries > $venv/lib/$python/site-packages/paths.pth
printf '#!/opt/funduswatch/bin/python\nimport funduswatch.cli.main as cli\n' > $venv/bin/funduswatch
printf 'if __name__ == "__main__":\n    cli.app()\n' >> $venv/bin/funduswatch
chmod -R a+rX opt
chmod +x $venv/bin/funduswatch
mount --bind -o ro opt opt
mount --bind -o ro "$libraries" $venv/libraries
for folder in etc opt srv var; do mount --no-canonicalize --rbind $folder /$folder; done
echo ready
exec cat
"""


@dataclass(frozen=True)
class Machine:
    pid: int

    def path(self, inside):
        """Where this process can reach one of the machine's files."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def command(self, *words, user=None, group=None):
        become = ["setpriv", "--reuid", user, "--regid", group or user, "--init-groups"]
        return ["nsenter", "--mount", "--target", str(self.pid), *(become if user else []), *words]

    def run(self, *words, check=True, **account):
        command = self.command(*words, **account)
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done


def need(*programs):
    """Skip where a program is missing, except in CI, which installs them all."""
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")


@contextmanager
def machine(stage):
    if os.geteuid() != 0:
        pytest.skip("needs root, to create users in a private mount namespace")
    need("unshare", "nsenter", "setpriv", f"/usr/bin/{PYTHON}")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to create a mount namespace")
    arguments = [stage, CHECKOUT, sysconfig.get_path("purelib"), PYTHON]
    with subprocess.Popen(
        ["unshare", "--mount", "--propagation", "private", "sh", "-ec", SET_UP, "sh", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        umask=0o022,
    ) as holder:
        assert holder.stdout.readline() == "ready\n"
        yield Machine(holder.pid)
