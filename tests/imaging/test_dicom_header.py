import cv2
import numpy as np
import pytest
from pydicom import Dataset, uid

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image
from tests.support.pictures import dataset, dicom, photograph, stored

RGB = photograph(208)
GREY = RGB[..., 1].copy()


def coded(meaning, value=None, **more):
    item = Dataset()
    item.update({"CodeMeaning": meaning, "CodeValue": value, **more})
    return [item]


DYE = {"ContrastBolusAgentSequence": coded("Fluorescein")}
LAMP, LENS = (f"{path}PathFilterTypeStackCodeSequence" for path in ("Light", "Image"))


def image_type(kind):
    return {"ImageType": ["ORIGINAL", "PRIMARY", "", kind]}


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"SOPClassUID": uid.OphthalmicTomographyImageStorage}, "Ophthalmic Tomography"),
        ({"SOPClassUID": uid.EncapsulatedPDFStorage, "Rows": None}, "PDF"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OPT"}, "OPT"),
        ({"SOPClassUID": "1.2.276.0.75.2.9", "Rows": None, "PixelData": None}, "private"),
        (image_type("FA"), "angiogram"),
        (image_type("ICG"), "angiogram"),
        (image_type("FAF"), "autofluorescence"),
        (image_type("SCLERA"), "outer eye"),
        (DYE, "angiogram"),
        ({**DYE, "SeriesDescription": "Red Free"}, "angiogram"),
        ({**DYE, LAMP: coded("Green optical filter")}, "angiogram"),
        ({"ContrastBolusAgent": "ICG"}, "angiogram"),
        ({"SeriesDescription": "Red Free / FA"}, "nothing says which"),
        ({LAMP: coded("", "445084008"), LENS: coded("Green optical filter")}, "angiogram"),
        ({LENS: coded("", "445169002")}, "infrared"),
        ({"SeriesDescription": "Volume IR"}, "infrared"),
        ({"IlluminationWaveLength": 820}, "infrared"),
        ({"HorizontalFieldOfView": 133}, "ultra-widefield"),
        ({"Manufacturer": "OPTOS"}, "ultra-widefield"),
        ({"AnatomicRegionSequence": coded("Cornea")}, "outer eye"),
        ({"AcquisitionDeviceTypeCodeSequence": coded("Scanning Laser Ophthalmoscope")}, "laser"),
    ],
)
@pytest.mark.parametrize("pixels", [GREY, np.dstack([GREY] * 3)], ids=["grey", "as colour"])
def test_other_kinds_are_skipped_by_their_header_and_named(pixels, tags, kind):
    with pytest.raises(ImageRefusedError, match=kind) as caught:
        decode_image(dicom(pixels, **tags))
    assert caught.value.reason.status == "skipped"


def test_a_tinted_angiogram_is_skipped():
    with pytest.raises(ImageRefusedError, match="angiogram"):
        decode_image(dicom(np.dstack([GREY // 3, GREY, GREY // 2]), **DYE))


@pytest.mark.parametrize(
    ("tags", "is_red_free"),
    [
        ({LAMP: coded("Green optical filter")}, True),
        ({LAMP: coded("Grünfilter", "445465004"), "SeriesDescription": "Red Free / FA"}, True),
        ({LENS: coded("", "A-010E2")}, True),
        ({"SeriesDescription": "Red-free"}, True),
        ({LAMP: coded("Blue-green optical filter", "422915004")}, False),
        ({"SeriesDescription": "Centred freehand"}, False),
    ],
)
def test_red_free_is_read_from_the_filter_or_the_words(tags, is_red_free):
    assert decode_image(dicom(GREY, **tags)).dicom.is_red_free is is_red_free


@pytest.mark.parametrize(
    ("pixels", "tags"),
    [
        (RGB, {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}),
        (RGB, {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": None}),
        (RGB, {"SeriesDescription": "Colour + IR + FAF"}),
        (RGB, {"AcquisitionDeviceTypeCodeSequence": coded("Scanning Laser Ophthalmoscope")}),
        (GREY, {"SeriesDescription": "FA study", **image_type("REDFREE")}),
        (RGB, DYE),
        (RGB, {"Manufacturer": "Iris Anterior Cornea Imaging"}),
        (GREY, {"ContrastBolusAgent": "None"}),
        (GREY, {"SeriesDescription": "First visit, fair view"}),
    ],
)
def test_what_may_be_a_fundus_photograph_passes(pixels, tags):
    assert decode_image(dicom(pixels, **tags)).dicom.patient_id == "TEST-0001"


@pytest.mark.parametrize(
    ("image", "series", "eye"),
    [
        ("R", None, "R"),
        (None, "L", "L"),
        ("L", "L", "L"),
        ("U", "R", "R"),
        ("L", "R", None),
        ("B", None, None),
        (None, None, None),
    ],
)
def test_the_eye_comes_from_either_element_unless_they_disagree(image, series, eye):
    assert decode_image(dicom(RGB, ImageLaterality=image, Laterality=series)).dicom.eye == eye


def region(side):
    return coded("Retina", AnatomicRegionModifierSequence=coded("", side))


@pytest.mark.parametrize(
    ("tags", "is_ambiguous"),
    [
        ({"ImageLaterality": "B"}, True),
        ({"ImageLaterality": ["L", "R"]}, True),
        ({"Laterality": "R"}, True),
        ({"AnatomicRegionSequence": region("24028007")}, True),
        ({"AnatomicRegionSequence": coded("Both eyes", "40638003")}, True),
        ({"AnatomicRegionSequence": region("7771000")}, False),
        ({"ImageLaterality": "U"}, False),
    ],
)
def test_both_sides_are_told_from_no_side(tags, is_ambiguous):
    assert decode_image(dicom(RGB, **tags)).dicom.is_eye_ambiguous is is_ambiguous


@pytest.mark.parametrize(
    ("tags", "stored_size", "um"),
    [
        ({"PixelSpacing": [0.0061, 0.0061]}, (248, 224), 6.1),
        ({"PixelSpacing": [0, 0]}, (248, 224), None),
        ({"PixelSpacing": [0.012, 0.006], "PixelAspectRatio": [1, 1]}, (248, 112), 6),
        ({"PixelSpacing": [0.006, 0.012]}, (124, 224), 6),
        ({"PixelAspectRatio": [4, 3]}, (248, 168), None),
        ({"PixelAspectRatio": [4, 3], "PixelSpacing": [1, 1]}, (248, 168), None),
    ],
)
def test_pixels_are_made_square_and_the_scale_follows(tags, stored_size, um):
    picture = decode_image(dicom(cv2.resize(RGB, stored_size), **tags))
    assert np.abs(picture.rgb - RGB.astype(int)).mean() < 2
    assert picture.dicom.pixel_spacing_um == um


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PixelSpacing": [0.012, 0.006], "PixelAspectRatio": [1, 2]}, "two different shapes"),
        ({"PixelAspectRatio": [1, 5000]}, "times as long"),
        (image_type("MONTAGE"), "Export each photograph alone"),
    ],
)
def test_a_geometry_that_cannot_be_measured_is_refused_with_the_cause(tags, cause):
    with pytest.raises(ImageRefusedError, match=cause):
        decode_image(dicom(RGB, **tags))


@pytest.mark.parametrize("form", ["8 bits", "16 bits", "run lengths"])
def test_colour_that_declares_one_sample_is_read_as_three(form):
    data = dataset(RGB.astype(np.uint16), bits=16) if form == "16 bits" else dataset(RGB)
    if form == "run lengths":
        data.compress(uid.RLELossless, encoding_plugin="pydicom")
    data.SamplesPerPixel = 1
    del data.PlanarConfiguration
    whole = stored(data)
    np.testing.assert_array_equal(decode_image(whole).rgb, RGB)
    with pytest.raises(ImageRefusedError, match="not copied to its end"):
        decode_image(whole[: len(whole) // 2])


def test_a_refusal_knows_the_patient_but_does_not_say_so():
    data = dicom(RGB)
    with pytest.raises(ImageRefusedError) as caught:
        decode_image(data[: len(data) // 2])
    assert caught.value.reason is Reason.INCOMPLETE
    assert caught.value.dicom.patient_id == "TEST-0001"
    assert "TEST" not in f"{caught.value} {caught.value!r} {caught.value.dicom!r}"
