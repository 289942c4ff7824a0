import io
import random
import struct
import tracemalloc
import zlib

import pytest
from pydicom import Dataset, uid

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.dicom.source import read_metadata
from tests.support.pictures import compressed_dicom, dataset, dicom, photograph, saved, stored

RGB = photograph(208)
SYNTAXES = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]


def in_syntax(syntax):
    data = dataset(RGB, AnatomicRegionSequence=[Dataset()])
    data.file_meta.TransferSyntaxUID = syntax
    return stored(data)


def deflated_with(marker, filler, repeats):
    """A deflated file whose data set goes on, from `marker`, with `filler` many times over."""
    data = in_syntax(uid.DeflatedExplicitVRLittleEndian)
    start = 144 + int.from_bytes(data[140:144], "little")
    plain = zlib.decompress(data[start:], -15)
    deflater = zlib.compressobj(wbits=-15)
    head = deflater.compress(plain[: plain.index(marker[:4])] + marker)
    head += deflater.flush(zlib.Z_FULL_FLUSH)
    block = deflater.compress(filler) + deflater.flush(zlib.Z_FULL_FLUSH)
    return data[:start] + head + block * repeats + deflater.flush()


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_half_a_file_gives_the_facts_of_the_whole(syntax):
    data = in_syntax(syntax)
    facts = read_metadata(io.BytesIO(data[: len(data) // 2]))
    assert facts == decode_image(data).dicom
    assert (facts.patient_id, facts.patient_name, facts.eye) == ("TEST-0001", "Prüfling^Test", "L")


@pytest.mark.parametrize("tail", [b"", bytes(4096)])
def test_a_patient_id_is_whole_or_absent_wherever_the_file_ends(tail):
    data = dicom(RGB)
    end = data.index(b"TEST-0001") + 10
    for cut in range(end + 200):
        facts = read_metadata(io.BytesIO(data[:cut] + tail))
        assert facts is None or facts.patient_id == "TEST-0001"
        assert facts or cut < end + 12


@pytest.mark.parametrize(
    "table", [(3, 64, 2**31 - 1, 70), (3, 64, 70, 2**31 - 1), (15, 64, 66, 68)]
)
def test_a_wrong_table_of_run_lengths_never_reaches_the_decoder(table):
    frame = struct.pack("<4I48x", *table) + b"\x81\x50" * 1500
    with pytest.raises(ImageRefusedError) as caught:
        decode_image(compressed_dicom(RGB, frame, uid.RLELossless, "RGB"))
    assert caught.value.reason is Reason.DAMAGED


def test_what_is_not_dicom_has_no_facts():
    assert read_metadata(io.BytesIO(saved(RGB, "JPEG"))) is None


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_no_damage_raises_an_error(syntax):
    rng, whole = random.Random(0), in_syntax(syntax)[:1200]
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 6)):
            data[rng.randrange(132, 900)] = rng.choice([0, 255, rng.randrange(256)])
        read_metadata(io.BytesIO(data))


@pytest.mark.parametrize(
    ("marker", "filler"),
    [
        (b"\xe0\x7f\x10\0OB\0\0\0\0\0\x3f", bytes(1 << 20)),
        (b"\x28\0\x02\0UN\0\0\0\0\0\x3f", bytes(1 << 20)),
        (b"\x28\0\x02\0SQ\0\0\xff\xff\xff\xff", b"\xfe\xff\0\xe0\0\0\0\0" * (1 << 17)),
    ],
    ids=["pixels", "one value", "items"],
)
def test_a_gigabyte_that_is_deflated_is_never_inflated(marker, filler):
    data = deflated_with(marker, filler, 1008)
    tracemalloc.start()
    try:
        assert read_metadata(io.BytesIO(data)).patient_id == "TEST-0001"
        with pytest.raises(ImageRefusedError) as caught:
            decode_image(data)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert caught.value.dicom.patient_id == "TEST-0001"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (dicom(RGB, Modality="CT"), Reason.OTHER_DICOM),
        (dicom(RGB, HorizontalFieldOfView=200), Reason.OTHER_EYE_IMAGING),
        (dicom(RGB, Rows=60000, Columns=60000), Reason.TOO_LARGE),
        (in_syntax(uid.DeflatedExplicitVRLittleEndian)[:9000], Reason.INCOMPLETE),
        (compressed_dicom(RGB, b"nonsense", uid.RLELossless, "RGB"), Reason.DAMAGED),
    ],
    ids=lambda value: value if isinstance(value, Reason) else "",
)
def test_every_refusal_knows_the_patient(data, reason):
    with pytest.raises(ImageRefusedError) as caught:
        decode_image(data)
    assert (caught.value.reason, caught.value.dicom.patient_id) == (reason, "TEST-0001")
