"""The throw-away machine that the other tests boot must leave this one as it was."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.machine import CHECKOUT, machine
from tests.support.service import is_alive, until

HOLD = """
import pathlib, sys
from tests.support.machine import machine
with machine(pathlib.Path(sys.argv[1])) as host:
    print(host.pid, host.control_group, flush=True)
    sys.stdin.read()
"""


def test_nothing_is_left_of_a_machine_whose_test_failed(tmp_path):
    with pytest.raises(ZeroDivisionError), machine(tmp_path) as host:
        host.shell("useradd only-in-the-machine; mount -t tmpfs only-in-the-machine /mnt")
        raise ZeroDivisionError
    assert not is_alive(host.pid)
    assert not host.control_group.exists()
    assert not list(tmp_path.iterdir())
    for file in ("/etc/passwd", "/proc/self/mounts"):
        assert "only-in-the-machine" not in Path(file).read_text()


def test_nothing_is_left_of_a_machine_whose_test_was_killed(tmp_path):
    with machine(tmp_path):
        pass  # This skips the test where no machine can boot.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], cwd=CHECKOUT, **pipes) as test:
        pid, control_group = test.stdout.readline().split()
        assert is_alive(pid)
        test.kill()
    until(lambda: not is_alive(pid) and not Path(control_group).exists())
