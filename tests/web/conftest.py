import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.machine import need

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as browser:
        yield browser
