"""The content of the measurement report (TID 1500)."""

from collections.abc import Mapping, Sequence

import highdicom as hd
from pydicom.sr.coding import Code

from funduswatch.imaging.dicom.metadata import DicomMetadata
from funduswatch.measures.catalogue import CATALOGUE, NUMBER, OUR_SCHEME, VERSION_KEY

RETINA = Code("5665001", "SCT", "Retina")
BLOOD_VESSEL = Code("59820001", "SCT", "Blood vessel")
SIDES = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}

_FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")
_QUALITY_FLAG = Code("QUALITY_FLAG", OUR_SCHEME, "Image quality flag")
_ITEMS = {key: (each.dicom, unit) for each in CATALOGUE for key, unit in each.keys.items()}
_ITEMS[VERSION_KEY] = ("MEASURES_VERSION", OUR_SCHEME, "Version of the measurements"), NUMBER


def measurement_report(
    source: DicomMetadata,
    measurements: Mapping[str, float | None],
    flags: Sequence[tuple[str, str]],
    algorithm: hd.sr.AlgorithmIdentification,
    device_uid: str,
    tracking_uid: str,
) -> hd.sr.MeasurementReport:
    """The report's content, from measurements by key and flags as pairs of code and words."""
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(tracking_uid, "Retinal vessels"),
        finding_type=BLOOD_VESSEL,
        finding_sites=[hd.sr.FindingSite(RETINA, laterality=SIDES.get(source.eye or ""))],
        algorithm_id=algorithm,
        measurements=[
            hd.sr.Measurement(Code(*concept), value, Code(unit.ucum[0], "UCUM", unit.ucum[1]))
            for key, (concept, unit) in _ITEMS.items()
            if (value := measurements.get(key)) is not None
        ],
        qualitative_evaluations=[
            # A code value has 16 characters at most.
            hd.sr.QualitativeEvaluation(_QUALITY_FLAG, Code(code.upper()[:16], OUR_SCHEME, words))
            for code, words in flags
        ],
        source_images=[
            hd.sr.SourceImageForMeasurementGroup(
                str(source.sop_class_uid), str(source.sop_instance_uid)
            )
        ],
    )
    device = hd.sr.ObserverContext(
        hd.sr.CodedConcept("121007", "DCM", "Device"),
        hd.sr.DeviceObserverIdentifyingAttributes(device_uid, name="funduswatch"),
    )
    return hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=device),
        _FUNDUS_PHOTOGRAPHY,
        imaging_measurements=[group],
    )
