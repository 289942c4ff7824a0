"""Whatever shows a measurement follows from its one row in the catalogue."""

import subprocess
import sys

import pytest

from funduswatch.admin.formatting import describe_measurements
from funduswatch.measures.catalogue import CATALOGUE, KEYS, Scale, in_all_units
from funduswatch.store import upgrade
from funduswatch.store.database import Database
from tests.support.service import CHECKOUT

VALUES = {each.name: 2.0 for each in CATALOGUE}


def test_a_computation_without_a_row_or_a_row_without_a_computation_is_an_error():
    with pytest.raises(KeyError, match="unlisted"):
        in_all_units(VALUES | {"unlisted": 1.0}, None)
    with pytest.raises(KeyError, match="tortuosity"):
        in_all_units({name: 2.0 for name in VALUES if name != "tortuosity"}, None)


def test_keys_and_dicom_codes_are_distinct():
    assert len(set(KEYS)) == len(KEYS)
    assert len({each.dicom[:2] for each in CATALOGUE}) == len(CATALOGUE)
    assert all(len(each.dicom[0]) <= 16 and len(each.dicom[2]) <= 64 for each in CATALOGUE)


def test_a_run_from_before_a_measurement_existed_shows_the_others():
    measured = vars(in_all_units(VALUES | {"centre_line_length": 3000.0}, Scale(5.0, "dicom")))
    shown = describe_measurements(measured)
    assert list(shown)[:3] == ["Vessel density", "Median calibre", "Spread of calibre (IQR)"]
    assert (shown["Median calibre"], shown["Centre-line length"]) == ("10 µm", "15 mm")
    assert shown.keys() == {"Scale", *(each.label for each in CATALOGUE)}
    older = {key: value for key, value in measured.items() if not key.startswith("calibre_iqr")}
    assert shown.keys() - describe_measurements(older).keys() == {"Spread of calibre (IQR)"}


def test_the_view_gains_a_new_measurement_without_a_migration(clinic, monkeypatch):
    monkeypatch.setattr(upgrade, "KEYS", (*KEYS, "new_ratio"))
    Database(clinic.state).close()
    assert set(clinic.sql("SELECT new_ratio, tortuosity_ratio > 0 FROM measurements")) <= {
        (None, 1),
        (None, None),
    }


def test_the_manual_has_the_catalogues_table():
    script = CHECKOUT / "docs/measurement_table.py"
    assert not subprocess.run([sys.executable, script, "--check"]).returncode, "run `make docs`"
