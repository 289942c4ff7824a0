"""A clinic's three folders, and the real service running on them."""

import csv
import hashlib
import io
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import skimage.data
from typer.testing import CliRunner

from funduswatch.cli.main import app
from funduswatch.core.settings import load_settings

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


def traces(folder, text):
    """Every path below the folder that has the text in its name or its bytes."""
    return [
        path
        for path in folder.rglob("*")
        if text in path.name or (path.is_file() and text.encode() in path.read_bytes())
    ]


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


class Site:
    """Its settings are in ROOT/site.toml: `usual`, then what that file has, then `settings`."""

    def __init__(self, root, usual=QUICK, **settings):
        self.root, self.config = root, root / "site.toml"
        self.incoming, self.outbox, self.state = (root / n for n in ("incoming", "outbox", "state"))
        self.incoming.mkdir(parents=True, exist_ok=True)
        self.configure(**({} if self.config.exists() else {"root": ".", **usual}) | settings)
        self.environment = os.environ | {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/service"}
        self.process = None
        self.prefix = []
        self.notified = []

    def configure(self, **settings):
        known = tomllib.loads(self.config.read_text()) if self.config.exists() else {}
        lines = (f"{key} = {_toml(value)}\n" for key, value in (known | settings).items())
        self.config.write_text("".join(lines))

    @property
    def settings(self):
        return load_settings(self.config)

    def copy_to(self, root):
        return Site(shutil.copytree(self.root, root))

    def drop(self, path, data, folder=None):
        file = (folder or self.incoming) / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file

    def command(self, *words, program="funduswatch"):
        words = [*map(str, words), "--config", str(self.config)]
        return [*self.prefix, sys.executable, "-m", program, *words]

    def run(self, *words, code=0, typed=None):
        """Run a command in this process, check its exit code, and return all that it printed."""
        words = [*map(str, words), "--config", str(self.config)]
        # The service sets its own mask, which would outlast the command in this process.
        umask = os.umask(0o022)
        try:
            done = CliRunner().invoke(app, words, input=typed, catch_exceptions=False)
        finally:
            os.umask(umask)
        assert done.exit_code == code, done.output
        return done.output

    def spawn(self, *words, code=0, program="funduswatch", **variables):
        """Run a command in a process of its own, check its exit code, and return the process."""
        command, environment = self.command(*words, program=program), self.environment | variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def serve_once(self, program="funduswatch"):
        self.spawn("serve", "--once", program=program)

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
        return json.loads(self.query("SELECT value FROM site WHERE key = 'health'")[0]["value"])[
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

    def query(self, query, *values):
        """Rows as dicts, read as an auditor would."""
        uri = f"{(self.state / 'funduswatch.db').as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(query, values)]

    def sql(self, statement, *values):
        """Rows as tuples. The statement may change the database."""
        with closing(sqlite3.connect(self.state / "funduswatch.db", timeout=30)) as database:
            rows = database.execute(statement, values).fetchall()
            database.commit()
        return rows

    def zero_a_page(self, table):
        ((page,),) = self.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
        self.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        with self.settings.database.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(bytes(4096))

    def audit(self, *filters):
        """The rows of a CSV export of every run that matches, newest first."""
        exported = self.run("audit", "--all-runs", "--format", "csv", *filters)
        return list(csv.DictReader(io.StringIO(exported)))

    def row(self, source_path):
        return self.audit(source_path)[0]

    def output(self, source_path, name):
        query = "SELECT result_dir FROM audit WHERE source_path = ?"
        return self.outbox / self.sql(query, source_path)[0][0] / name

    def original(self, source_path):
        sha256 = self.row(source_path)["source_sha256"]
        return self.state / "originals" / sha256[:2] / sha256

    def rows(self, pattern="*"):
        return self.query("SELECT * FROM audit WHERE source_path GLOB ? ORDER BY run_id", pattern)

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
        rows = self.query("SELECT outcome FROM attempts WHERE run_id = ? ORDER BY number", run_id)
        return [row["outcome"] for row in rows]

    def record(self, row):
        return json.loads((self.outbox / row["result_dir"] / "result.json").read_text())

    def notices(self, pattern="*"):
        return sorted(self.outbox.glob(f"{pattern}_*.txt"))

    def assert_sound(self, outbox=None):
        """The records, the outbox and the state folder agree to the last file."""
        outbox = outbox or self.outbox
        assert self.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
        assert self.query("PRAGMA foreign_key_check") == []
        outputs = self.query("SELECT * FROM output_files WHERE result_dir IS NOT NULL")
        expected = {f"{row['result_dir']}/{row['name']}": row["sha256"] for row in outputs}
        notices = self.query("SELECT notice_path FROM identifiers WHERE notice_path IS NOT NULL")
        found = {str(p.relative_to(outbox)): p for p in outbox.rglob("*") if p.is_file()}
        assert found.keys() == expected.keys() | {row["notice_path"] for row in notices}
        assert {name: sha256(found[name].read_bytes()) for name in expected} == expected
        assert list((outbox / ".funduswatch").iterdir()) == []
        kept = self.query("SELECT source_sha256 FROM runs WHERE original_kept")
        stored = {p.name: sha256(p.read_bytes()) for p in self.state.glob("originals/*/*")}
        assert stored == {row["source_sha256"]: row["source_sha256"] for row in kept}
        assert [*self.state.glob("scratch/*"), *self.state.glob("captures/*")] == []


def _toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value, default=str)


def _listen(listener, lines):
    with suppress(OSError):
        while message := listener.recv(4096):
            lines += message.decode().split("\n")
