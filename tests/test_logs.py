import json
import subprocess
import sys

import pytest

NOISY_PROGRAM = """
import logging, sys, threading, warnings
from funduswatch.core.logs import configure_logging
from funduswatch.core.logs import get_logger

configure_logging("info", sys.argv[1])
name, log = sys.argv[2], get_logger()
log.debug("hidden")
log.info("queued", arrival=7)
try:
    open(name)
except OSError as error:
    log.warning("unreadable", error=error)
    try:
        raise ValueError(name) from error
    except ValueError:
        log.exception("failed")
        logging.getLogger("pydicom").exception(f"bad value {name}")
warnings.warn(name)
thread = threading.Thread(target=int, args=[name])
thread.start()
thread.join()
raise KeyError(name)
"""


def run_noisy_program(tmp_path, log_format):
    script = tmp_path / "noisy.py"
    script.write_text(NOISY_PROGRAM)
    command = [sys.executable, script, log_format, "Lovelace_Ada.jpg"]
    return subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("log_format", ["json", "console"])
def test_no_error_path_prints_a_name(tmp_path, log_format):
    log = run_noisy_program(tmp_path, log_format)
    assert "Lovelace" not in log
    assert "FileNotFoundError: No such file or directory" in log
    assert "raise KeyError(name)" in log


def test_every_line_is_json_away_from_a_terminal(tmp_path):
    lines = [json.loads(line) for line in run_noisy_program(tmp_path, "auto").splitlines()]
    assert [line["event"] for line in lines] == [
        "queued",
        "unreadable",
        "failed",
        "library message",
        "library warning",
        "uncaught exception",
        "uncaught exception",
    ]
    assert lines[0]["arrival"] == 7
