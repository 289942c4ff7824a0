"""`train` and `evaluate` for arteries and veins."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from funduswatch.cli.main import app
from funduswatch.retina.artery_vein.painting import PALETTE
from funduswatch.training.artery_vein.evaluation import compare
from tests.support.labelled import drawn_arteries_and_veins

SMALL = ("--method", "artery_vein", "--set", "copies=1", "--set", "trees=12", "--name", "own")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def manifest(tmp_path):
    """Its labels are the wrong way round, so only a model that learns from them can agree."""
    lines = ["dataset,split,image,artery_vein", "drawn,train,images/unlabelled.png,"]
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number, split in enumerate(["train"] * 4 + ["test"]):
        rgb, classes = drawn_arteries_and_veins(number, 600)
        Image.fromarray(rgb).save(tmp_path / f"images/{number}.png")
        Image.fromarray(PALETTE[classes][..., ::-1]).save(tmp_path / f"labels/{number}.png")
        lines.append(f"drawn,{split},images/{number}.png,labels/{number}.png")
    (tmp_path / "anatomy.csv").write_text("\n".join(lines))
    return tmp_path / "anatomy.csv"


def test_a_fit_learns_its_labels_and_is_repeatable(manifest, tmp_path):
    for name in ("a.fwm", "b.fwm"):
        done = run("train", "--manifest", manifest, *SMALL, "--out", tmp_path / name)
        assert done.exit_code == 0, done.output
    assert (tmp_path / "a.fwm").read_bytes() == (tmp_path / "b.fwm").read_bytes()

    def accuracy(model, *more):
        done = run("evaluate", "--model", model, "--manifest", manifest, "--format", "json", *more)
        return json.loads(done.stdout)["means"][0]["accuracy"]

    assert accuracy(tmp_path / "a.fwm", "--overlays", tmp_path / "drawn") > 0.85
    assert accuracy("artery_vein") < 0.2
    assert len(list((tmp_path / "drawn").iterdir())) == 1
    folders = "--images", tmp_path / "images", "--masks", tmp_path / "labels"
    assert (
        "holds 4 of these images" in run("evaluate", "--model", tmp_path / "a.fwm", *folders).stderr
    )


def test_every_faulty_file_is_named(manifest, tmp_path):
    for name in ("images/0.png", "labels/1.png"):
        Image.open(tmp_path / name).convert("L").save(tmp_path / name)
    Image.open(tmp_path / "labels/2.png").resize((50, 50)).save(tmp_path / "labels/2.png")
    done = run("train", "--manifest", manifest, *SMALL, "--out", tmp_path / "a.fwm")
    for words in ("0.png is grey", "1.png must show arteries red", "2.png is 50 x 50"):
        assert words in done.stderr


def test_the_figures_are_as_defined():
    truth = np.array([[1, 1, 1, 1, 2, 2, 3, 0]], np.uint8)
    found = np.array([[1, 1, 3, 0, 2, 1, 2, 2]], np.uint8)
    expected = {"accuracy": 3 / 5, "artery_dice": 4 / 7, "vein_dice": 2 / 4, "dice": 15 / 28}
    assert compare(found, truth) == pytest.approx(expected)
