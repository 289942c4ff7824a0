import highdicom as hd
import pytest
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom import report
from funduswatch.imaging.dicom.building import BLOOD_VESSEL, RETINA, SIDES
from funduswatch.imaging.dicom.study import reference_to
from funduswatch.measures.catalogue import CATALOGUE, OUR_SCHEME
from tests.support.pictures import dicom, photograph

VALUES = [0.0, 7, 1 / 3, 1234567.125, 1.5e-7, -0.25, None]


@pytest.mark.parametrize(("eye", "flags"), [(None, []), ("R", [("too_dark", "Too dark")])])
def test_the_content_is_what_highdicom_writes_byte_for_byte(eye, flags):
    picture = decode_image(dicom(photograph(220), ImageLaterality=eye))
    source, side = picture.dicom, Code(*SIDES[eye]) if eye else None
    items = [(key, each.dicom, unit) for each in CATALOGUE for key, unit in each.keys.items()]
    values = {key: VALUES[index % len(VALUES)] for index, (key, *_) in enumerate(items)}
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier("2.25.12", "Retinal vessels"),
        finding_type=Code(*BLOOD_VESSEL),
        finding_sites=[hd.sr.FindingSite(Code(*RETINA), laterality=side)],
        algorithm_id=hd.sr.AlgorithmIdentification("odd", "1"),
        measurements=[
            hd.sr.Measurement(Code(*concept), values[key], Code(unit.ucum[0], "UCUM", unit.ucum[1]))
            for key, concept, unit in items
            if values[key] is not None
        ],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(
                Code("QUALITY_FLAG", OUR_SCHEME, "Image quality flag"),
                Code(code.upper(), OUR_SCHEME, words),
            )
            for code, words in flags
        ],
        source_images=[
            hd.sr.SourceImageForMeasurementGroup(source.sop_class_uid, source.sop_instance_uid)
        ],
    )
    device = hd.sr.DeviceObserverIdentifyingAttributes("2.25.1", name="funduswatch")
    (root,) = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(None, hd.sr.ObserverContext(codes.DCM.Device, device)),
        Code("20067007", "SCT", "Ocular fundus photography"),
        imaging_measurements=[group],
    )
    expected = DicomBytesIO()
    expected.is_little_endian, expected.is_implicit_VR = True, False
    write_data_element(expected, root["ContentSequence"])
    reference = reference_to(picture.dicom_header)
    found = report.encode_content(reference, eye, values, flags, ("odd", "1"), "2.25.1", "2.25.12")
    assert found == expected.getvalue()
