import csv
import io
import json
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import funduswatch
from funduswatch import Reason
from funduswatch.forest.model import ModelSet
from funduswatch.imaging.decode import picture_from_array
from funduswatch.imaging.overlay import ARTERY_COLOUR, CROSSING_COLOUR, VEIN_COLOUR
from funduswatch.measures.catalogue import CATALOGUE
from funduswatch.pipeline.metadata import Options, Refusal, ResultMetadata
from funduswatch.pipeline.steps import Pipeline
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_models
from tests.support.pictures import dicom, photograph, ppm, saved

RGB = photograph()


def process(data, **options):
    return process_image(data, load_models(), Options(**options))


def opened(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.fixture(scope="module")
def result():
    return process(dicom(RGB, PixelSpacing=[0.025, 0.025], Manufacturer="Acme"))


def test_the_files_hold_the_librarys_arrays(result):
    found = funduswatch.segment(RGB)
    np.testing.assert_array_equal(opened(result.files["mask.png"]), found.mask * 255)
    np.testing.assert_array_equal(opened(result.files["fov.png"]), found.fov * 255)
    probability = opened(result.files["probability.png"])
    np.testing.assert_allclose(probability / 255, found.probability, atol=1e-6)
    assert 0.04 < result.metadata.vessel_px / result.metadata.field_px < 0.2


def test_metadata_survive_json_and_results_survive_pickling(result):
    assert ResultMetadata(**json.loads(result.metadata.model_dump_json())) == result.metadata
    assert pickle.loads(pickle.dumps(result)) == result


def test_only_the_dicom_metadata_identify_the_patient(result):
    plain = result.metadata.model_dump(mode="json")
    dicom_facts = plain.pop("dicom")
    assert (dicom_facts["patient_name"], plain["camera"]) == ("Prüfling^Test", "Acme")
    for secret in ("fling", "TEST-0001", dicom_facts["study_instance_uid"]):
        assert secret not in f"{plain} {result!r}"


def test_the_overlay_tints_vessels_and_leaves_the_retina(result):
    overlay, mask = (
        opened(result.files["overlay.jpg"]).astype(int),
        opened(result.files["mask.png"]),
    )
    retina = (opened(result.files["fov.png"]) > 0) & (cv2.dilate(mask, np.ones((7, 7))) == 0)
    assert np.abs(overlay - RGB)[retina].mean() < 3
    # Blue against yellow is the contrast that red-green colour blindness leaves.
    classes = opened(result.files["artery_vein.png"])
    artery, vein = (overlay[classes == kind].mean(axis=0) for kind in (1, 2))
    assert artery[1] - artery[2] > 80
    assert vein[2] - vein[1] > 60
    assert artery[:2].mean() > 2 * vein[:2].mean(), "they differ in lightness too"
    assert overlay[-12:, -60:].max() > 200, "the caption"
    legend = overlay[[-56, -40, -24], -2]
    np.testing.assert_allclose(legend, [ARTERY_COLOUR, VEIN_COLOUR, CROSSING_COLOUR], atol=40)


def test_the_classes_cover_the_mask_in_pure_colours(result):
    colours = np.asarray(Image.open(io.BytesIO(result.files["artery_vein.png"])).convert("RGB"))
    np.testing.assert_array_equal(colours.any(axis=2), opened(result.files["mask.png"]) > 0)
    found = {tuple(colour) for colour in np.unique(colours.reshape(-1, 3), axis=0).tolist()}
    assert found == {(0, 0, 0), (255, 0, 0), (0, 0, 255), (0, 255, 0)}


def test_a_grey_photograph_gets_a_note_in_place_of_classes():
    grey = process(ppm(RGB[..., 1]))
    assert "artery_vein.png" not in grey.files
    assert any("grey photograph" in note for note in grey.metadata.notes)


def test_without_a_model_of_classes_the_vessels_are_cyan_and_have_no_legend():
    models = ModelSet(tuple(m for m in load_models() if m.manifest.method != "artery_vein"))
    plain = process_image(ppm(RGB), models, Options())
    overlay, mask = (opened(plain.files[name]).astype(int) for name in ("overlay.jpg", "mask.png"))
    assert (overlay - RGB)[mask > 0, 1:].mean(axis=0).min() > 80
    assert overlay[-60:-24, -10:].max() < 30
    assert "artery_vein.png" not in plain.files
    assert not any("grey" in note for note in plain.metadata.notes)


def test_the_overlay_shows_a_flag():
    dark = process(ppm(RGB // 16))
    assert "too_dark" in dark.metadata.quality.flags
    np.testing.assert_allclose(opened(dark.files["overlay.jpg"])[2, 2], (255, 214, 0), atol=25)


def test_the_scale_comes_from_the_header_or_from_the_setting_for_that_size(result):
    measured = result.metadata.measurements
    assert (measured.scale_um_per_px, measured.scale_source) == (25, "dicom")
    assert measured.calibre_median_um == pytest.approx(25 * measured.calibre_median_px, rel=1e-4)
    for size, source in (("520x496", "settings"), ("3504x2336", None)):
        facts = process(ppm(RGB), micrometres_per_pixel={size: 24}).metadata
        assert facts.measurements.scale_source == source


def test_no_patient_is_invented_for_a_jpeg():
    result = process(saved(RGB, "JPEG"))
    assert result.metadata.dicom is None
    assert not [name for name in result.files if name.endswith(".dcm")]


def test_a_refusal_is_a_value_that_keeps_the_patient():
    refusal = process(dicom(np.full_like(RGB, 90)))
    assert isinstance(refusal, Refusal)
    assert (refusal.reason, refusal.dicom.patient_id) == (Reason.BLANK, "TEST-0001")
    assert pickle.loads(pickle.dumps(refusal)) == refusal


def test_the_manual_gives_every_reason_with_its_remedy():
    manual = (Path(__file__).parents[2] / "docs/reasons.md").read_text()
    for reason in Reason:
        assert f"| `{reason}` | {reason.summary} | {reason.remedy} |" in manual


def test_a_result_has_its_segments_and_a_reason_for_each_null(result):
    rows = list(csv.DictReader(io.StringIO(result.files["segments.csv"].decode())))
    measured, reasons = vars(result.metadata.measurements), result.metadata.unmeasured
    total = sum(float(row["length_px"]) for row in rows)
    assert total == pytest.approx(measured["centre_line_length_px"], rel=0.001)
    assert {"A", "B", "C", "outside"} <= {row["zone"] for row in rows}
    assert {each.name for each in CATALOGUE if measured[next(iter(each.keys))] is None} == {
        *reasons
    }


def test_the_pipeline_gives_the_same_findings_from_a_given_mask(result):
    picture = picture_from_array(RGB.copy())
    predicted = Pipeline(picture, load_models(), Options())
    mask = predicted.predictions["vessels"].mask
    given = Pipeline(picture, ModelSet(()), Options(), {"vessels": mask.astype(np.uint8) * 255})
    expected, found = (vars(each.findings.measurements) for each in (predicted, given))
    known = {key: value for key, value in found.items() if value is not None}
    assert known.items() <= expected.items() and "calibre_median_px" in known
    assert given.findings.unmeasured["crae"] == "no_disc"
    assert given.render()["mask.png"] == result.files["mask.png"]
    half = Pipeline(picture, load_models(), Options(), {"vessels": np.triu(mask)})
    assert 0 < half.describe()["vessel_px"] == np.triu(mask).sum() < mask.sum()
    with pytest.raises(ValueError, match="shape"):
        Pipeline(picture, load_models(), Options(), {"vessels": mask[1:]})
