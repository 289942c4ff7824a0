import json
import subprocess
import sys
from functools import cache
from itertools import combinations

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import funduswatch
from funduswatch.cli.main import app
from funduswatch.pipeline.comparison import align
from tests.support.retaken import Camera, defocused, disc_of, grey, recoloured, with_wider_veins


@pytest.fixture(scope="module")
def photo(retina):
    return cv2.resize(retina, (1000, 1000), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def first(photo):
    return funduswatch.analyse(photo)


@pytest.mark.parametrize(
    ("camera", "alter"),
    [
        (Camera(0.1 + 0.05j, degrees=-30, size=1.2), recoloured),
        (Camera(degrees=178, bend=0.02), lambda rgb: defocused(rgb, 1.5)),
        (Camera(tilt=0.04, degrees=7), grey),
        (Camera(size=0.4, degrees=4), None),
        (Camera(-0.33, 2 / 3, degrees=15), None),
        (Camera(0.33, 2 / 3, degrees=-10), None),
    ],
    ids=["turned", "inverted and bent", "projective", "small", "with disc", "without disc"],
)
def test_a_known_warp_is_recovered_to_a_pixel(photo, first, camera, alter):
    taken = camera.take(photo, first.anatomy.field)
    second = funduswatch.analyse(alter(taken) if alter else taken)
    found = funduswatch.compare(first, second)
    assert (found.same_eye, found.reason) == (True, None)
    assert np.percentile(camera.misses(first, second, found), 95) < 1
    for change in found.changes.values():
        assert abs(change.fraction) < change.margin_fraction


def test_a_stretched_picture_is_made_round_again(photo, first):
    found = funduswatch.compare(first, cv2.resize(photo, (1500, 1000)))
    assert found.map_points((300, 600)) == pytest.approx((450.25, 600), abs=1)
    assert all(abs(change.fraction) < 0.04 for change in found.changes.values())


def test_wider_veins_are_found_and_the_arteries_do_not_move(photo, first):
    changes = funduswatch.compare(first, with_wider_veins(photo, first, 1.08)).changes
    assert changes["vein_calibre"].fraction == pytest.approx(0.08, abs=0.02)
    assert changes["vein_calibre"].fraction > changes["vein_calibre"].margin_fraction
    assert changes["artery_calibre"].fraction == pytest.approx(0, abs=0.015)
    assert changes["avr"].fraction == pytest.approx(1 / 1.08 - 1, abs=0.02)


def test_wavier_vessels_are_more_tortuous(photo, first):
    x, y = np.meshgrid(*[np.arange(len(photo), dtype=np.float32)] * 2)
    wavy = cv2.remap(photo, x + 1.8 * np.sin(y / 10), y + 1.8 * np.sin(x / 10), cv2.INTER_CUBIC)
    change = funduswatch.compare(first, wavy).changes["tortuosity"]
    assert change.fraction > change.margin_fraction > 0


def test_another_vessel_model_changes_nothing(photo, first):
    found = funduswatch.compare(first, funduswatch.analyse(photo, "icf"))
    assert np.abs(found.map_points([[300, 400], [700, 600]]) - [[300, 400], [700, 600]]).max() < 1
    assert all(abs(change.fraction) < 0.03 for change in found.changes.values())


def test_two_grey_pictures_have_no_arteries_to_compare(photo):
    found = funduswatch.compare(grey(photo), np.rot90(grey(photo)))
    assert [name for name, change in found.changes.items() if change] == ["tortuosity"]
    assert "neither photograph" in found.note


def test_another_eye_has_no_warp_and_no_changes(photo, first):
    found = funduswatch.compare(first, photo[:, ::-1])
    assert (found.same_eye, found.reason) == (False, None)
    assert not any(found.changes.values())
    with pytest.raises(funduswatch.NotAlignedError, match="different eyes"):
        found.map_points([[1, 2]])


@pytest.mark.parametrize("is_round_disc", [False, True])
def test_opposite_crops_are_never_two_eyes(photo, first, is_round_disc):
    middle, side = (disc_of(first), 0.45j) if is_round_disc else (0, 0.52)
    crops = [Camera(middle + at, 0.5).take(photo, first.anatomy.field) for at in (side, -side)]
    found = funduswatch.compare(*crops)
    assert found.same_eye is None
    assert found.reason


def test_too_poor_a_picture_cannot_be_told(photo, first):
    poor = np.where(first.fov[..., None], defocused(photo, 14), photo)[:, ::-1]
    found = funduswatch.compare(first, poor)
    assert found.same_eye is None
    assert "Too few vessels" in found.reason


@pytest.mark.parametrize("size", [0.5, 1.7])
def test_the_aligned_picture_lies_on_the_first(photo, first, size):
    taken = Camera(0.03, size=size, degrees=20).take(photo, first.anatomy.field)
    aligned = align(taken, funduswatch.compare(first, taken), photo.shape)
    assert aligned.shape == photo.shape
    middle = [each[250:750, 250:750, 1].astype(np.float32) for each in (photo, aligned)]
    assert np.hypot(*cv2.phaseCorrelate(*(defocused(each, 1) for each in middle))[0]) < 0.3
    assert np.abs(middle[0] - middle[1]).mean() < 1.5


def test_points_must_be_pairs(first):
    found = funduswatch.compare(first, first)
    assert found.map_points((400.25, 500.5)) == pytest.approx((400.25, 500.5), abs=0.01)
    assert found.map_points(np.zeros((0, 2))).shape == (0, 2)
    with pytest.raises(ValueError, match=r"\(N, 2\)"):
        found.map_points(np.zeros((2, 3)))


def test_warming_up_loads_every_kernel():
    program = """
import numba, skimage.data, funduswatch
from funduswatch.pipeline.comparison import warm_up
from funduswatch.retina.registration import mapping, refine, search, warp
kernels = [each for module in (mapping, refine, search, warp) for each in vars(module).values()
           if isinstance(each, numba.core.dispatcher.Dispatcher)]
warm_up()
before = [len(each.signatures) for each in kernels]
photo = skimage.data.retina()[::2, ::2]
assert funduswatch.compare(photo, photo[::-1, ::-1]).same_eye
assert any(before) and before == [len(each.signatures) for each in kernels]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class TestCommand:
    @pytest.fixture(autouse=True)
    def files(self, photo, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        small = photo[::2, ::2]
        for name, rgb in {"a": small, "b": np.rot90(small), "other": small[:, ::-1]}.items():
            Image.fromarray(rgb).save(f"{name}.png")

    def run(self, *words):
        return CliRunner().invoke(app, ["compare", *words, "--out", "out/pair"])

    def test_it_writes_the_comparison_and_never_overwrites(self, tmp_path):
        done = self.run("a.png", "b.png")
        assert done.exit_code == 0
        assert "The same eye" in done.output
        assert "Venous calibre" in done.output
        stored = json.loads((tmp_path / "out/pair/comparison.json").read_text())
        assert stored["b"]["source_path"] == "b.png"
        found = funduswatch.Comparison.from_dict(stored)
        assert found.map_points((100, 200)) == pytest.approx((200, 399), abs=0.5)
        a, b, overlay = (cv2.imread(f"out/pair/{name}.jpg") for name in ("a", "b", "overlay"))
        assert cv2.absdiff(a, b).mean() < 2
        assert overlay.std() > 10 * cv2.absdiff(overlay[..., 0], overlay[..., 1]).mean()
        again = self.run("a.png", "other.png")
        assert again.exit_code == 1
        assert "never overwritten" in again.output

    def test_another_eye_is_an_answer_without_pictures(self, tmp_path):
        done = self.run("a.png", "other.png")
        assert (done.exit_code, done.output) == (0, "Not the same eye.\n")
        assert [path.name for path in (tmp_path / "out/pair").iterdir()] == ["comparison.json"]

    @pytest.mark.parametrize("name", ["missing.png", "notes.txt"])
    def test_a_bad_file_is_named(self, tmp_path, name):
        (tmp_path / "notes.txt").write_text("No picture.")
        done = self.run("a.png", name)
        assert done.exit_code == 1
        assert done.output.startswith(f"Error: {name}: ")
        assert not (tmp_path / "out").exists()


def test_real_shots_match_their_own_eye_and_not_its_fellow(real_data):
    @cache
    def shot(eye, number, step=1):
        rgb = np.asarray(Image.open(real_data / f"repeats/eye0{eye}_shot{number}.jpg"))
        return funduswatch.analyse(rgb[:, ::step])

    for a, b in combinations([(eye, number) for eye in (1, 2, 3, 4) for number in (1, 4)], 2):
        assert funduswatch.compare(shot(*a), shot(*b)).same_eye is (a[0] == b[0])
    for eye in (1, 3):
        assert funduswatch.compare(shot(eye, 4), shot(eye + 1, 4, -1)).same_eye is False


def test_a_soft_copy_has_wider_margins_and_a_blurred_shot_no_calibres(real_data):
    blurred, sharp, other = (real_data / f"repeats/eye03_shot{number}.jpg" for number in (1, 2, 4))
    soft, other = defocused(np.asarray(Image.open(sharp)), 2), funduswatch.analyse(other)
    wide, narrow = (funduswatch.compare(a, other).changes["vein_calibre"] for a in (soft, sharp))
    assert wide.margin_fraction > 1.2 * narrow.margin_fraction
    assert abs(wide.fraction) < wide.margin_fraction
    found = funduswatch.compare(blurred, other)
    assert [name for name, change in found.changes.items() if change] == ["tortuosity"]
    assert "too blurred" in found.note
