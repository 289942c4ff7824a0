"""Where a steered stage may sample. A model stores the taps it chose, so these can change."""

import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.vessels.cascade.channels import Channel

_PLAIN = [
    *(Channel.SCORE, Channel.RED, Channel.BRIGHTNESS, Channel.STRENGTH, Channel.NOISE),
    *(Channel.REDNESS, Channel.BORDER, Channel.DIAMETER, Channel.SMOOTH, Channel.SMOOTH + 1),
    *(Channel.VALLEY, Channel.VALLEY + 1, Channel.VALLEY + 2, Channel.BLOB, Channel.BLOB + 1),
    Channel.SLOPE + 1,
]
_PROFILE = [0, 1, 2, 3, 4.5]
_QUADRANTS: dict[int, dict[float, list[float]]] = {
    Channel.GREEN: {0: [*_PROFILE, 0.5, 1.5, 6], 1.5: _PROFILE, 3.5: _PROFILE, 6: [0, 1, 2, 3]},
    Channel.SCORE: {0: [1], 1: [0]},
    Channel.RED: {0: [2, 5, 9], 4: [0]},
    Channel.SMOOTH: {0: [3, 5, 7, 9], 5: [0, 2], 8: [0, 2], 11: [0, 2]},
    Channel.SMOOTH + 1: {0: [7, 11, 14], 7: [7], 14: [0, 4]},
    Channel.SMOOTH + 2: {0: [0, 18], 18: [0]},
    Channel.VALLEY: {0: [2, 4], 3: [0, 1.5], 6: [0, 2], 10: [0]},
    Channel.VALLEY + 1: {0: [3, 6], 6: [0], 12: [0]},
    Channel.BLOB + 2: {0: [0]},
    Channel.SLOPE: {0: [0, 2, 4], 4: [0, 2]},
    Channel.SLOPE + 2: {0: [0]},
    Channel.CONTEXT: {0: [0, 1, 2, 4, 6], 2.5: [0, 1, 2], 3: [3], 4.5: [0]},
    Channel.CONTEXT + 1: {
        0: [0, 7, 11],
        5: [2, 4],
        7: [0, 3, 6],
        12: [0, 3],
        15: [2],
        20: [0, 3, 6],
    },
    Channel.CONTEXT + 2: {0: [0, 9, 20], 9: [9], 20: [0]},
}
"""For each plane, {distance along the vessel: distances across}, to be mirrored both ways."""


def candidate_taps() -> NDArray[np.float32]:
    """Return (N, 3) rows of (channel, along, across) in pixels, the plain features first."""
    turned = (
        (channel, end * along, side * across)
        for channel, rows in _QUADRANTS.items()
        for along, row in rows.items()
        for across in row
        for end in (1, -1)
        for side in (1, -1)
    )
    return np.array([*dict.fromkeys([*((channel, 0, 0) for channel in _PLAIN), *turned])], "f4")
