"""The content of the measurement report (TID 1500)."""

from collections.abc import Mapping, Sequence

import highdicom as hd
from pydicom.sr.coding import Code

from funduswatch.imaging.dicom.facts import DicomFacts

RETINA = Code("5665001", "SCT", "Retina")
BLOOD_VESSEL = Code("59820001", "SCT", "Blood vessel")
SIDES = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}
# The standard has no codes for most retinal vessel measurements.
SCHEME = "99FUNDUSWATCH"

_FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")
_RATIO = Code("{ratio}", "UCUM", "ratio")
_LENGTH_UNITS = {
    "um": Code("um", "UCUM", "micrometer"),
    "px": Code("{pixels}", "UCUM", "pixels"),
    "field_diameters": Code("{field_diameters}", "UCUM", "field diameters"),
}
_LENGTHS = {
    "field_diameter": Code("FIELD_DIAMETER", SCHEME, "Diameter of the field of view"),
    "centre_line_length": Code("LENGTH", SCHEME, "Vessel centre-line length"),
    "calibre_median": Code("CALIBRE_MEDIAN", SCHEME, "Median vessel calibre"),
    "calibre_iqr": Code("CALIBRE_IQR", SCHEME, "Interquartile range of vessel calibre"),
}
_MEASUREMENTS = {
    "vessel_density_fraction": (Code("DENSITY", SCHEME, "Vessel density"), _RATIO),
    "tortuosity_ratio": (Code("TORTUOSITY", SCHEME, "Vessel tortuosity"), _RATIO),
    "fractal_dimension": (
        Code("126050", "DCM", "Fractal Dimension"),
        Code("1", "UCUM", "no units"),
    ),
    "branch_point_count": (
        Code("BRANCH_POINTS", SCHEME, "Vessel branch points"),
        Code("{count}", "UCUM", "count"),
    ),
} | {
    f"{length}_{suffix}": (name, unit)
    for length, name in _LENGTHS.items()
    for suffix, unit in _LENGTH_UNITS.items()
}
_QUALITY_FLAG = Code("QUALITY_FLAG", SCHEME, "Image quality flag")


def measurement_report(
    source: DicomFacts,
    measurements: Mapping[str, float | None],
    flags: Sequence[tuple[str, str]],
    algorithm: hd.sr.AlgorithmIdentification,
    device_uid: str,
    tracking_uid: str,
) -> hd.sr.MeasurementReport:
    """`flags` are pairs of a code and its words."""
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(tracking_uid, "Retinal vessels"),
        finding_type=BLOOD_VESSEL,
        finding_sites=[hd.sr.FindingSite(RETINA, laterality=SIDES.get(source.eye or ""))],
        algorithm_id=algorithm,
        measurements=[
            hd.sr.Measurement(name, value, unit)
            for key, (name, unit) in _MEASUREMENTS.items()
            if (value := measurements.get(key)) is not None
        ],
        qualitative_evaluations=[
            # A code value has 16 characters at most.
            hd.sr.QualitativeEvaluation(_QUALITY_FLAG, Code(code.upper()[:16], SCHEME, words))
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
