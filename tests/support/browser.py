"""Real Chromium on the real `funduswatch review`."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from funduswatch.web.access import site_token

LOADED = "[...document.images].every((image) => image.complete && image.naturalWidth)"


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


@contextmanager
def visit(browser, clinic, **context_options):
    """A page that holds the site's token, the server's process, and the token.

    A script's error, a dialog, an outside request or a breach of the CSP fails the test.
    """
    with review_server(clinic) as (server, address, token):
        with browser.new_context(base_url=address, **context_options) as context:
            page = context.new_page()
            mishaps = []
            page.on("pageerror", mishaps.append)
            page.on("dialog", mishaps.append)
            page.on("request", lambda r: address in r.url or mishaps.append(r.url))
            page.on("console", lambda m: "Content Security" in m.text and mishaps.append(m.text))
            page.goto(f"/?token={token}")
            yield page, server, token
        assert mishaps == []
