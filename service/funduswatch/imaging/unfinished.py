"""Find the zeros of an unfinished copy in a format that has no checksum and no end marker.

Windows gives a file its full size before it copies, so such a file is well formed and only the
picture gives it away. The difficulty is that a finished fundus photograph also ends in black.
"""

import functools

import numpy as np

from funduswatch.imaging.raster import Samples

_COLUMNS_SAMPLED = 96
_MIN_OVERHANG_PX = 24
# Shares of the brightest sample: above the specks that JPEG leaves in black, and surely retina.
_SPECK = 0.013
_LIT = 0.12
# The last rows of a round field are shorter than this share of its diameter.
_STRAIGHT_EDGE = 0.22


def has_unwritten_part(samples: Samples) -> bool:
    """Whether a picture ends in zeros where its content should go on.

    `samples` is (H, W) or (H, W, C), with its rows in the order of the file.
    """
    samples = np.atleast_3d(samples)
    step = max(1, samples.shape[1] // _COLUMNS_SAMPLED)
    sparse = _levels(samples[:, ::step])
    written = np.flatnonzero(sparse.any(axis=1))
    if not written.size:
        return True
    brightest = float(sparse.max())
    gaps = np.flatnonzero(np.diff(written) > 1)
    last_rows = [*written[gaps], written[-1]]
    if any(_stops_within_row(samples, int(row), _SPECK * brightest) for row in last_rows):
        return True
    chords = np.count_nonzero(sparse > _LIT * brightest, axis=1) / sparse.shape[1]
    return any(
        _splits_field(chords, int(written[gap]), int(written[gap + 1])) for gap in gaps
    ) or _stops_between_rows(chords, int(written[0]), int(written[-1]))


def _levels(rows: Samples) -> Samples:
    """Each pixel's brightest channel."""
    levels: Samples = functools.reduce(np.maximum, np.moveaxis(rows, -1, 0))
    return levels


def _stops_within_row(samples: Samples, row: int, speck: float) -> bool:
    """Whether `row` starts like the rows above it and then falls to zero where they go on."""
    if row < 3:
        return False
    levels = _levels(samples[row - 3 : row + 1])
    last, above = np.flatnonzero(levels[3]), np.flatnonzero(levels[:3].min(axis=0) > speck)
    if not above.size:
        return False
    overhang = int(np.count_nonzero(above > last[-1]))
    # The bottom of a round field narrows on both sides; a copy stops on one side only.
    inset = max(0, int(last[0] - above[0]))
    if overhang < max(_MIN_OVERHANG_PX, samples.shape[1] // 16) + 4 * inset:
        return False
    # A slightly tilted edge also ends within a row, but then so did the rows before it.
    earlier = np.flatnonzero(levels[0] > speck)
    is_solid = overhang > 0.8 * (above[-1] - last[-1])
    return bool(is_solid and earlier[-1] - above[-1] < overhang / 2)


def _splits_field(chords: Samples, before: int, after: int) -> bool:
    """Whether the field is as wide after a run of zero rows as it was before."""
    widths = chords[max(0, before - 1)], chords[min(len(chords) - 1, after + 1)]
    return bool(min(widths) > max(0.9 * max(widths), _STRAIGHT_EDGE * chords.max()))


def _stops_between_rows(chords: Samples, first: int, last: int) -> bool:
    """Whether the lit field ends on a straight edge that a camera's even crop does not explain."""
    head_rows, tail_rows = first, len(chords) - 1 - last
    if tail_rows <= 1 or abs(tail_rows - head_rows) <= (2 + len(chords) // 200) * bool(head_rows):
        return False
    diameter, bottom = chords.max(), chords[max(0, last - 1) : last + 1].max()
    if bottom < _STRAIGHT_EDGE * diameter:
        return False
    # Burned-in text above the field is narrower than the chord that we look for.
    top_row = int(np.argmax(chords > bottom / 2))
    top = chords[top_row : top_row + 3].max()
    is_even_crop = bottom <= top + 0.03 * diameter and top < 0.97 * diameter
    return not is_even_crop
