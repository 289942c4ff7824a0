"""Real mounts for tests: a share that raises no events, and a small disk."""

import os
import signal
import subprocess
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
