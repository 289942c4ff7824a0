"""A small clinic whose files have been through the real service, for the audit's tests."""

import csv
import io
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
from typer.testing import CliRunner

from funduswatch.cli.main import app
from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from funduswatch.settings import load_settings

CONFIG = """
root = "."
workers = 1
settle_seconds = 0.1
scan_seconds = 0.2
patient_id_patterns = ['(?P<id>P[0-9]+)_']
"""
MARKUP_NAME = "<img src=x onerror=alert(1)> [red]\x1b[2J.jpg"


def photograph(retina, side_px=400):
    return cv2.resize(retina, (side_px, side_px), interpolation=cv2.INTER_AREA)


def arrivals(retina):
    shared = encode_jpeg(photograph(retina))
    return {
        "Lovelace Ada/P100_OD.jpg": shared,
        "Lovelace Ada/scan.dcm": sample_dicom(photograph(retina), "P100", "Lovelace^Ada", "Cam A"),
        "Lovelace Ada/P100_broken.jpg": b"the camera wrote an error here",
        "P1000_OS.jpg": shared,
        "=1+1.jpg": encode_jpeg(photograph(retina, 404) // 12),
        MARKUP_NAME: encode_jpeg(photograph(retina, 408)),
        "report.pdf": b"%PDF-1.4\n%%EOF\n",
    }


def traces(folder, text):
    """Every path below the folder that has the text in its name or its bytes."""
    return [
        path
        for path in folder.rglob("*")
        if text in path.name or (path.is_file() and text.encode() in path.read_bytes())
    ]


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


@dataclass(frozen=True)
class Clinic:
    root: Path

    @classmethod
    def with_files(cls, root, files):
        clinic = cls(root)
        clinic.config.write_text(CONFIG)
        (root / "incoming").mkdir()
        for name, data in files.items():
            clinic.drop(name, data)
        clinic.serve_once()
        return clinic

    def copy_to(self, root):
        return Clinic(shutil.copytree(self.root, root))

    @property
    def config(self):
        return self.root / "site.toml"

    @property
    def settings(self):
        return load_settings(self.config)

    def configure(self, line):
        self.config.write_text(f"{self.config.read_text()}{line}\n")

    def drop(self, name, data):
        path = self.root / "incoming" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def command(self, *words):
        return [sys.executable, "-m", "funduswatch", *words, "--config", self.config]

    def run(self, *words, code=0, typed=None):
        """Run a command in this process, and check its exit code."""
        words = [*map(str, words), "--config", str(self.config)]
        done = CliRunner().invoke(app, words, input=typed, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    def serve_once(self):
        subprocess.run(self.command("serve", "--once"), check=True, timeout=300)

    @contextmanager
    def serving(self):
        starts = "SELECT count(*) FROM history WHERE kind = 'service_started'"
        before = self.sql(starts)
        with subprocess.Popen(self.command("serve")) as service:
            try:
                wait_for(lambda: self.sql(starts) != before)
                yield service
            finally:
                service.terminate()

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.root / "state/funduswatch.db", timeout=30)) as database:
            rows = database.execute(query, values).fetchall()
            database.commit()
        return rows

    def zero_a_page(self, table):
        ((page,),) = self.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
        self.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        with self.settings.database.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(bytes(4096))

    def audit(self, *filters):
        return list(csv.DictReader(io.StringIO(self.run("audit", "--format", "csv", *filters))))

    def row(self, source_path):
        return self.audit(source_path)[0]

    def output(self, source_path, name):
        query = "SELECT result_dir FROM audit WHERE source_path = ?"
        return self.root / "outbox" / self.sql(query, source_path)[0][0] / name

    def original(self, source_path):
        sha256 = self.row(source_path)["source_sha256"]
        return self.root / "state/originals" / sha256[:2] / sha256
