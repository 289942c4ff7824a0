"""Damage valid files at random. `python -m tests.support.fuzzing ROUNDS` does so at length."""

import functools
import io
import json
import random
import resource
import sys
import time
import zipfile
from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, uid

from funduswatch import ImageRefusedError, ModelError
from funduswatch.forest.model import Manifest, _content_sha256, read_model, write_model
from funduswatch.forest.trees import Trees
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom import output
from funduswatch.imaging.dicom.source import read_metadata
from funduswatch.imaging.encode import encode_jpeg
from tests.support import pictures
from tests.support.pictures import compressed_dicom, dataset, deepened, ppm, saved, stored

RGB = np.ascontiguousarray(pictures.photograph(208)[::8, ::8])
GREY = RGB[..., 1].copy()
_EXTREMES = [b"\0", b"\xff", b"\0\0", b"\xff\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"]
_EXTREMES += [b"\x01\0", b"\x80", b"9999999", b"-1", b"nan", b"1e99", b"\\", b"#", b"SQ", b"UN"]


def _described(syntax):
    code = Dataset()
    code.update({"CodeValue": "5665001", "CodeMeaning": "Retina"})
    data = dataset(
        RGB,
        AnatomicRegionSequence=[code],
        ImageType=["ORIGINAL", "PRIMARY", "", "COLOR"],
        NumberOfFrames=1,
        PatientOrientation=["L", "F"],
        PixelSpacing=[0.03, 0.02],
        StudyDate="20260102",
        StudyTime="1416",
    )
    data["AnatomicRegionSequence"].is_undefined_length = syntax == uid.ImplicitVRLittleEndian
    if syntax == uid.RLELossless:
        data.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    data.file_meta.TransferSyntaxUID = syntax
    return _repeatable(data)


def _repeatable(data):
    data.StudyInstanceUID, data.SeriesInstanceUID, data.SOPInstanceUID = "1.2.3", "1.2.4", "1.2.5"
    return stored(data)


def _encapsulated(stream, syntax, colour):
    return _repeatable(dcmread(io.BytesIO(compressed_dicom(RGB, stream, syntax, colour))))


def _model():
    trees = Trees(
        np.array([5], np.int32),
        np.array([2, -1, 0, -1, -1], np.int16),
        np.array([9, 0, 7, 0, 0], np.uint8),
        np.array([0, 0.1, 0, 0.2, 0.3], np.float32),
    )
    manifest = Manifest(name="site", version="3", method="icf", parameters={"a": 1}, threshold=0.4)
    return write_model(manifest, trees.to_arrays("t"))


@functools.cache
def valid_files():
    """For each parser that is our own, small files that take its different ways."""
    jpeg = saved(RGB, "JPEG")
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker"})
    syntaxes = [*uid.UncompressedTransferSyntaxes, uid.RLELossless]
    return {
        "ppm": [
            ppm(RGB),
            ppm(GREY, 12),
            b"P3 31 28 255\n" + " ".join(map(str, RGB.ravel())).encode(),
        ],
        "jpeg": [
            jpeg,
            saved(RGB, "JPEG", progressive=True, exif=exif),
            saved(RGB, "MPO", save_all=True, append_images=[Image.fromarray(RGB[::2, ::2])]),
            bytes(imagecodecs.jpeg8_encode(deepened(RGB, 12), bitspersample=12)),
            bytes(imagecodecs.jpegls_encode(RGB)),
        ],
        "dicom": [
            *map(_described, syntaxes),
            _repeatable(dataset(deepened(GREY, 12), bits=12, PixelRepresentation=1)),
            _encapsulated(jpeg, uid.JPEGBaseline8Bit, "YBR_FULL_422"),
            _encapsulated(
                imagecodecs.jpeg2k_encode(RGB, codecformat="j2k"), uid.JPEG2000, "YBR_RCT"
            ),
        ],
        "model": [_model()],
    }


def mutated(data, rng):
    """`data` with a few bytes changed, added, dropped or repeated, mostly within its header."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(1 + min(len(data), rng.choice([32, 200, 900, 900, 1 << 30])))
        word = rng.choice([*_EXTREMES, *(rng.randbytes(1) for _ in range(12))])
        match rng.randrange(12):
            case 0:
                del data[at:]
            case 1:
                data[at:] = bytes(len(data) - at)
            case 2:
                data[at:at] = word
            case 3:
                del data[at : at + rng.randint(1, 16)]
            case 4:
                data[at:at] = data[at : at + rng.randint(1, 64)] * rng.choice([1, 50])
            case _:
                data[at : at + len(word)] = word
    return bytes(data)


def _with_mutated_member(data, rng):
    """A model whose checksums and hash hold, so that the damage reaches what lies behind them."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(list(members))
    members[name] = mutated(members[name], rng)
    manifest = members.pop("manifest.json")
    with suppress(ValueError, TypeError, AttributeError):
        fields = json.loads(manifest)
        manifest = json.dumps(fields | {"sha256": _content_sha256(fields, members)})
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in {"manifest.json": manifest, **members}.items():
            archive.writestr(name, content)
    return stream.getvalue()


def try_damaged(parser, seed):
    """Return "read" or "refused" for one damaged file. Any other end raises an error."""
    rng = random.Random(seed)
    valid = rng.choice(valid_files()[parser])
    if parser == "model":
        try:
            model = read_model(rng.choice([mutated, _with_mutated_member])(valid, rng))
            Trees.from_arrays(model.arrays, "t", feature_count=3)
        except ModelError:
            return "refused"
        return "read"
    data = mutated(valid, rng)
    read_metadata(io.BytesIO(data))
    try:
        picture = decode_image(data)
    except ImageRefusedError:
        return "refused"
    assert (picture.rgb.dtype, picture.rgb.shape[2:]) == (np.uint8, (3,))
    header = picture.dicom_header
    if header is not None and not output.missing_references(header):
        json.dumps(vars(picture.dicom), allow_nan=False, ensure_ascii=False).encode()
        derivation = output.Derivation("1", "model", "1", "")
        mask, overlay = picture.rgb[..., 0] > 99, encode_jpeg(picture.rgb)
        output.derive_objects(header, derivation, mask, overlay, {"tortuosity_ratio": 1.1}, [])
    return "read"


def main(rounds):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    faults = 0
    for parser in valid_files():
        slowest = 0.0
        for seed in range(rounds):
            start = time.process_time()
            try:
                try_damaged(parser, seed)
            except Exception as error:
                faults += 1
                print(f"{parser}, seed {seed}: {error!r:.150}")
            slowest = max(slowest, time.process_time() - start)
        print(f"{parser}: {rounds} files, the slowest in {slowest:.2f} s", flush=True)
    return min(faults, 1)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
