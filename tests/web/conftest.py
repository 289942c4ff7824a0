import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.follow_up import make_follow_up
from tests.support.machine import need

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def follow_up(tmp_path_factory):
    """A patient's visits, through the real service. Tests that change it take a copy."""
    return make_follow_up(tmp_path_factory.mktemp("follow_up"))
