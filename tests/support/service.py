"""A clinic's three folders, and the real service running on them."""

import hashlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import skimage.data

CHECKOUT = Path(__file__).parents[2]
QUICK = {"settle_seconds": 0.2, "scan_seconds": 0.2, "retry_seconds": 0.05, "workers": 1}
UNFINISHED = ("waiting", "queued", "running")


@cache
def small_retina():
    return cv2.resize(skimage.data.retina(), (400, 400), interpolation=cv2.INTER_AREA)


def jpeg(number=0, trailer=b""):
    """A small fundus photograph. Each number gives other bytes."""
    return simplejpeg.encode_jpeg(small_retina(), 90) + b"#%d" % number + trailer


def ppm(turns=0):
    return b"P6\n400 400\n255\n" + np.rot90(small_retina(), turns).tobytes()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def until(condition, seconds=120):
    """Wait for a true value and return it. The deadline allows for a busy machine."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.03)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Site:
    def __init__(self, root, **settings):
        self.root = root
        self.incoming, self.outbox, self.state = (root / n for n in ("incoming", "outbox", "state"))
        self.incoming.mkdir(parents=True, exist_ok=True)
        self.settings = QUICK | settings
        self.process = None
        self.prefix = []
        self.notified = []

    @property
    def environment(self):
        texts = {
            k: json.dumps(v) if isinstance(v, list) else str(v) for k, v in self.settings.items()
        }
        ours = {f"FUNDUSWATCH_{key.upper()}": text for key, text in texts.items()}
        return os.environ | ours | {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/service"}

    def drop(self, path, data, folder=None):
        file = (folder or self.incoming) / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file

    def command(self, *words, program="funduswatch"):
        return [
            *self.prefix,
            sys.executable,
            "-m",
            program,
            *map(str, words),
            "--root",
            str(self.root),
        ]

    def run(self, *words, code=0, program="funduswatch"):
        command = self.command(*words, program=program)
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=600
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    @contextmanager
    def serving(self, program="funduswatch", **variables):
        """Yields once the service has told a real notify socket that it is ready."""
        address = f"funduswatch-test-{os.urandom(8).hex()}"
        environment = self.environment | {"NOTIFY_SOCKET": f"@{address}"} | variables
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
            (self.root / "log").open("ab") as log,
        ):
            listener.bind(f"\0{address}")
            self.notified = []
            threading.Thread(target=_listen, args=(listener, self.notified), daemon=True).start()
            command = self.command("serve", program=program)
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            try:
                self.until(lambda: "READY=1" in self.notified, 600)
                yield self
            finally:
                self.stop()
                listener.sendto(b"", f"\0{address}")

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def until(self, condition, seconds=120):
        def checked():
            assert self.process.poll() is None, self.log
            return condition()

        return until(checked, seconds)

    @property
    def log(self):
        return (self.root / "log").read_text()

    @property
    def status_line(self):
        return [line for line in self.notified if line.startswith("STATUS=")][-1]

    @property
    def problems(self):
        return json.loads(self.sql("SELECT value FROM site WHERE key = 'health'")[0]["value"])[
            "problems"
        ]

    def worker_pids(self):
        tasks = Path(f"/proc/{self.process.pid}/task")
        pids = set()
        for task in tasks.iterdir():
            with suppress(OSError):
                for pid in (task / "children").read_text().split():
                    if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes():
                        pids.add(int(pid))
        return pids

    def sql(self, query, *values):
        uri = f"{(self.state / 'funduswatch.db').as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(query, values)]

    def rows(self, pattern="*"):
        return self.sql("SELECT * FROM audit WHERE source_path GLOB ? ORDER BY run_id", pattern)

    def statuses(self, pattern="*"):
        return [row["status"] for row in self.rows(pattern)]

    def expect(self, pattern, *statuses):
        """Wait until the matching runs have exactly these statuses, and return their rows."""
        try:
            self.until(lambda: self.statuses(pattern) == list(statuses))
        except AssertionError as error:
            raise AssertionError(f"{self.rows(pattern)}\n{self.log[-3000:]}") from error
        return self.rows(pattern)

    def outcomes(self, run_id):
        rows = self.sql("SELECT outcome FROM attempts WHERE run_id = ? ORDER BY number", run_id)
        return [row["outcome"] for row in rows]

    def record(self, row):
        return json.loads((self.outbox / row["result_dir"] / "result.json").read_text())

    def notices(self, pattern="*"):
        return sorted(self.outbox.glob(f"{pattern}_*.txt"))

    def assert_sound(self, outbox=None):
        """The records, the outbox and the state folder agree to the last file."""
        outbox = outbox or self.outbox
        assert self.sql("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
        assert self.sql("PRAGMA foreign_key_check") == []
        outputs = self.sql("SELECT * FROM output_files WHERE result_dir IS NOT NULL")
        expected = {f"{row['result_dir']}/{row['name']}": row["sha256"] for row in outputs}
        notices = self.sql("SELECT notice_path FROM names WHERE notice_path IS NOT NULL")
        found = {str(p.relative_to(outbox)): p for p in outbox.rglob("*") if p.is_file()}
        assert found.keys() == expected.keys() | {row["notice_path"] for row in notices}
        assert {name: sha256(found[name].read_bytes()) for name in expected} == expected
        assert list((outbox / ".funduswatch").iterdir()) == []
        kept = self.sql("SELECT source_sha256 FROM runs WHERE original_kept")
        stored = {p.name: sha256(p.read_bytes()) for p in self.state.glob("originals/*/*")}
        assert stored == {row["source_sha256"]: row["source_sha256"] for row in kept}
        assert [*self.state.glob("scratch/*"), *self.state.glob("captures/*")] == []


def _listen(listener, lines):
    with suppress(OSError):
        while message := listener.recv(4096):
            lines += message.decode().split("\n")
