import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from funduswatch.core.orientation import Orientation
from funduswatch.imaging.decode import picture_from_array
from funduswatch.pipeline.comparison import (
    Comparison,
    VesselMap,
    VesselMapError,
    compare_maps,
    map_vessels,
)
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.steps import Pipeline
from funduswatch.retina.tasks import VESSELS, load_models

POINTS = np.array([[200.0, 300.0], [400.5, 420.25], [550.0, 250.0]])


def mapped(rgb, masks=None, **options):
    picture = picture_from_array(np.ascontiguousarray(rgb))
    return map_vessels(Pipeline(picture, load_models(), Options(**options), masks))


@pytest.fixture(scope="module")
def photo(retina):
    return retina[::2, ::2]


@pytest.fixture(scope="module")
def first(photo):
    return mapped(photo)


@pytest.fixture(scope="module")
def second(retina):
    return mapped(np.rot90(retina))


def test_a_map_compares_the_same_after_it_was_kept(first, second):
    assert len(second.encode()) < 20_000
    kept = [VesselMap.decode(each.encode()) for each in (first, second)]
    assert compare_maps(*kept) == compare_maps(first, second)


def test_a_map_of_the_first_format_still_compares(first):
    """It is of the whole sample photograph, and must never be written anew."""
    kept = VesselMap.decode((Path(__file__).parent / "sample_map_format_1.bin").read_bytes())
    assert np.abs(compare_maps(first, kept).map_points(POINTS) - 2 * POINTS).max() < 1


def test_a_damaged_map_is_refused(first):
    data, rng = first.encode(), np.random.default_rng(0)
    damaged = [b"", b"nothing of the kind", data[:9], data[:-1], data + b"\0"]
    for at in [*range(4), *range(6, 20), *rng.integers(20, len(data), 100)]:
        damaged.append(data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :])
    for each in damaged:
        with pytest.raises(VesselMapError, match="damaged"):
            VesselMap.decode(each)


def test_a_map_of_a_later_release_is_refused(first):
    data = first.encode()
    with pytest.raises(VesselMapError, match="Upgrade"):
        VesselMap.decode(data[:4] + b"\2" + data[5:])


def test_a_map_without_vessels_is_kept_and_cannot_be_told(photo, first):
    empty = VesselMap.decode(mapped(photo, {VESSELS: np.zeros(photo.shape[:2], bool)}).encode())
    assert compare_maps(first, empty).same_eye is None


def test_a_comparison_survives_json_and_is_the_same_either_way(first, second):
    found = compare_maps(first, second)
    assert Comparison.from_dict(json.loads(json.dumps(found.to_dict(), allow_nan=False))) == found
    for back in (found.reversed(), compare_maps(second, first)):
        assert back.map_points(found.map_points(POINTS)) == pytest.approx(POINTS, abs=1e-3)
        for name, change in found.changes.items():
            assert (1 + change.fraction) * (1 + back.changes[name].fraction) == pytest.approx(1)


def test_widths_of_another_version_are_not_compared(first, second):
    version = {"measurements_version": second.view.measurements_version + 1}
    found = compare_maps(first, replace(second, view=second.view.model_copy(update=version)))
    assert found.same_eye
    assert [name for name, change in found.changes.items() if change] == ["tortuosity"]
    assert "Reprocess" in found.note


@pytest.mark.parametrize("orientation", list(Orientation))
def test_a_camera_of_any_orientation_matches_an_upright_one(photo, first, orientation):
    signs = np.array(orientation.signs)
    second = mapped(photo[:: signs[1], :: signs[0]], orientation=orientation)
    found = Comparison.from_dict(compare_maps(first, VesselMap.decode(second.encode())).to_dict())
    expected = np.where(signs > 0, POINTS, len(photo) - 1 - POINTS)
    assert np.abs(found.map_points(POINTS) - expected).max() < 0.5
