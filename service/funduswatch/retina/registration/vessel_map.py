"""What is kept of a photograph for later comparisons, and the bytes in which it is kept.

Lengths are in map pixels, of which the field's diameter has 1024. Places are x + iy from the
field's centre.
"""

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from funduswatch.core.errors import RefusedError
from funduswatch.measures.centre_lines import Floats
from funduswatch.measures.skeleton import Indices

Places = NDArray[np.complex128]

DIAMETER = 1024
MIN_SEGMENT_POINTS = 3
_FORMAT, _MAGIC = 1, b"FWVM"
# The magic, the format, the checksum of all that follows, and the length of the view's JSON.
_HEAD = struct.Struct("<4sHII")
_MAX_BYTES = 1 << 20
_STEPS_PER_PX = 16
_THINNEST, _WIDTH_STEP = 0.25, 0.025
_CHANCE_STEPS = 16
_USUAL_WIDTH = 2.5
_Coordinate = Annotated[float, Field(ge=-2 * DIAMETER, le=2 * DIAMETER)]
_Point = tuple[_Coordinate, _Coordinate]


class VesselMapError(RefusedError):
    """A kept vessel map is damaged, or newer than this release can read."""


class View(BaseModel):
    """What a photograph shows, and how well."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    centre_px: tuple[float, float]
    diameter_px: PositiveFloat
    """The field, in the photograph's own pixels."""
    is_mirror_image: bool = False
    """Whether the camera mirrors its pictures. The map is then mirrored back, in y."""
    stretch: PositiveFloat = 1.0
    """The field's width over its height, if the picture was stretched. The map is round again."""
    outline: Annotated[tuple[_Point, ...], Field(min_length=3)]
    disc: _Point | None
    disc_diameter: PositiveFloat | None
    fovea: _Point | None
    blur: PositiveFloat | None
    """The sigma of the blur through which the vessels are seen."""
    is_measurable: bool
    flags: tuple[str, ...]
    measurements_version: PositiveInt


@dataclass(frozen=True, eq=False)
class VesselMap:
    """N points along the centre lines, about 5 map pixels apart, with no pixel of the photograph.

    Its values are rounded as they are stored, so a map compares the same before and after.
    """

    view: View
    _planes: NDArray[np.uint8]
    """(7, N): whether a point starts a segment, its width, its chance of an artery, and the low
    and high bytes of the steps in x and y from the point before."""

    @classmethod
    def of(
        cls, view: View, places: Places, segment_of: Indices, widths: Floats, artery_chances: Floats
    ) -> Self:
        """Each array is (N,), with each segment's points in order. NaN stands for unknown."""
        rounded = np.rint(np.stack([places.real, places.imag]) * _STEPS_PER_PX).astype(np.int16)
        steps = np.diff(rounded, prepend=np.int16(0))
        width_codes = np.rint(np.log(widths / _THINNEST) / _WIDTH_STEP).clip(1, 255)
        planes = [
            np.diff(segment_of, prepend=-1) != 0,
            np.nan_to_num(width_codes),
            np.nan_to_num(1 + np.rint(artery_chances * _CHANCE_STEPS)),
            *(steps & 255),
            *(steps >> 8 & 255),
        ]
        return cls(view, np.array(planes, np.uint8))

    def encode(self) -> bytes:
        view = self.view.model_dump_json().encode()
        body = zlib.compress(view + self._planes.tobytes(), 1)
        return _HEAD.pack(_MAGIC, _FORMAT, zlib.crc32(body), len(view)) + body

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `VesselMapError` unless `data` is what `encode` wrote."""
        try:
            magic, version, checksum, view_bytes = _HEAD.unpack_from(data)
            if magic == _MAGIC and version > _FORMAT:
                raise VesselMapError(
                    f"This vessel map has format {version}, and this release reads up to "
                    f"{_FORMAT}. Upgrade funduswatch."
                )
            body = data[_HEAD.size :]
            if (magic, version, checksum) != (_MAGIC, _FORMAT, zlib.crc32(body)):
                raise ValueError("wrong checksum")
            inflater = zlib.decompressobj()
            plain = inflater.decompress(body, _MAX_BYTES)
            planes = np.frombuffer(plain[view_bytes:], np.uint8).reshape(7, -1)
            found = cls(View.model_validate_json(plain[:view_bytes]), planes)
            sizes = np.diff(found.starts)
            if not inflater.eof or found.starts[0] or (sizes < MIN_SEGMENT_POINTS).any():
                raise ValueError("broken segments")
        except (ValueError, struct.error, zlib.error):
            raise VesselMapError(
                "This vessel map is damaged. Reprocess its photograph to make a new one."
            ) from None
        return found

    @cached_property
    def places(self) -> Places:
        """(N,)."""
        steps = self._planes[3:5].astype(np.int16) | self._planes[5:].astype(np.int16) << 8
        x, y = np.cumsum(steps, axis=1, dtype=np.int16) / _STEPS_PER_PX
        return np.asarray(x + 1j * y)

    @cached_property
    def starts(self) -> Indices:
        """(segments + 1,): segment i is `places[starts[i] : starts[i + 1]]`."""
        return np.append(np.flatnonzero(self._planes[0]), self._planes.shape[1])

    @cached_property
    def segment_of(self) -> Indices:
        """(N,)."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def widths(self) -> Floats:
        """(N,): fitted to the photograph's cross profiles, or NaN."""
        codes = self._planes[1]
        return np.where(codes > 0, _THINNEST * np.exp(_WIDTH_STEP * codes), np.nan)

    @cached_property
    def artery_chances(self) -> Floats:
        """(N,): 0 to 1, or NaN if arteries and veins were not told apart."""
        codes = self._planes[2]
        return np.where(codes > 0, (codes - 1.0) / _CHANCE_STEPS, np.nan)

    @cached_property
    def prominence(self) -> Floats:
        """(N,): the segment's mean width, less for a short one, which may be no vessel at all."""
        is_known = np.isfinite(self.widths)
        sums = np.bincount(self.segment_of, np.where(is_known, self.widths, 0))
        means: Floats = (sums + _USUAL_WIDTH) / (np.bincount(self.segment_of, is_known) + 1.5)
        return means[self.segment_of]

    @cached_property
    def steps(self) -> Places:
        """(N,): the direction of the centre line, times the length that each point stands for."""
        return self.steps_over(1)

    def steps_over(self, reach: int) -> Places:
        """As `steps`, from the points up to `reach` before and after."""
        index = np.arange(len(self.places))
        before = np.maximum(index - reach, self.starts[self.segment_of])
        after = np.minimum(index + reach, self.starts[self.segment_of + 1] - 1)
        steps: Places = (self.places[after] - self.places[before]) / (after - before)
        return np.where(steps == 0, 1 / _STEPS_PER_PX, steps)

    def sees(self, places: Places) -> NDArray[np.bool_]:
        """Whether each place lies inside the field, and not on its very rim."""
        cells = self._cells(places).clip(0, len(self._field) - 1)
        return np.asarray(self._field[cells[..., 1], cells[..., 0]])

    @cached_property
    def _field(self) -> NDArray[np.bool_]:
        corners = self._cells(np.array(self.view.outline) @ np.array([1, 1j])).astype(np.int32)
        field = np.zeros((DIAMETER // 4, DIAMETER // 4), np.uint8)
        cv2.fillConvexPoly(field, corners, (1,))
        cv2.erode(field, np.ones((3, 3)), field, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        return field.view(np.bool_)

    @staticmethod
    def _cells(places: Places) -> NDArray[Any]:
        return np.rint(np.stack([places.real, places.imag], -1) / 8 + DIAMETER / 8).astype(np.int64)
