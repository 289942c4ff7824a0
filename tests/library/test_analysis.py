import hashlib
import io
import json
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import funduswatch
from funduswatch import ImageRefusedError, Reason
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_models
from tests.support.pictures import dicom, photograph, ppm, saved

RGB = photograph()


@pytest.fixture(scope="module")
def plain():
    return funduswatch.analyse(RGB)


def test_it_takes_paths_bytes_arrays_and_pillow_images_alike(tmp_path, plain):
    path = tmp_path / "7_left.png"
    path.write_bytes(saved(RGB, "PNG"))
    turned = Image.Exif()
    turned[0x0112] = 6
    sideways = Image.open(io.BytesIO(saved(np.rot90(RGB), "PNG", exif=turned)))
    arrays = RGB / 255, RGB.astype(np.uint16) * 257, np.asfortranarray(RGB)
    images = sideways, Image.fromarray(RGB).convert("RGBA")
    for source in (str(path), bytearray(path.read_bytes()), *arrays, *images):
        np.testing.assert_array_equal(funduswatch.analyse(source).mask, plain.mask)
    np.testing.assert_array_equal(funduswatch.segment(path).mask, plain.mask)
    assert funduswatch.analyse(path).eye == "L"


def test_a_deep_grey_pillow_image_is_not_clipped_to_white():
    grey = RGB[..., 1]
    deep = funduswatch.segment(Image.fromarray(grey.astype(np.uint16) * 257))
    np.testing.assert_array_equal(deep.mask, funduswatch.segment(grey).mask)


@pytest.mark.parametrize("array", [RGB.transpose(2, 0, 1), RGB * 1.0, RGB.astype(int), RGB[0, 0]])
def test_an_array_of_unclear_meaning_is_an_error(array):
    with pytest.raises(ValueError, match="expected"):
        funduswatch.segment(array)


def test_it_raises_the_reason_with_its_remedy(tmp_path):
    (tmp_path / "eye.jpg").write_text("Export failed")
    with pytest.raises(ImageRefusedError, match="Export the photograph") as caught:
        funduswatch.segment(tmp_path / "eye.jpg")
    assert pickle.loads(pickle.dumps(caught.value)).reason is Reason.NOT_AN_IMAGE


def test_a_scale_gives_what_the_sites_setting_gives():
    options = Options(micrometres_per_pixel={"520x496": 24})
    expected = process_image(ppm(RGB), load_models(), options).metadata.measurements
    assert expected.scale_um_per_px == 24
    assert funduswatch.analyse(RGB, micrometres_per_pixel=24).measurements == expected


@pytest.mark.parametrize("scale", [0, -24, 0.024, 2400, float("nan"), float("inf")])
def test_an_implausible_scale_is_an_error(scale):
    with pytest.raises(ValueError, match=r"implausible.* from 10\.\d to 4\d"):
        funduswatch.analyse(RGB, micrometres_per_pixel=scale)


def test_a_saved_result_is_the_workers_and_is_never_overwritten(tmp_path):
    data, folder = dicom(RGB), tmp_path / "study" / "one"
    analysis = funduswatch.analyse(data)
    analysis.save(folder)
    document = json.loads((folder / "result.json").read_bytes())
    expected = process_image(data, load_models(), Options())
    assert {path.name for path in folder.iterdir()} == {*expected.files, "result.json"}
    for name in ("mask.png", "overlay.jpg", "segments.csv"):
        assert (folder / name).read_bytes() == expected.files[name]
    assert document["patient_id"] == analysis.patient_id is not None
    assert document["source"]["sha256"] == hashlib.sha256(data).hexdigest()
    with pytest.raises(FileExistsError):
        analysis.save(folder)
    assert [path.name for path in folder.parent.iterdir()] == ["one"]


def test_the_overlay_for_a_notebook_neither_changes_the_array_nor_follows_it(plain):
    given = RGB.copy()
    analysis = funduswatch.analyse(given)
    given[:] = 0
    shown = analysis._repr_jpeg_()
    assert shown == plain._repr_jpeg_()
    assert not given.any()
    changes = np.abs(np.asarray(Image.open(io.BytesIO(shown)), int) - RGB).max(axis=2)
    assert changes[plain.mask].mean() > 40 > 10 > np.median(changes[~plain.mask])


def test_the_graph_lies_on_the_mask_and_survives_pickling(plain):
    again = pickle.loads(pickle.dumps(plain))
    columns, rows = np.rint(again.graph.points_px).astype(int).T
    assert plain.mask[rows, columns].mean() > 0.9
    assert again.measurements == plain.measurements


def test_a_vessel_mask_gives_the_same_in_each_form(tmp_path, plain):
    levels = plain.mask * np.uint8(255)
    (tmp_path / "mask.png").write_bytes(saved(levels, "PNG"))
    arrays = plain.mask, levels, plain.mask * 1, plain.mask * 0.9, np.dstack([levels] * 3)
    layer = np.dstack([np.full_like(RGB, 255), levels])
    for mask in (*arrays, layer, Image.fromarray(plain.mask), tmp_path / "mask.png"):
        found = funduswatch.analyse(RGB, vessel_mask=mask)
        np.testing.assert_array_equal(found.mask, plain.mask)
    assert found.measurements == plain.measurements


def test_a_corrected_mask_is_measured_and_recorded_as_given(tmp_path, plain):
    mask = plain.mask.copy()
    mask[:200] = False
    found, density = funduswatch.analyse(dicom(RGB), vessel_mask=mask), mask.sum() / plain.fov.sum()
    assert found.measurements.vessel_density_fraction == pytest.approx(density, 1e-3)
    assert (found.model, found.anatomy.fovea) == (None, plain.anatomy.fovea)
    found.save(tmp_path / "out")
    document = json.loads((tmp_path / "out" / "result.json").read_bytes())
    assert document["model"]["name"] == "given"
    assert not list((tmp_path / "out").glob("*.dcm"))


def test_swapping_arteries_and_veins_in_the_saved_file_swaps_their_measurements(tmp_path, plain):
    plain.save(tmp_path / "out")
    file = tmp_path / "out" / "artery_vein.png"
    same = funduswatch.analyse(RGB, artery_vein_mask=file).measurements
    assert same.vessel_density_fraction == plain.measurements.vessel_density_fraction
    with Image.open(file) as image:
        colours, classes = np.asarray(image.convert("RGB")), np.asarray(image)
        for form in (image, colours, classes, saved(classes, "PNG")):
            assert funduswatch.analyse(RGB, artery_vein_mask=form).measurements == same
    np.testing.assert_array_equal(classes, plain.artery_vein)
    swapped = funduswatch.analyse(RGB, artery_vein_mask=colours[..., ::-1]).measurements
    assert same.artery_calibre_px != pytest.approx(same.vein_calibre_px, 0.05)
    assert swapped.artery_calibre_px == pytest.approx(same.vein_calibre_px, 0.02)
    with pytest.raises(ValueError, match="must have both"):
        funduswatch.analyse(RGB, artery_vein_mask=classes.clip(0, 1))


def test_a_corrected_disc_keeps_the_fovea(plain):
    disc = cv2.circle(np.zeros(RGB.shape[:2], np.uint8), (100, 230), 40, 255, cv2.FILLED)
    found = funduswatch.analyse(RGB, disc_mask=disc).anatomy
    place = found.disc.x_px, found.disc.y_px, found.disc.diameter_px
    assert place == pytest.approx((100, 230, 80), abs=1)
    assert found.fovea == plain.anatomy.fovea is not None


def test_a_mask_of_another_size_or_dark_on_white_is_an_error(plain):
    with pytest.raises(ValueError, match="has the shape"):
        funduswatch.analyse(RGB, vessel_mask=plain.mask[::2, ::2])
    with pytest.raises(ValueError, match="bright on black"):
        funduswatch.analyse(RGB, vessel_mask=~plain.mask)


def test_a_grey_photograph_has_no_arteries_and_says_why():
    found = funduswatch.analyse(RGB[..., 1])
    assert (found.artery_vein, found.unmeasured["crae"]) == (None, "no_artery_vein")
