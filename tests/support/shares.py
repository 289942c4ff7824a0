"""Real mounts for tests: a share that raises no events, and a small disk."""

import os
import signal
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from tests.support.machine import need
from tests.support.service import until


def need_mounts(*programs):
    if os.geteuid() != 0:
        pytest.skip("needs root, to mount a file system")
    need("mount", "umount", *programs)


class Share:
    """A bindfs mount. What is written to `server` appears at `point`, as from another machine."""

    def __init__(self, server, point):
        need_mounts("bindfs")
        if not os.access("/dev/fuse", os.W_OK):
            pytest.skip("needs /dev/fuse")
        self.server, self.point = server, point
        self.process = None
        for folder in (server, point):
            folder.mkdir(parents=True, exist_ok=True)

    def mount(self, *options):
        options = ",".join(options or ["rw"])
        self.process = subprocess.Popen(["bindfs", "-f", "-o", options, self.server, self.point])
        until(lambda: self.process.poll() is not None or self.point.is_mount())
        if self.process.poll() is not None:
            pytest.skip("needs the right to mount a FUSE file system")

    def unmount(self):
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            subprocess.run(["umount", "--lazy", self.point], check=True)
            self.process.kill()
            self.process.wait()

    @contextmanager
    def hanging(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.mount()
        return self

    def __exit__(self, *_exception):
        self.unmount()


class MachineShare:
    """Like `Share`, inside a throw-away machine. Nothing is cached, so a fault shows at once."""

    def __init__(self, host, point):
        need("bindfs")
        if not os.access("/dev/fuse", os.W_OK):
            pytest.skip("needs /dev/fuse")
        self.host, self.point = host, point
        self.server = f"/var/servers/{uuid.uuid4().hex}"
        self._unit = None
        for folder in (self.server, point):
            host.path(folder).mkdir(parents=True, exist_ok=True)

    def mount(self):
        self._unit = f"share-{uuid.uuid4().hex}"
        start = ["systemd-run", "--unit", self._unit, "--service-type=forking"]
        self.host.run(
            *start,
            "bindfs",
            "-o",
            "attr_timeout=0,entry_timeout=0,nonempty",
            self.server,
            self.point,
        )

    def unmount(self):
        self.host.run("umount", "--lazy", "--no-canonicalize", self.point)
        # The server has ended by itself, unless somebody still holds the old mount.
        self._signal("KILL", check=False)

    def die(self):
        """Stay mounted, and fail every call."""
        self._signal("KILL")

    def hang(self):
        """Stay mounted, and answer no call."""
        self._signal("STOP")

    def _signal(self, name, check=True):
        self.host.run("systemctl", "kill", "--signal", name, self._unit, check=check)


@contextmanager
def small_disk(point, megabytes):
    need_mounts()
    point.mkdir(parents=True, exist_ok=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "small", point]
    ).returncode:
        pytest.skip("needs the right to mount a file system")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)


def fill(file, leaving_bytes=0):
    """Take up all of a disk's free space but so much."""
    disk = os.statvfs(file.parent)
    with file.open("ab") as filler:
        os.posix_fallocate(
            filler.fileno(), filler.tell(), disk.f_bavail * disk.f_frsize - leaving_bytes
        )
