import hashlib
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.core.errors import ModelError
from funduswatch.forest import model as model_file
from funduswatch.forest.model import FORMAT_VERSION, Manifest, read_model, write_model
from funduswatch.forest.trees import Trees

MANIFEST = Manifest(name="site", version="3", method="icf", parameters={"trees": 1}, threshold=0.4)
ARRAYS = {
    "t.sizes": np.array([5], np.int32),
    "t.feature": np.array([2, -1, 0, -1, -1], np.int16),
    "t.threshold": np.array([9, 0, 7, 0, 0], np.uint8),
    "t.value": np.array([0, 0.1, 0, 0.2, 0.3], np.float32),
}
DATA = write_model(MANIFEST, ARRAYS)


def repacked(name, change):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(DATA)) as old, zipfile.ZipFile(stream, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return stream.getvalue()


def test_a_model_reads_back_as_it_was_written():
    model = read_model(DATA)
    assert (model.label, model.manifest.threshold) == ("site@3", 0.4)
    assert model.sha256 == hashlib.sha256(DATA).hexdigest()
    assert write_model(model.manifest, model.arrays) == DATA


def test_numpy_alone_opens_the_arrays_without_pickle():
    with np.load(io.BytesIO(DATA), allow_pickle=False) as archive:
        np.testing.assert_array_equal(archive["t.value"], ARRAYS["t.value"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, len(DATA) - 1), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(position, flip):
    damaged = bytearray(DATA)
    damaged[position] ^= flip
    try:
        model = read_model(bytes(damaged))
    except ModelError:
        return
    assert write_model(model.manifest, model.arrays) == DATA


@pytest.mark.parametrize("data", [b"", b"\x80\x04K\x01.", DATA[:-30], DATA[: len(DATA) // 2]])
def test_other_and_unfinished_files_are_refused(data):
    with pytest.raises(ModelError, match="not a funduswatch model"):
        read_model(data)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("manifest.json", lambda text: text.replace(b"0.4", b"0.5")),
        ("t.threshold.npy", lambda array: array[:-1] + b"\1"),
    ],
)
def test_an_edit_fails_the_hash(name, change):
    with pytest.raises(ModelError, match="SHA-256"):
        read_model(repacked(name, change))


def test_a_newer_format_asks_for_an_upgrade():
    newer = json.dumps({"format_version": FORMAT_VERSION + 1})
    with pytest.raises(ModelError, match="Upgrade funduswatch"):
        read_model(repacked("manifest.json", lambda _: newer))


def test_a_name_that_is_a_path_is_refused():
    with pytest.raises(ModelError, match="name"):
        read_model(write_model(MANIFEST.model_copy(update={"name": "../x"}), ARRAYS))


def test_an_archive_past_the_limit_is_refused_before_unpacking(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 2**20)
    with pytest.raises(ModelError, match="more than 1 MiB"):
        read_model(write_model(MANIFEST, {"large": np.zeros(2**21, np.uint8)}))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t.feature", [3, -1, 0, -1, -1]),
        ("t.feature", [2, -1, -2, -1, -1]),
        ("t.feature", [2, 1, 0, -1, -1]),
        ("t.feature", [-1, 1, 0, -1, -1]),
        ("t.feature", [2, -1, -1, 0, -1]),
        ("t.sizes", [4]),
        ("t.sizes", [2, 3]),
        ("t.sizes", [6, -1]),
        ("t.sizes", []),
        ("t.value", [0, np.nan, 0, 0, 0]),
        ("t.threshold", [1]),
    ],
)
def test_trees_that_would_lead_a_kernel_astray_are_refused(name, values):
    assert Trees.from_arrays(ARRAYS, "t", 3).first_children()[[0, 2]].tolist() == [1, 3]
    with pytest.raises(ModelError, match="damaged"):
        Trees.from_arrays(ARRAYS | {name: np.array(values, ARRAYS[name].dtype)}, "t", 3)
