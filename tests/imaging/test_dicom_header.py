import pytest
from pydicom import Dataset, uid

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image
from tests.support.pictures import dicom, photograph

RGB = photograph(208)
GREY = RGB[..., 1].copy()


def coded(meaning):
    item = Dataset()
    item.CodeMeaning = meaning
    return [item]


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
        ({"ContrastBolusAgentSequence": coded("Fluorescein")}, "angiogram"),
        ({"SeriesDescription": "Volume IR"}, "infrared"),
        ({"IlluminationWaveLength": 820}, "infrared"),
        ({"HorizontalFieldOfView": 133}, "ultra-widefield"),
        ({"Manufacturer": "OPTOS"}, "ultra-widefield"),
        ({"AnatomicRegionSequence": coded("Cornea")}, "outer eye"),
        ({"AcquisitionDeviceTypeCodeSequence": coded("Scanning Laser Ophthalmoscope")}, "laser"),
    ],
)
def test_other_kinds_are_skipped_by_their_header_and_named(tags, kind):
    with pytest.raises(ImageRefusedError, match=kind) as caught:
        decode_image(dicom(GREY, **tags))
    assert caught.value.reason.status == "skipped"


@pytest.mark.parametrize(
    ("pixels", "tags"),
    [
        (RGB, {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}),
        (RGB, {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": None}),
        (RGB, {"SeriesDescription": "Colour + IR + FAF"}),
        (RGB, {"AcquisitionDeviceTypeCodeSequence": coded("Scanning Laser Ophthalmoscope")}),
        (GREY, {"SeriesDescription": "FA study", **image_type("REDFREE")}),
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


@pytest.mark.parametrize(
    ("spacing", "um"), [([0.0061, 0.0061], 6.1), ([0.006, 0.009], None), ([0, 0], None)]
)
def test_only_square_pixels_give_a_scale(spacing, um):
    assert decode_image(dicom(RGB, PixelSpacing=spacing)).dicom.pixel_spacing_um == um


def test_a_refusal_knows_the_patient_but_does_not_say_so():
    data = dicom(RGB)
    with pytest.raises(ImageRefusedError) as caught:
        decode_image(data[: len(data) // 2])
    assert caught.value.reason is Reason.INCOMPLETE
    assert caught.value.dicom.patient_id == "TEST-0001"
    assert "TEST" not in f"{caught.value} {caught.value!r} {caught.value.dicom!r}"
