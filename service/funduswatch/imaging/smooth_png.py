"""Compress a smooth grey plane for a PNG: Paeth's filter, then one fixed Huffman code.

A probability map's residuals are small and seldom repeat. A general compressor spends most of its
time looking for repeats, and its file is larger for the ones that it finds.
"""

from functools import cache

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from funduswatch.forest.compiled import inline, kernel
from funduswatch.forest.lanes import bits_between, full, load, reinterpret, store

_FILTER_PAETH = 4
_ZLIB_HEADER = b"\x78\x01"
_RUN = 64
"""So many zeros after a zero are written as one repeat."""
# Deflate's symbols for the end, and for a repeat of 59 bytes plus what three more bits say.
_END, _REPEAT = 256, 276
_MAX_BITS = 12

_State = tuple[np.uint64, np.uint64]
"""How many bits are written, and those of them that do not fill a byte yet."""


def compress_rows(plane: NDArray[np.uint8]) -> bytes:
    """The content of the IDAT chunk for an (H, W) plane of 8-bit grey."""
    rows = _filter(np.require(plane, requirements=["C", "W"]))
    codes, lengths, header, header_bits = _huffman_code()
    stream = _encode(rows, codes, lengths, header, header_bits)
    return b"".join([_ZLIB_HEADER, stream.data, isal_zlib.adler32(rows.data).to_bytes(4)])


@cache
def _huffman_code() -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint8], int]:
    """Each symbol's bits and their number, and the same for the block's header (RFC 1951, 3.2)."""
    by_size = sorted(range(256), key=lambda byte: min(byte, 256 - byte))
    likeliest_first = [*by_size[:7], _REPEAT, *by_size[7:], _END]
    lengths = np.zeros(_REPEAT + 1, np.uint64)
    lengths[likeliest_first] = np.repeat([1, 3, 6, 7, 9, 11, _MAX_BITS], [1, 2, 5, 8, 16, 94, 132])
    codes, taken = np.zeros_like(lengths), 0
    for length, symbol in sorted((int(lengths[symbol]), symbol) for symbol in likeliest_first):
        codes[symbol] = _reverse(taken >> _MAX_BITS - length, length)
        taken += 1 << _MAX_BITS - length
    # The last block, with its own codes: these, two for distances, and 4 bits for each length.
    fields = [(1, 1), (2, 2), (_REPEAT - _END, 5), (1, 5), (15, 4), (0, 9), *[(4, 3)] * 16]
    fields += [(_reverse(length, 4), 4) for length in (*lengths.tolist(), 1, 1)]
    header = [value >> place & 1 for value, count in fields for place in range(count)]
    # A repeat goes on with its length's three bits, and a 0 for the distance of one byte.
    codes[_REPEAT] |= (_RUN - 59) << int(lengths[_REPEAT])
    lengths[_REPEAT] += 4
    return codes, lengths, np.packbits(header, bitorder="little"), len(header)


def _reverse(code: int, length: int) -> int:
    return int(f"{code:0{length}b}"[::-1], 2)


@kernel
def _filter(plane: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each row's filter type, then what its pixels differ by from Paeth's prediction."""
    i16 = np.int16
    height, width = plane.shape
    rows, blank = np.empty((height, width + 1), np.uint8), np.zeros(width, np.uint8)
    for y in range(height):
        row, above, out = plane[y], plane[y - 1] if y else blank, rows[y]
        out[0], out[1] = _FILTER_PAETH, row[0] - above[0]
        for x in range(width - 1):
            left, up, corner = row[x], above[x + 1], above[x]
            down, across = i16(i16(left) - i16(corner)), i16(i16(up) - i16(corner))
            to_left, to_up, to_corner = abs(across), abs(down), abs(i16(down + across))
            nearer = up if to_up <= to_corner else corner
            out[x + 2] = row[x + 1] - (left if to_left <= min(to_up, to_corner) else nearer)
    return rows.ravel()


@inline
def _put(out: NDArray[np.uint8], state: _State, code: np.uint64, length: np.uint64) -> _State:
    """Append a code of up to 56 bits."""
    u64, (written, pending) = np.uint64, state
    word = pending | code << (written & u64(7))
    store(out, written >> u64(3), reinterpret(full(word, 1), np.uint8))
    return written + length, word >> ((written & u64(7)) + length & u64(56))


@kernel
def _encode(
    data: NDArray[np.uint8],
    codes: NDArray[np.uint64],
    lengths: NDArray[np.uint64],
    header: NDArray[np.uint8],
    header_bits: int,
) -> NDArray[np.uint8]:
    """One deflate block of (N,) bytes."""
    u64 = np.uint64
    out = np.empty(len(header) + len(data) * _MAX_BITS // 8 + 16, np.uint8)
    for i in range(len(header)):
        out[i] = header[i]
    state = u64(header_bits), u64(header[-1] if header_bits % 8 else 0)
    whole = len(data) - len(data) % _RUN
    for first in range(0, whole, _RUN):
        if first and not data[first - 1] and not bits_between(load(data, first, _RUN), 1, 255):
            state = _put(out, state, codes[_REPEAT], lengths[_REPEAT])
            continue
        for quad in range(first, first + _RUN, 4):
            code = length = u64(0)
            for i in range(4):
                code |= codes[data[u64(quad + i)]] << length
                length += lengths[data[u64(quad + i)]]
            state = _put(out, state, code, length)
    for byte in data[whole:]:
        state = _put(out, state, codes[byte], lengths[byte])
    written, _ = _put(out, state, codes[_END], lengths[_END])
    return out[: (np.int64(written) + 7) // 8]
