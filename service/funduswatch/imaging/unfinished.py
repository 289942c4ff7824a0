"""Find the zeros of an unfinished copy in a format that has no checksum and no end marker.

Windows gives a file its full size before it copies, so such a file is well formed and only the
picture gives it away. The difficulty is that a finished fundus photograph also ends in black.
"""

import numpy as np

from funduswatch.imaging.raster import Samples

_COLUMNS_SAMPLED = 96
_MIN_OVERHANG_PX = 24


def has_unwritten_part(samples: Samples) -> bool:
    """`samples` is (H, W) or (H, W, C), with its rows in the order of the file."""
    samples = np.atleast_3d(samples)
    step = max(1, samples.shape[1] // _COLUMNS_SAMPLED)
    written = np.asarray(samples[:, ::step].any(axis=(1, 2)))
    if not written.any():
        return True
    last_rows = np.flatnonzero(written & ~np.append(written[1:], False))
    if any(_stops_within_row(samples, int(row)) for row in last_rows):
        return True
    first, last = int(written.argmax()), int(last_rows[-1])
    return _stops_between_rows(samples, first, last)


def _levels(samples: Samples, row: int) -> Samples:
    levels: Samples = samples[row].max(axis=1)
    return levels


def _stops_within_row(samples: Samples, row: int) -> bool:
    """Whether `row` starts like the rows above it and then falls to zero where they go on."""
    if row < 3:
        return False
    last = np.flatnonzero(_levels(samples, row))
    # Above 1, to pass over the specks that JPEG leaves in a black surround.
    above = np.flatnonzero(samples[row - 3 : row].max(axis=2).min(axis=0) > 1)
    if not above.size:
        return False
    overhang = int(np.count_nonzero(above > last[-1]))
    # The bottom of a round field narrows on both sides; a copy stops on one side only.
    inset = max(0, int(last[0] - above[0]))
    if overhang < max(_MIN_OVERHANG_PX, samples.shape[1] // 16) + 4 * inset:
        return False
    # A slightly tilted edge also ends within a row, but then so did the rows before it.
    earlier = np.flatnonzero(_levels(samples, row - 3) > 1)
    is_solid = overhang > 0.8 * (above[-1] - last[-1])
    return bool(is_solid and earlier[-1] - above[-1] < overhang / 2)


def _stops_between_rows(samples: Samples, first: int, last: int) -> bool:
    """Whether the lit field ends on a straight edge that a camera's even crop does not explain."""
    head_rows, tail_rows = first, len(samples) - 1 - last
    if tail_rows <= 1 or abs(tail_rows - head_rows) <= (2 + len(samples) // 200) * bool(head_rows):
        return False
    step = max(1, samples.shape[1] // (4 * _COLUMNS_SAMPLED))
    levels = samples[first : last + 1, ::step].max(axis=2)
    chords = np.count_nonzero(levels > 0.2 * np.percentile(levels[::8], 95), axis=1)
    diameter, bottom = int(chords.max()), int(chords[-2:].max())
    if bottom < 0.22 * diameter:
        return False
    # Burned-in text above the field is narrower than the chord that we look for.
    top_row = int(np.argmax(chords > bottom / 2))
    top = int(chords[top_row : top_row + 3].max())
    is_even_crop = bottom <= top + 0.03 * diameter and top < 0.97 * diameter
    return not is_even_crop
