"""A small fundus photograph, and the ways in which cameras write one."""

import functools
import io

import cv2
import numpy as np
import skimage.data
from PIL import ExifTags, Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


@functools.cache
def photograph(side=480):
    """The CC0 retina, a little wider than it is high, so that a wrong turn shows."""
    rgb = cv2.resize(skimage.data.retina(), (side, side), interpolation=cv2.INTER_AREA)
    rgb = np.pad(rgb, ((8, 8), (20, 20), (0, 0)))
    rgb.flags.writeable = False
    return rgb


def saved(pixels, kind, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def deepened(pixels, bits):
    return np.round(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def ppm(pixels, bits=8):
    samples = pixels if bits == 8 else deepened(pixels, bits).astype(">u2")
    kind = 6 if pixels.ndim == 3 else 5
    header = f"P{kind}\n# a camera\n{pixels.shape[1]} {pixels.shape[0]}\n{2**bits - 1}\n"
    return header.encode() + samples.tobytes()


def dataset(pixels, colour=None, bits=8, **tags):
    """Ophthalmic Photography of a left eye. A tag that is None is removed."""
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    data.StudyInstanceUID, data.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    data.SpecificCharacterSet, data.Modality, data.ImageLaterality = "ISO_IR 192", "OP", "L"
    data.PatientName, data.PatientID = "Prüfling^Test", "TEST-0001"
    data.set_pixel_data(pixels, colour or ("MONOCHROME2" if pixels.ndim == 2 else "RGB"), bits)
    for keyword, value in tags.items():
        if value is None:
            data.pop(keyword, None)
        else:
            setattr(data, keyword, value)
    return data


def stored(data):
    buffer = io.BytesIO()
    data.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def dicom(pixels, colour=None, bits=8, **tags):
    return stored(dataset(pixels, colour, bits, **tags))


def compressed_dicom(pixels, stream, syntax, colour, bits=8, fragments=1):
    data = dataset(pixels, bits=bits, PhotometricInterpretation=colour)
    data.file_meta.TransferSyntaxUID = syntax
    data.add_new("PixelData", "OB", encapsulate([bytes(stream)], fragments))
    return stored(data)


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def exif_with(time, model=None):
    tags = Image.Exif()
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    if model:
        tags[ExifTags.Base.Model] = model
    return tags
