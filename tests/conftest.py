import logging
import os
from pathlib import Path

import pytest
import skimage.data
import structlog


@pytest.fixture(autouse=True)
def _fresh_logging():
    """A command run in this process points the logs at a stream that is closed when it ends."""
    yield
    structlog.reset_defaults()
    for handler in list(logging.root.handlers):
        if type(handler).__module__.startswith("funduswatch"):
            logging.root.removeHandler(handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, with `manifest.csv` at its top."""
    folder = os.environ.get("FUNDUS_TEST_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set FUNDUS_TEST_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def retina():
    """scikit-image's CC0 fundus photograph: 1411 x 1411 x 3, uint8, read-only."""
    pixels = skimage.data.retina()
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def shared_clinic(tmp_path_factory, retina):
    """A few files that have been through the real service. Only for tests that change nothing."""
    from tests.support.clinic import arrivals, make_clinic

    return make_clinic(tmp_path_factory.mktemp("clinic"), arrivals(retina))


@pytest.fixture
def clinic(shared_clinic, tmp_path):
    """A copy of `shared_clinic` that the test may change."""
    return shared_clinic.copy_to(tmp_path / "clinic")
