import csv
import io
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import funduswatch
from funduswatch.cli.main import app
from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels.segmentation import segment_pixels
from tests.support.labelled import drawn_fundus, write_data_set
from tests.support.pictures import photograph

SMALL = {
    "icf": "diameter_px=188 samples=4000 trees=6 features_per_node=24",
    "gabor": "diameter_px=188 samples=4000 trees=6",
    "cascade": "min_diameter_px=188 samples=8000 lessons=8 stages=2 trees=20 projections=8",
}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def train(method, out, *source):
    settings = [word for setting in SMALL[method].split() for word in ("--set", setting)]
    return run("train", "--method", method, "--out", out, "--name", "site", *settings, *source)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("drawn"))


@pytest.fixture(scope="module")
def model(manifest):
    assert train("icf", manifest.with_name("site.fwm"), "--manifest", manifest).exit_code == 0
    return manifest.with_name("site.fwm")


@pytest.mark.parametrize("method", SMALL)
def test_each_method_learns_repeatably_and_serves(manifest, tmp_path, method):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert train(method, tmp_path / name, "--manifest", manifest, "--seed", seed).exit_code == 0
    first, again, other = (load_model(tmp_path / name) for name in "abc")
    assert first.data == again.data
    assert any(not np.array_equal(first.arrays[key], other.arrays[key]) for key in first.arrays)
    scored = run("evaluate", "--model", tmp_path / "a", "--manifest", manifest, "--format", "json")
    assert json.loads(scored.stdout)["means"][0]["dice"] > 0.8
    assert funduswatch.segment(photograph(), model=tmp_path / "a").model.label == "site@1"


def test_test_rows_play_no_part_in_training(model, tmp_path):
    manifest = write_data_set(tmp_path)
    for number in (4, 5):
        (tmp_path / "images" / f"eye_{number}.png").unlink()
    train("icf", tmp_path / "site.fwm", "--manifest", manifest)
    assert (tmp_path / "site.fwm").read_bytes() == model.read_bytes()


def test_folders_train_too_and_credits_are_recorded(manifest, tmp_path):
    (tmp_path / "credits.toml").write_text('[images]\ncredit = "The clinic"\nlicence = "Private"')
    folders = "--images", manifest.with_name("images"), "--masks", manifest.with_name("masks")
    train("icf", tmp_path / "m", *folders, "--credits", tmp_path / "credits.toml")
    (data,) = load_model(tmp_path / "m").manifest.training_data
    assert (data.credit, data.licence, len(data.image_sha256)) == ("The clinic", "Private", 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--set", "tress=3"), "tress"),
        (("--set", "trees=many"), "trees"),
        (("--set", "samples=900000000"), "4 GiB"),
        (("--name", "my model"), "--name"),
        (("--method", "unet"), "cascade, icf, gabor"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(manifest, tmp_path, arguments, message):
    result = train("icf", tmp_path / "m", "--manifest", manifest, *arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "m").exists()


def test_a_cascade_too_large_for_memory_is_refused(manifest, tmp_path):
    result = run(
        "train", "--out", tmp_path / "m", "--manifest", manifest, "--set", "projections=96"
    )
    assert result.exit_code == 1
    assert "samples=1785714 or fewer" in result.stderr


def test_a_cascade_can_score_every_pixel_in_each_stage(manifest, tmp_path):
    squares = {}
    for name in ("true", "false"):
        train("cascade", tmp_path / name, "--manifest", manifest, "--set", f"chessboard={name}")
        arrays = load_model(tmp_path / name).arrays
        squares[name] = [arrays[f"stage{number}.squares"].item() for number in (1, 2)]
    assert squares == {"true": [1, 2], "false": [0, 0]}


def test_lesions_come_from_train_rows_alone_and_are_credited(manifest, tmp_path):
    rgb = photograph(500).copy()
    for x, y in np.random.default_rng(0).integers(200, 300, (40, 2)):
        rgb[y : y + 5, x : x + 5] = 250, 220, 90
    Image.fromarray(rgb).save(tmp_path / "ill.png")
    rows = "dataset,split,image", "ill,train,ill.png", "ill,test,gone.png", "other,train,gone.png"
    (tmp_path / "lesions.csv").write_text("\n".join(rows))
    lesions = "--manifest", manifest, "--lesions", tmp_path / "lesions.csv"
    assert train("cascade", tmp_path / "with", *lesions, "ill").exit_code == 0
    train("cascade", tmp_path / "without", "--manifest", manifest)
    pasted, plain = load_model(tmp_path / "with"), load_model(tmp_path / "without")
    used = {data.name: len(data.image_sha256) for data in pasted.manifest.training_data}
    assert used == {"drawn": 4, "ill": 1}
    assert not np.array_equal(pasted.arrays["stage2.weights"], plain.arrays["stage2.weights"])
    for method, name, message in (
        ("cascade", "none", "no train rows of 'none'"),
        ("cascade", "other", "gone.png is missing"),
        ("icf", "ill", "Only cascade"),
    ):
        assert message in train(method, tmp_path / "m", *lesions, name).stderr


@pytest.mark.parametrize("key", ["emphasis", "trimmed"])
def test_a_setting_that_names_no_data_set_is_refused(manifest, tmp_path, key):
    result = train("cascade", tmp_path / "m", "--manifest", manifest, "--set", f"{key}=hrf")
    assert f"{key} names 'hrf'" in result.stderr


@pytest.mark.parametrize("method", SMALL)
def test_training_says_how_far_it_is(manifest, tmp_path, method):
    lines = train(method, tmp_path / "m", "--manifest", manifest).stderr.splitlines()
    percents = [int(line.partition("%")[0]) for line in lines]
    assert percents == sorted(percents)
    assert (percents[0], percents[-1]) == (0, 98)
    assert lines[-1].endswith(" left")


def test_a_model_file_is_never_overwritten(manifest, model):
    assert "exists already" in train("gabor", model, "--manifest", manifest).stderr
    assert load_model(model).manifest.method == "icf"


def test_scores_are_those_of_the_served_mask(manifest, model):
    result = run("evaluate", "--model", model, "--manifest", manifest, "--format", "csv")
    table = csv.DictReader(io.StringIO(result.stdout))
    rows = {(row["image"], row["rater"], row["region"]): row for row in table}
    rgb, truth = drawn_fundus(4)
    served = segment_pixels(rgb, find_field(rgb), load_model(model))
    right = served.mask == truth
    for region, accuracy in (("field", right[served.fov].mean()), ("whole_frame", right.mean())):
        row = rows["eye_4.png", "model", region]
        assert float(row["accuracy"]) == pytest.approx(accuracy, abs=1e-6)
    dice = [float(rows[image, "model", "field"]["dice"]) for image in ("eye_4.png", "eye_5.png")]
    assert float(rows["mean", "model", "field"]["dice"]) == pytest.approx(np.mean(dice), abs=1e-6)
    assert rows["mean", "second_observer", "field"]["auc"] == ""
    assert "Warning" not in result.stderr


def test_the_table_names_its_regions_and_pictures_are_drawn(manifest, model, tmp_path):
    pictures = "--roc", tmp_path / "roc.png", "--overlays", tmp_path / "errors"
    table = run("evaluate", "--model", model, "--manifest", manifest, *pictures).stdout
    for words in ("inside the field of view", "on the whole frame", "mean of 2, second observer"):
        assert words in table
    assert Image.open(tmp_path / "roc.png").size == (900, 750)
    assert [Image.open(path).size for path in (tmp_path / "errors").iterdir()] == [(200, 200)] * 2


def test_a_training_image_is_known_under_another_name_and_format(model, tmp_path):
    for folder, pixels in zip(("images", "masks"), drawn_fundus(0), strict=True):
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "=1+1.tif")
    folders = "--images", tmp_path / "images", "--masks", tmp_path / "masks"
    result = run("evaluate", "--model", model, *folders, "--format", "csv")
    assert "training data holds 1 of these images" in result.stderr
    assert next(csv.DictReader(io.StringIO(result.stdout)))["image"] == "'=1+1.tif"
