import io
import struct
import subprocess
import sys

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom import uid

from funduswatch import ImageRefusedError, Reason
from funduswatch.imaging.decode import decode_image, read_raster
from tests.support.machine import need
from tests.support.pictures import (
    compressed_dicom,
    dataset,
    deepened,
    dicom,
    photograph,
    ppm,
    saved,
    stored,
)

RGB = photograph(208)
GREY = RGB[..., 1].copy()
YBR = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
JPEG = saved(RGB, "JPEG", quality=97, subsampling=1)
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])


def tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def in_syntax(syntax):
    data = dataset(RGB)
    if syntax.is_compressed:
        data.compress(syntax)
    data.file_meta.TransferSyntaxUID = syntax
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, data, enforce_file_format=True)
    return buffer.getvalue()


def bare_dicom(implicit):
    data, buffer = dataset(RGB), io.BytesIO()
    del data.file_meta
    data.save_as(buffer, implicit_vr=implicit, little_endian=True)
    return buffer.getvalue()


def palette_dicom():
    data = dataset(GREY, "PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        table = (np.arange(256) * 257).astype("<u2").tobytes()
        data.add_new(f"{colour}PaletteColorLookupTableData", "OW", table)
    return stored(data)


def lossless_jpeg(pixels, bits=8):
    space = "RGB" if pixels.ndim == 3 else None
    return imagecodecs.jpeg8_encode(
        pixels, lossless=True, bitspersample=bits, colorspace=space, outcolorspace=space
    )


def j2k(pixels, **options):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, **options)


def with_junk_in_header():
    tables = JPEG.index(b"\xff\xdb")
    return JPEG[:tables] + b"junk" + JPEG[tables:]


EXACT = {
    "ppm": lambda: ppm(RGB),
    "ppm of 10 bits": lambda: ppm(RGB, 10),
    "ppm of 16 bits": lambda: ppm(RGB, 16),
    "ppm with a Windows header": lambda: b"P6\r\n248 224\r\n255\r\n" + RGB.tobytes(),
    "ppm as text": lambda: b"P3 248 224 255\n" + " ".join(map(str, RGB.ravel())).encode(),
    "png": lambda: saved(RGB, "PNG"),
    "png with alpha": lambda: saved(OPAQUE, "PNG"),
    "png with unused alpha": lambda: saved(np.dstack([RGB, np.zeros_like(GREY)]), "PNG"),
    "png of 16 bits": lambda: imagecodecs.png_encode(deepened(RGB, 16)),
    "png of 12 bits in 16": lambda: imagecodecs.png_encode(deepened(RGB, 12)),
    "bmp": lambda: saved(RGB, "BMP"),
    "bmp of 32 bits": lambda: saved(OPAQUE, "BMP"),
    "webp": lambda: saved(RGB, "WEBP", lossless=True),
    "jp2": lambda: saved(RGB, "JPEG2000"),
    "lossless jpeg": lambda: lossless_jpeg(RGB),
    "tiff": lambda: saved(RGB, "TIFF"),
    "tiff lzw": lambda: saved(RGB, "TIFF", compression="tiff_lzw"),
    "tiff packbits": lambda: saved(RGB, "TIFF", compression="packbits"),
    "tiff cmyk": lambda: saved(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    "tiff tiled big": lambda: tiff(RGB, tile=(64, 64), compression="zlib", bigtiff=True),
    "tiff big-endian 14 bits in 16": lambda: tiff(deepened(RGB, 14), byteorder=">"),
    "tiff planar 16 bits": lambda: tiff(
        deepened(RGB, 16).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "tiff float": lambda: tiff(RGB.astype(np.float32) / 255, photometric="rgb"),
    "tiff with a preview page": lambda: saved(
        RGB[::4, ::4], "TIFF", save_all=True, append_images=[Image.fromarray(RGB)]
    ),
    "dicom": lambda: dicom(RGB),
    "dicom with a tiff preamble": lambda: b"II*\0" + dicom(RGB)[4:],
    "dicom padded with zeros": lambda: dicom(RGB) + bytes(9000),
    "dicom bare implicit": lambda: bare_dicom(True),
    "dicom bare explicit": lambda: bare_dicom(False),
    "dicom implicit": lambda: in_syntax(uid.ImplicitVRLittleEndian),
    "dicom big-endian": lambda: in_syntax(uid.ExplicitVRBigEndian),
    "dicom deflated": lambda: in_syntax(uid.DeflatedExplicitVRLittleEndian),
    "dicom rle": lambda: in_syntax(uid.RLELossless),
    "dicom jpeg-ls": lambda: in_syntax(uid.JPEGLSLossless),
    "dicom planar": lambda: dicom(
        RGB, PlanarConfiguration=1, PixelData=RGB.transpose(2, 0, 1).tobytes()
    ),
    "dicom 12 bits": lambda: dicom(deepened(RGB, 12), bits=12),
    "dicom lossless jpeg": lambda: compressed_dicom(
        RGB, lossless_jpeg(RGB), uid.JPEGLosslessSV1, "RGB", fragments=3
    ),
    "dicom jpeg 2000": lambda: compressed_dicom(RGB, j2k(RGB), uid.JPEG2000Lossless, "YBR_RCT"),
    "dicom jpeg 2000 mislabelled": lambda: compressed_dicom(
        RGB, j2k(RGB), uid.JPEG2000Lossless, "YBR_FULL"
    ),
    "dicom jpeg 2000 12 bits": lambda: compressed_dicom(
        deepened(RGB, 12), j2k(deepened(RGB, 12), bitspersample=12), uid.JPEG2000, "YBR_RCT", 12
    ),
}
CLOSE = {
    "jpeg": lambda: JPEG,
    "jpeg progressive": lambda: saved(RGB, "JPEG", quality=97, progressive=True),
    "jpeg cmyk": lambda: saved(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=97),
    "jpeg with a trailer": lambda: JPEG + b"maker notes" * 100,
    "jpeg padded with zeros": lambda: JPEG + bytes(9000),
    "jpeg with junk in its header": with_junk_in_header,
    "jpeg of 12 bits": lambda: imagecodecs.jpeg8_encode(deepened(RGB, 12), 97, bitspersample=12),
    "jpeg with a preview": lambda: saved(
        RGB, "MPO", quality=97, save_all=True, append_images=[Image.fromarray(RGB[::4, ::4])]
    ),
    "gif": lambda: saved(RGB, "GIF"),
    "tiff jpeg": lambda: tiff(RGB, compression="jpeg", compressionargs={"level": 97}),
    "dicom jpeg": lambda: compressed_dicom(RGB, JPEG, uid.JPEGBaseline8Bit, "YBR_FULL_422"),
    "dicom jpeg mislabelled": lambda: compressed_dicom(RGB, JPEG, uid.JPEGBaseline8Bit, "RGB"),
    "dicom ybr": lambda: dicom(YBR, "YBR_FULL"),
    "dicom ybr lossless jpeg": lambda: compressed_dicom(
        RGB, lossless_jpeg(YBR), uid.JPEGLosslessSV1, "YBR_FULL"
    ),
    "dicom ybr jpeg 2000": lambda: compressed_dicom(
        RGB, j2k(YBR, mct=False), uid.JPEG2000Lossless, "YBR_FULL"
    ),
}
GREYS = {
    "pgm": lambda: ppm(GREY, 12),
    "png": lambda: saved(GREY, "PNG"),
    "png with alpha": lambda: saved(Image.fromarray(GREY).convert("LA"), "PNG"),
    "tiff white is zero": lambda: tiff(255 - GREY, photometric="miniswhite"),
    "dicom": lambda: dicom(GREY),
    "dicom inverted": lambda: dicom(4095 - deepened(GREY, 12), "MONOCHROME1", 12),
    "dicom signed": lambda: dicom(deepened(GREY, 12).astype(np.int16) - 2048, bits=12),
    "dicom with overlay bits": lambda: dicom(
        deepened(GREY, 12), bits=12, PixelData=(deepened(GREY, 12) | 0x8000).tobytes()
    ),
    "dicom palette": palette_dicom,
    "dicom lossless jpeg 16 bits": lambda: compressed_dicom(
        deepened(GREY, 16),
        lossless_jpeg(deepened(GREY, 16), 16),
        uid.JPEGLossless,
        "MONOCHROME2",
        16,
    ),
}


def refusal(data):
    with pytest.raises(ImageRefusedError) as caught:
        decode_image(data)
    return caught.value


def error(rgb, expected=RGB):
    return np.abs(rgb.astype(int) - expected).mean()


@pytest.mark.parametrize("form", EXACT)
def test_lossless_forms_give_the_very_pixels(form):
    np.testing.assert_array_equal(decode_image(bytes(EXACT[form]())).rgb, RGB)


@pytest.mark.parametrize("form", CLOSE)
def test_lossy_forms_give_nearly_the_pixels(form):
    assert error(decode_image(bytes(CLOSE[form]())).rgb) < 2


@pytest.mark.parametrize("form", GREYS)
def test_grey_forms_give_grey_in_all_channels(form):
    np.testing.assert_array_equal(decode_image(GREYS[form]()).rgb, np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [("dcmcjpeg +e1", 0), ("dcmcjpeg +el", 0), ("dcmcjpls +il", 0), ("dcmcjpls +in", 0)]
    + [("dcmcrle", 0), ("dcmconv +tb", 0), ("dcmconv +td", 0)]
    + [(f"dcmcjpeg {process} +q 97", 2) for process in ("+eb", "+eb +cr", "+ee +bt", "+ep")],
)
def test_what_dcmtk_writes_is_read(tmp_path, command, tolerance):
    need(command.split()[0])
    (tmp_path / "in").write_bytes(dicom(RGB))
    subprocess.run([*command.split(), "in", "out"], cwd=tmp_path, check=True)
    assert error(decode_image((tmp_path / "out").read_bytes()).rgb) <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "RGB"),
        ("PNG", "RGB"),
        ("PNG", "L"),
        ("WEBP", "RGB"),
        ("TIFF", "RGB"),
        ("TIFF", "CMYK"),
    ],
)
def test_every_orientation_is_shown_as_a_viewer_shows_it(kind, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(RGB).convert(mode)
    data = (
        saved(image, kind, exif=exif, quality=97)
        if kind != "TIFF"
        else saved(image, kind, exif=exif)
    )
    image.info["exif"] = exif.tobytes()
    assert error(decode_image(data).rgb, ImageOps.exif_transpose(image).convert("RGB")) < 2


def test_what_transparency_hides_is_black():
    hidden = OPAQUE.copy()
    hidden[:, :20] = (255, 0, 255, 0)
    np.testing.assert_array_equal(decode_image(saved(hidden, "PNG")).rgb, RGB)


def test_the_camera_comes_from_exif_without_its_maker_twice():
    exif = Image.Exif()
    exif[0x010F], exif[0x0110] = "Canon", "Canon EOS 20D"
    assert decode_image(saved(RGB, "JPEG", exif=exif)).camera == "Canon EOS 20D"


@pytest.mark.parametrize("form", [*EXACT, *CLOSE])
@pytest.mark.parametrize("share", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("preallocated", [False, True])
def test_an_unfinished_copy_waits_and_never_gives_part_of_a_picture(form, share, preallocated):
    data = bytes((EXACT | CLOSE)[form]())
    part = data[: int(len(data) * share)]
    try:
        picture = decode_image(part.ljust(len(data), b"\0") if preallocated else part)
    except ImageRefusedError as refused:
        assert refused.reason is Reason.INCOMPLETE
    else:
        # Only what follows the picture, such as padding, was missing.
        assert error(picture.rgb) < 2


@pytest.mark.parametrize("form", ["ppm", "png", "dicom", "dicom rle", "jpeg", "tiff", "bmp"])
def test_a_copy_that_stopped_within_the_header_waits(form):
    data = (EXACT | CLOSE)[form]()
    for length in range(140 if "dicom" in form else 20, 700, 7):
        assert refusal(data[:length]).reason is Reason.INCOMPLETE, length
        assert refusal(data[:length].ljust(len(data), b"\0")).reason is Reason.INCOMPLETE, length


@pytest.mark.parametrize("form", ["ppm", "dicom", "bmp", "jpeg", "png", "tiff lzw"])
def test_a_hole_of_zeros_is_refused(form):
    data = bytearray((EXACT | CLOSE)[form]())
    middle = len(data) // 2
    data[middle : middle + 5000] = bytes(5000)
    assert refusal(bytes(data)).reason in (Reason.INCOMPLETE, Reason.DAMAGED)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([*EXACT, *CLOSE]), st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_gives_a_picture_or_a_reason(form, offset, junk):
    data = bytearray((EXACT | CLOSE)[form]())
    data[offset : offset + len(junk)] = junk
    try:
        rgb = decode_image(bytes(data)).rgb
    except ImageRefusedError as refused:
        assert refused.reason.status != "failed"
    else:
        assert (rgb.dtype, rgb.ndim, rgb.shape[2]) == (np.uint8, 3, 3)


def test_a_gain_map_is_no_second_photograph():
    linear = np.dstack([(RGB / 255) ** 2.2, np.ones(RGB.shape[:2])]).astype(np.float16)
    assert decode_image(bytes(imagecodecs.ultrahdr_encode(linear))).rgb.shape == RGB.shape


@pytest.mark.parametrize(
    "namespace", [b"http://ns.adobe.com/hdr-gain-map/1.0/", b"http://ns.apple.com/HDRGainMap/1.0/"]
)
def test_a_gain_map_is_known_by_its_own_metadata(namespace):
    gain_map = Image.fromarray(RGB[..., 1])
    gain_map.encoderinfo = {"xmp": b'<rdf:Description xmlns:map="%s"/>' % namespace}
    data = saved(RGB, "MPO", save_all=True, append_images=[gain_map])
    assert decode_image(data).rgb.shape == RGB.shape


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("label", ["dot", "text", "yellow", "banner"])
def test_a_label_drawn_in_full_white_does_not_darken_the_photograph(bits, label):
    ink = np.zeros(RGB.shape[:2], np.uint8)
    if label in ("dot", "banner"):
        ink[1 : 2 if label == "dot" else 60, 1 : 2 if label == "dot" else None] = 255
    else:
        cv2.putText(ink, "OD 14:16", (2, 20), 0, 0.6, 255, 2, cv2.LINE_AA)
    colour = np.array((257, 257, 0 if label == "yellow" else 257), np.uint16)
    samples = np.maximum(deepened(RGB, bits), ink[..., None] * colour)
    for data in (dicom(samples, bits=16), imagecodecs.png_encode(samples)):
        np.testing.assert_array_equal(decode_image(bytes(data)).rgb[ink == 0], RGB[ink == 0])


def test_a_dark_photograph_with_a_bright_disc_keeps_its_sixteen_bits():
    y, x = np.indices(RGB.shape[:2])
    glow = 60000 * np.exp(-((x - 60) ** 2 + (y - 110) ** 2) / 200)
    samples = np.maximum(deepened(RGB, 14), glow[..., None].astype(np.uint16))
    assert np.abs(decode_image(dicom(samples, bits=16)).rgb - samples / 257).max() < 1


@pytest.mark.parametrize("kind", ["MPO", "TIFF", "PNG", "GIF", "WEBP", "PPM", "DICOM"])
def test_several_frames_are_never_cut_to_the_first(kind):
    if kind == "DICOM":
        data = dicom(np.stack([RGB, RGB]), "RGB")
    elif kind == "PPM":
        data = ppm(RGB) * 2
    else:
        data = saved(RGB, kind, save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    assert refusal(data).reason is Reason.MULTI_FRAME


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", Reason.EMPTY),
        (bytes(5000), Reason.INCOMPLETE),
        (b"%PDF-1.7\n", Reason.DOCUMENT),
        (b"<html>report</html>", Reason.OTHER_FILE),
        (b"BMI and blood pressure, see chart", Reason.OTHER_FILE),
        (b"\0\0\0\x18ftypheic\0\0\0\0", Reason.UNSUPPORTED_FORMAT),
        (b"II*\0\x10\0\0\0CR\x02\0", Reason.UNSUPPORTED_FORMAT),
    ],
)
def test_other_content_is_named(data, reason):
    assert refusal(data).reason is reason


def gigapixel_files():
    side = struct.pack(">HH", 60000, 60000)
    frame = JPEG.index(b"\xff\xc0") + 5
    jpeg = JPEG[:frame] + side + JPEG[frame + 4 :]
    png, bmp, stream = saved(RGB, "PNG"), saved(RGB, "BMP"), bytes(j2k(RGB))
    big_tiff = io.BytesIO(tiff(RGB))
    with tifffile.TiffFile(big_tiff) as opened:
        for name in ("ImageWidth", "ImageLength"):
            opened.pages[0].tags[name].overwrite(60000)
    deflated = dataset(RGB, Rows=60000, Columns=60000)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return {
        "ppm": b"P6\n60000 60000\n255\n" + bytes(4096),
        "jpeg": jpeg,
        "png": png[:16] + struct.pack(">II", 60000, 60000) + png[24:],
        "bmp": bmp[:18] + struct.pack("<II", 60000, 60000) + bmp[26:],
        "j2k": stream[:8] + struct.pack(">II", 60000, 60000) + stream[16:],
        "tiff": big_tiff.getvalue(),
        "dicom": dicom(RGB, Rows=60000, Columns=60000),
        "inside dicom": compressed_dicom(RGB, jpeg, uid.JPEGBaseline8Bit, "YBR_FULL_422"),
        "deflated": stored(deflated),
    }


def test_a_huge_picture_is_refused_from_its_header_under_a_memory_cap(tmp_path):
    files = gigapixel_files()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.truncate(2 << 30)
    script = """
import pathlib, resource
from funduswatch import ImageRefusedError
from funduswatch.imaging.decode import decode_image
from funduswatch.imaging.limits import read_file
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
for path in pathlib.Path().iterdir():
    try:
        decode_image(read_file(path))
    except ImageRefusedError as error:
        print(error.reason)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["too_large"] * (len(files) + 1)


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm.dcm", "SC_ybr_full_422_uncompressed.dcm"])
def test_the_public_colour_bars_have_their_colours(real_data, name):
    rgb = decode_image((real_data / "formats" / name).read_bytes()).rgb
    bars = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)]
    np.testing.assert_allclose(rgb[[5, 25, 45, 95], 50], bars, atol=5)


@pytest.mark.parametrize(
    "name", ["exif_Landscape_6.jpg", "sugarshack.mpo", "tiff_strip_planar_16bit_RGB.tiff"]
)
def test_the_public_pictures_match_pillows(real_data, name):
    path = real_data / "formats" / name
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image).convert("RGB")
    assert error(read_raster(path.read_bytes())[1].to_rgb(), expected) < 1


def test_an_untransformed_jpeg_in_dicom_keeps_its_colours(real_data):
    path = real_data / "formats" / "SC_jpeg_no_color_transform.dcm"
    expected = pydicom.pixels.pixel_array(path, decoding_plugin="pillow")
    assert error(decode_image(path.read_bytes()).rgb, expected) < 1
