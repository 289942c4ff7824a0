import io
import json
import subprocess
import sys
import warnings
from dataclasses import replace

import cv2
import highdicom as hd
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.sr.codedict import codes

from funduswatch import Reason
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom.output import Derivation, derive_objects
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import load_model, load_models
from tests.support.machine import need
from tests.support.pictures import dataset, dicom, photograph, stored

# Of odd size, so that the mask's bits do not fill whole bytes.
RGB = np.ascontiguousarray(photograph()[1:, 1:])
NAMES = ("segmentation.dcm", "overlay.dcm", "report.dcm")
JAPANESE = "Yamada^Tarou=山田^太郎=やまだ^たろう"
SOURCE = dicom(
    RGB,
    SpecificCharacterSet=["", "ISO 2022 IR 87"],
    PatientName=JAPANESE,
    PixelSpacing=[0.025, 0.025],
    StudyDate="20260102",
)
pytestmark = pytest.mark.filterwarnings("ignore:The value length")


def process(data, **options):
    return process_image(data, load_models(), Options(**options))


def read(result):
    return [pydicom.dcmread(io.BytesIO(result.files[name])) for name in NAMES]


def validation_errors(result, folder):
    need("dciodvfy")
    errors = []
    for name in NAMES:
        (folder / name).write_bytes(result.files[name])
        said = subprocess.run(["dciodvfy", folder / name], capture_output=True, text=True).stderr
        assert any(kind in said for kind in ("Segmentation", "SCImage", "ComprehensiveSR")), said
        errors += [f"{name}: {line}" for line in said.splitlines() if "Error" in line]
    return errors


@pytest.fixture(scope="module")
def result():
    return process(SOURCE)


def test_the_objects_join_the_study_and_keep_the_patient(result):
    source = pydicom.dcmread(io.BytesIO(SOURCE))
    for derived in read(result):
        assert (derived.PatientName, derived.PatientID) == (JAPANESE, "TEST-0001")
        assert (derived.StudyInstanceUID, derived.StudyDate) == (
            source.StudyInstanceUID,
            "20260102",
        )
        assert derived.ManufacturerModelName == load_model().label
        for keyword in ("SOPClassUID", "SOPInstanceUID"):
            named = {e.value for e in derived.iterall() if e.keyword == f"Referenced{keyword}"}
            assert named == {source[keyword].value}
    segmentation, overlay, _ = read(result)
    assert segmentation.ImageLaterality == overlay.Laterality == "L"


def test_the_mask_and_the_overlay_read_back(result):
    segmentation = hd.seg.segread(io.BytesIO(result.files["segmentation.dcm"]))
    mask = segmentation.get_pixels_by_source_instance([result.metadata.dicom.sop_instance_uid])
    for index, name in enumerate(("mask.png", "disc.png")):
        written = Image.open(io.BytesIO(result.files[name]))
        np.testing.assert_array_equal(mask[0, ..., index] * 255, written)
    assert segmentation.get_segment_description(2).segment_label == "Optic disc"
    classes = np.asarray(Image.open(io.BytesIO(result.files["artery_vein.png"])))
    for number, kind, code in ((3, 1, codes.SCT.Artery), (4, 2, codes.SCT.Vein)):
        np.testing.assert_array_equal(mask[0, ..., number - 1], np.isin(classes, (kind, 3)))
        description = segmentation.get_segment_description(number)
        assert description.segmented_property_type == code
        assert description.algorithm_identification.name == "funduswatch artery_vein"
    overlay = np.asarray(Image.open(io.BytesIO(result.files["overlay.jpg"])), int)
    assert np.abs(read(result)[1].pixel_array - overlay).mean() < 1


def test_a_photograph_without_a_disc_has_no_disc_segment_and_no_disc_file():
    cut = process(dicom(np.ascontiguousarray(RGB[:, 150:])))
    assert "disc.png" not in cut.files and cut.metadata.anatomy["disc"] is None
    labels = [segment.SegmentLabel for segment in read(cut)[0].SegmentSequence]
    assert labels == ["Retinal vessels", "Retinal arteries", "Retinal veins"]


def test_the_overlay_marks_the_disc_and_the_fovea(result):
    overlay = np.asarray(Image.open(io.BytesIO(result.files["overlay.jpg"])))
    mask = np.asarray(Image.open(io.BytesIO(result.files["mask.png"])))
    is_white = (overlay.min(axis=2) > 170) & (RGB[..., 2] < 120) & (RGB[..., 0] > 80)
    rows, columns = np.nonzero(is_white[:-70] & (mask[:-70] == 0))  # Captions and crossings too.
    disc, fovea = (result.metadata.anatomy[name] for name in ("disc", "fovea"))
    radii = np.hypot(columns - disc["x_px"], rows - disc["y_px"]) / disc["diameter_px"]
    on_ring = abs(radii - 0.5) < 0.1
    on_cross = np.hypot(columns - fovea["x_px"], rows - fovea["y_px"]) < 20
    assert on_ring.sum() > 60 and on_cross.sum() > 10 and (on_ring | on_cross).mean() > 0.9


def test_the_report_has_the_measurements_with_units_and_the_eye(result):
    report = hd.sr.srread(io.BytesIO(result.files["report.dcm"]))
    (group,) = report.content.get_image_measurement_groups()
    values = {(item.name.value, item.unit.value): item.value for item in group.get_measurements()}
    measured = result.metadata.measurements
    assert values["CALIBRE_MEDIAN", "um"] == pytest.approx(measured.calibre_median_um)
    assert values["DISC_DIAMETER", "um"] == pytest.approx(measured.disc_diameter_um)
    assert values["MEASURES_VERSION", "1"] == measured.measurements_version
    assert len(values) == sum(v is not None for k, v in vars(measured).items() if "scale" not in k)
    assert values["126050", "1"] == pytest.approx(measured.fractal_dimension)
    assert values["BRANCH_POINTS", "{count}"] == measured.branch_point_count
    assert group.finding_sites[0].laterality.meaning == "Left"


def test_a_retry_keeps_the_uids_and_other_work_gets_others(result):
    def uids(result):
        return {value for d in read(result) for value in (d.SOPInstanceUID, d.SeriesInstanceUID)}

    assert len(uids(result)) == 6
    assert uids(process(SOURCE)) == uids(result)
    assert not uids(process(SOURCE, micrometres_per_pixel={"9x9": 5})) & uids(result)
    assert not uids(process(dicom(RGB))) & uids(result)


def test_other_content_gets_other_uids_whatever_made_it(result):
    header, mask = decode_image(SOURCE).dicom_header, RGB[..., 0] > 200
    usual = {"mask": mask, "overlay_jpeg": result.files["overlay.jpg"], "flags": []}
    usual["measurements"] = {"tortuosity_ratio": 1.1}

    def uids(**changes):
        files = derive_objects(header, Derivation("1", "m", "1", "same"), **usual | changes)
        return {derived.SOPInstanceUID for derived in read(replace(result, files=files))}

    assert uids() == uids()
    assert not uids() & uids(mask=np.roll(mask, 1))
    assert not uids() & uids(measurements={"tortuosity_ratio": 1.2})
    assert not uids() & uids(flags=[("too_dark", "Too dark")])


@pytest.mark.parametrize(
    ("declared", "name"),
    [
        (None, "Müller^Jörg".encode()),
        (None, "Müller^Jörg".encode("latin-1")),
        (None, "홍^길동".encode("euc_kr")),
        (None, "ソ^表".encode("shift_jis")),  # Each holds the byte of a backslash.
        ("ISO_IR 192", "Müller^Jörg".encode("latin-1")),
        ("ISO_IR 100", "Müller^Jörg".encode()),
        ("GB18030", "王^小东".encode("gb18030")),
        ("KLINGON", b"\xf8\xd0^\xf8\xd1"),
    ],
)
@pytest.mark.filterwarnings("ignore:::pydicom")
def test_names_and_their_character_set_go_over_as_they_are(declared, name):
    keywords = ("PatientName", "PatientID", "ReferringPhysicianName", "StudyDescription")
    source = dicom(RGB, SpecificCharacterSet=declared, **dict.fromkeys(keywords, name))
    result = process(source)
    for derived in read(result):
        assert {derived.get_item(key).value.rstrip(b" ") for key in keywords} == {name}
        assert derived.get("SpecificCharacterSet") == declared
    assert declared or result.metadata.dicom.patient_name.isascii()


@pytest.mark.parametrize("tags", [{"PixelAspectRatio": [3, 2]}, {"PixelSpacing": [0.03, 0.02]}])
def test_tall_pixels_are_measured_as_square_ones_and_written_as_stored(result, tags, tmp_path):
    size = RGB.shape[1], RGB.shape[0] * 2 // 3
    tall = process(dicom(cv2.resize(RGB, size, interpolation=cv2.INTER_AREA), **tags))
    assert "field_cut_off" not in tall.metadata.quality.flags
    for name in ("field_diameter_px", "centre_line_length_px", "tortuosity_ratio"):
        expected = getattr(result.metadata.measurements, name)
        assert getattr(tall.metadata.measurements, name) == pytest.approx(expected, rel=0.1)
    ((keyword, value),) = tags.items()
    for derived in read(tall)[:2]:
        assert size == (derived.Columns, derived.Rows) and derived.pixel_array.any()
        stated = [e for e in derived.iterall() if e.keyword in ("PixelAspectRatio", "PixelSpacing")]
        assert [(e.keyword, e.value) for e in stated] == [(keyword, value)]
    assert validation_errors(tall, tmp_path) == []


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"ImageLaterality": None, "PatientName": None, "PatientID": None},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "PatientOrientation": ["L", "F"]},
        {"PatientBirthDate": "1950.01.31", "StudyTime": "15:48", "PatientSex": "unknown"},
        {"StudyDate": "00000000", "PatientName": "Madonna", "LossyImageCompression": "01"},
    ],
)
def test_the_objects_are_valid_however_sloppy_the_source(tmp_path, tags):
    with warnings.catch_warnings(action="ignore"):
        source = dicom(RGB[..., 1] // 8, **tags)
    result = process(source)
    assert result.metadata.quality.flags, "so that the report lists some"
    assert validation_errors(result, tmp_path) == []


def test_the_objects_for_real_devices_are_valid(real_data, tmp_path):
    zeiss = process((real_data / "formats/zeiss_visucam500_color.dcm").read_bytes())
    assert (zeiss.metadata.dicom.eye, zeiss.metadata.measurements.scale_um_per_px) == ("R", 6.1)
    assert validation_errors(zeiss, tmp_path) == []
    header = pydicom.dcmread(
        real_data / "formats/heidelberg_spectralis_real_header_drawn_pixels.dcm"
    )
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    del header.PixelData
    header.set_pixel_data(RGB, "RGB", 8)
    assert validation_errors(process(stored(header)), tmp_path) == []


def test_a_source_without_a_study_gets_its_mask_and_a_note():
    result = process(stored(dataset(RGB, StudyInstanceUID=None)))
    assert "mask.png" in result.files
    assert not result.files.keys() & set(NAMES)
    assert "StudyInstanceUID" in result.metadata.notes[0]


def test_a_site_can_turn_the_objects_off():
    assert not process(SOURCE, dicom_output=False).files.keys() & set(NAMES)


def test_our_own_objects_coming_back_are_skipped(result):
    assert {process(result.files[name]).reason for name in NAMES} == {Reason.OTHER_DICOM}


# Orthanc listens on every address, so it and its client get a network with only loopback.
ARCHIVE_AND_CLIENT = """
import json, subprocess, time, urllib.request
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
with subprocess.Popen(["Orthanc", "orthanc.json"], stderr=subprocess.DEVNULL) as archive:
    try:
        deadline = time.monotonic() + 60
        while subprocess.run(["echoscu", "127.0.0.1", "4242"], capture_output=True).returncode:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        files = ["source.dcm", "segmentation.dcm", "overlay.dcm", "report.dcm"]
        subprocess.run(["dcmsend", "--decompress-never", "127.0.0.1", "4242", *files], check=True)
        print(get("http://127.0.0.1:8042/studies?expand").read().decode())
    finally:
        archive.kill()
"""


def test_a_real_archive_stores_all_three_under_the_sources_study(result, tmp_path):
    need("Orthanc", "dcmsend", "echoscu", "unshare", "ip")
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to create a network namespace")
    for name, data in {"source.dcm": SOURCE, **result.files}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "orthanc.json").write_text('{"StorageDirectory": "archive"}')
    command = [*isolated, sys.executable, "-c", ARCHIVE_AND_CLIENT]
    (study,) = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))
    assert study["MainDicomTags"]["StudyInstanceUID"] == result.metadata.dicom.study_instance_uid
    assert len(study["Series"]) == 4
