import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import funduswatch
from funduswatch.cli.main import app
from funduswatch.core.errors import RefusedError
from funduswatch.training.landmarks.examples import load_landmarks, read_landmarks
from tests.support.pictures import photograph

HEADER = "split,image,disc,disc_x,disc_y,disc_diameter,fovea_x,fovea_y\n"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def manifest(tmp_path):
    """One eye, model-labelled: with a mask, mirrored with a centre alone, and dimmed."""
    rgb = photograph(700)
    rows, columns = np.indices(rgb.shape[:2])
    pictures = {"a": rgb, "b": rgb[:, ::-1], "c": rgb // 2, "d": rgb}
    pictures["disc"] = np.hypot(columns - 131, rows - 326) < 52
    for name, pixels in pictures.items():
        Image.fromarray(np.ascontiguousarray(pixels)).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text(
        f"{HEADER}train,a.png,disc.png,,,,368,355\ntrain,b.png,,608,326,,371,355\n"
        "test,c.png,disc.png,,,,368,355\ntest,d.png,,500,200,104,,\ntest,unlabelled.png,,,,,,\n"
    )
    return tmp_path / "labels.csv"


def test_a_site_fits_and_scores_its_own_model(manifest, tmp_path):
    for name in ("one", "again"):
        options = "--set", "samples=150", "--set", "trees=40", "--name", "site"
        out = tmp_path / name
        done = run("train", "--method", "landmarks", "--manifest", manifest, "--out", out, *options)
        assert done.exit_code == 0, done.output
    assert (tmp_path / "one").read_bytes() == out.read_bytes()
    options = "--format", "json", "--overlays", tmp_path / "drawn"
    done = run("evaluate", "--model", out, "--manifest", manifest, *options)
    dimmed, mislabelled = json.loads(done.stdout)["images"]
    assert dimmed["disc_dice"] > 0.85 and dimmed["fovea_error"] < 0.2
    assert (mislabelled["disc_found"], mislabelled["fovea_found"]) == (0, None)
    assert "flatter it: d.png" in done.stderr and len(list((tmp_path / "drawn").iterdir())) == 2
    assert funduswatch.analyse(tmp_path / "b.png", out).anatomy.eye == "R"


def test_the_table_ends_with_the_means(manifest):
    table = run("evaluate", "--model", "landmarks", "--manifest", manifest).stdout
    found, _, fovea_found, *_ = table.splitlines()[-1].split()
    assert (found, fovea_found) == ("0.5000", "1.0000")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.png,,131,,,,", "line 2: a position"),
        ("a.png,,131,nan,,,", "line 2: a position"),
        ("a.png,,,,,368,355", "no train rows with disc"),
        ("a.png,,1310,326,,,", "does not reach"),
        ("a.png,,131,326,2,,", "a disc of 2 pixels"),
        ("a.png,absent.png,,,,,", "absent.png is missing"),
    ],
)
def test_a_faulty_label_is_named(manifest, row, message):
    manifest.write_text(f"{HEADER}train,{row}\n")
    with pytest.raises(RefusedError, match=message):
        list(map(load_landmarks, read_landmarks(manifest, "train")))


def test_training_needs_a_fovea(manifest, tmp_path):
    manifest.write_text(f"{HEADER}train,a.png,disc.png,,,,,\n")
    done = run("train", "--method", "landmarks", "--manifest", manifest, "--out", tmp_path / "m")
    assert done.exit_code and "fovea_x" in done.output
