"""Real Chromium on the real `funduswatch review`."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from funduswatch.web.access import site_token


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def review_server(clinic):
    """The server's process, its address and its token."""
    command = clinic.command("review", "--port", "0")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announcement, token = server.stdout.readline(), site_token(clinic.settings)
            assert token not in announcement
            yield server, re.search(r"http://127\.0\.0\.1:\d+", announcement)[0], token
        finally:
            server.terminate()
