import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from funduswatch.imaging.encode import encode_png
from funduswatch.imaging.masks import decode_mask
from tests.support.pictures import saved

MASK = np.zeros((64, 80), bool)
MASK[8:24, :] = MASK[:40, 32:40] = True
ONES = MASK.astype(np.uint8)


def palette(colours):
    image = Image.fromarray(ONES).convert("P")
    image.putpalette(colours)
    return image


FORMS = {
    "palette gif of 3 and 253": saved(palette([3] * 3 + [253] * 3), "GIF"),
    "palette png in dark red": saved(palette([0, 0, 0, 128, 0, 0]), "PNG"),
    "0 and 1": saved(ONES, "PNG"),
    "class numbers": saved(ONES * np.arange(80, dtype=np.uint8).clip(1, 3), "PNG"),
    "blue": saved(ONES[..., None] * np.uint8([0, 0, 255]), "PNG"),
    "white on transparent": saved(np.dstack([np.full((64, 80, 3), 255, "u1"), ONES * 255]), "PNG"),
    "jpeg": saved(ONES * 255, "JPEG", quality=70),
    "1-bit png": saved(MASK, "PNG"),
    "1-bit tiff": saved(MASK, "TIFF", compression="group4"),
    "1-bit bmp": saved(MASK, "BMP"),
    "16 bits of 0 and 1": saved(MASK.astype(np.uint16), "PNG"),
    "16 bits": saved(MASK * np.uint16(65535), "TIFF"),
    "32 bits of 0 and 1": saved(MASK.astype(np.int32), "TIFF"),
    "float": saved(MASK.astype(np.float32), "TIFF"),
    "pgm that ends in zeros": saved(ONES * 255, "PPM"),
}


@pytest.mark.parametrize("form", FORMS)
def test_masks_as_people_save_them_are_equal(form):
    np.testing.assert_array_equal(decode_mask(FORMS[form]), MASK)


@pytest.mark.parametrize(("level", "expected"), [(0, False), (3, False), (1, True), (255, True)])
def test_a_mask_of_one_level_is_empty_or_full(level, expected):
    assert (decode_mask(saved(np.full((9, 9), level, np.uint8), "PNG")) == expected).all()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_pillow_reads_our_pngs_back_exactly(plane):
    for given_plane, expected in ((plane, plane), (plane > 99, (plane > 99) * 255)):
        data = encode_png(given_plane)
        Image.open(io.BytesIO(data)).verify()
        np.testing.assert_array_equal(Image.open(io.BytesIO(data)), expected)
