"""A real fundus photograph in the forms that cameras write, for `funduswatch demo`.

It is scikit-image's `retina`, by Mikael Häggström, who gave it to the public domain (CC0).
"""

import io
from datetime import datetime

import numpy as np
import skimage.data
from numpy.typing import NDArray
from pydicom import Dataset, dcmwrite, uid

from funduswatch.imaging.encode import encode_jpeg


def sample_files() -> dict[str, bytes]:
    """The photograph as JPEG, PPM and DICOM, by file name."""
    rgb = skimage.data.retina()
    height, width, _ = rgb.shape
    return {
        "retina.jpg": encode_jpeg(rgb, quality=95),
        "retina.ppm": f"P6 {width} {height} 255\n".encode() + rgb.tobytes(),
        "retina.dcm": sample_dicom(rgb, patient_id="DEMO", patient_name="Sample^Retina"),
    }


def sample_dicom(
    rgb: NDArray[np.uint8],
    patient_id: str,
    patient_name: str,
    camera: str = "Sample camera",
    eye: str = "L",
) -> bytes:
    """An uncompressed Ophthalmic Photography image, in a study of its own."""
    now = datetime.now().astimezone()
    image = Dataset()
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.StudyDate, image.StudyTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    image.Modality, image.ImageLaterality = "OP", eye
    image.ImageType = ["ORIGINAL", "PRIMARY", "", "COLOR"]
    image.ManufacturerModelName = camera
    image.PatientID, image.PatientName = patient_id, patient_name
    image.set_pixel_data(rgb, "RGB", 8)
    file = io.BytesIO()
    dcmwrite(file, image, enforce_file_format=True)
    return file.getvalue()
