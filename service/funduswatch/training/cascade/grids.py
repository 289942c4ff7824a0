"""Where each steered stage samples. A model stores its grids, so these can change freely."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.vessels.cascade.channels import Channel

_Tap = tuple[int, float, float]

_PLAIN = [
    *(Channel.BELIEF, Channel.RED, Channel.BRIGHTNESS, Channel.STRENGTH, Channel.NOISE),
    *(Channel.REDNESS, Channel.BORDER, Channel.DIAMETER, Channel.SMOOTH, Channel.SMOOTH + 1),
    *(Channel.VALLEY, Channel.VALLEY + 1, Channel.VALLEY + 2, Channel.BLOB, Channel.BLOB + 1),
    Channel.SLOPE + 1,
]


def _rows(channel: int, rows: dict[float, list[float]]) -> list[_Tap]:
    """Taps from one quadrant, given as {distance along: distances across}, mirrored both ways."""
    return [
        (channel, end * along, side * across)
        for along, row in rows.items()
        for across in row
        for end in (1, -1)
        for side in (1, -1)
    ]


_SURROUNDINGS = [
    *_rows(Channel.SMOOTH + 1, {0: [7, 11], 7: [7], 14: [0, 4]}),
    *_rows(Channel.RED, {0: [2, 5, 9], 4: [0]}),
]
_QUICK = [
    *_rows(Channel.GREEN, {0: [0, 0.5, 1, 2, 3, 4.5], 2: [0, 1, 2.5], 4.5: [0, 1.5]}),
    *_rows(Channel.SMOOTH, {7.5: [0, 2.5]}),
    *_rows(Channel.SMOOTH + 1, {0: [7]}),
    *_rows(Channel.BELIEF, {0: [2, 5], 3: [0], 6: [0, 3], 11: [0]}),
]
_PROFILE = [0, 1, 2, 3, 4.5]
_NEAR = [
    *_rows(Channel.GREEN, {0: [*_PROFILE, 0.5, 1.5, 6], 1.5: _PROFILE, 3.5: _PROFILE}),
    *_rows(Channel.GREEN, {6: [0, 1, 2, 3]}),
    *_rows(Channel.BELIEF, {0: [1, 2, 4, 7], 2.5: [0, 1, 2], 5: [0, 2, 4], 9: [0, 2]}),
    *_rows(Channel.BELIEF, {15: [0, 2, 4]}),
]
_FAR = [
    *_rows(Channel.GREEN, {0: [0, 0.5, 1, 1.5, 2, 3.5, 5], 2: [0, 1, 2, 3.5], 4.5: [0, 1, 2]}),
    *_rows(Channel.SMOOTH, {8: [0, 2]}),
    *_rows(Channel.BELIEF, {0: [1.5, 3, 6, 11], 3: [0, 1.5, 3], 7: [0, 1.5, 3, 6], 12: [0, 3]}),
    *_rows(Channel.BELIEF, {20: [0, 3, 6]}),
]


def stage_taps(index: int) -> NDArray[np.float32]:
    """Rows of (channel, along, across). After a quick look, stages look far and near by turns."""
    plain = [(channel, 0.0, 0.0) for channel in _PLAIN]
    grid = [*(_FAR if index % 2 else _NEAR), *_SURROUNDINGS] if index else _QUICK
    taps = dict.fromkeys([*plain, *grid])
    # Taps are read in pairs.
    return np.array([*taps, *[(Channel.BLOB + 2, 0, 0)] * (len(taps) % 2)], np.float32)
