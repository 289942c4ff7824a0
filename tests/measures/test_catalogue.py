"""Whatever shows a measurement follows from its one row in the catalogue."""

import subprocess
import sys

import pytest

from funduswatch.admin.comparison import compare
from funduswatch.admin.formatting import describe_measurements
from funduswatch.measures.catalogue import (
    CATALOGUE,
    KEYS,
    Scale,
    Unmeasured,
    in_all_units,
    reasons_in,
)
from funduswatch.store import upgrade
from funduswatch.store.database import Database
from funduswatch.store.reprocessing import Pair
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
    first, rest = (describe_measurements(measured, {}, headline=each) for each in (True, False))
    assert list(first)[:2] == ["Vessel density", "Median calibre"]
    assert "AVR" in first
    assert len(first) <= 10
    assert (first["Median calibre"], rest["Centre-line length"]) == ("10 µm", "15 mm")
    assert len(first | rest) == len(CATALOGUE) + len(("Scale", "Version"))
    older = {key: value for key, value in measured.items() if not key.startswith("crae_temporal")}
    assert first.keys() - describe_measurements(older, {}).keys() == {"Temporal CRAE"}


def test_a_null_measurement_shows_its_reason():
    values = VALUES | {"crae": Unmeasured.ZONE_NOT_IN_VIEW}
    shown = describe_measurements(vars(in_all_units(values, None)), reasons_in(values))
    assert shown["CRAE"] == "Out of view"


def test_a_comparison_across_versions_leaves_out_what_has_changed_and_says_so():
    new = vars(in_all_units(VALUES, None))
    old = {"vessel_density_fraction": 1.0, "calibre_median_field_diameters": 0.5}
    across = compare([Pair(1, "old", 0.9, old, new, False)])["old"]
    assert (list(across.shifts), across.images_with_other_version) == (
        ["vessel_density_fraction"],
        1,
    )
    for values in (old, new):
        within = compare([Pair(1, "old", 0.9, values, values, False)])["old"]
        assert "calibre_median_field_diameters" in within.shifts
        assert within.images_with_other_version == 0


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
