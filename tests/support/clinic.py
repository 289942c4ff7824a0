"""A small clinic whose files have been through the real service, for the audit's tests."""

import cv2

from funduswatch.imaging.encode import encode_jpeg
from funduswatch.imaging.sample import sample_dicom
from tests.support.service import Site

PATIENT_PATTERNS = ["(?P<id>P[0-9]+)_"]
MARKUP_NAME = "<img src=x onerror=alert(1)> [red]\x1b[2J.jpg"


def photograph(retina, side_px=400):
    return cv2.resize(retina, (side_px, side_px), interpolation=cv2.INTER_AREA)


def arrivals(retina):
    shared = encode_jpeg(photograph(retina))
    return {
        "Lovelace Ada/P100_OD.jpg": shared,
        "Lovelace Ada/scan.dcm": sample_dicom(photograph(retina), "P100", "Lovelace^Ada", "Cam A"),
        "Lovelace Ada/P100_broken.jpg": b"the camera wrote an error here",
        "P1000_OS.jpg": shared,
        "=1+1.jpg": encode_jpeg(photograph(retina, 404) // 12),
        MARKUP_NAME: encode_jpeg(photograph(retina, 408)),
        "report.pdf": b"%PDF-1.4\n%%EOF\n",
    }


def make_clinic(root, files):
    """A site whose names give the patient, once these files have been through the service."""
    clinic = Site(root, patient_id_patterns=PATIENT_PATTERNS)
    for name, data in files.items():
        clinic.drop(name, data)
    clinic.serve_once()
    return clinic
