"""Lossless compression of a table of 64-bit words, most of which are prices."""

import struct
import zlib

import numpy as np

WORD = np.dtype("<u8")

_FLOAT = np.dtype("<f8")
_SHAPE = struct.Struct("<II")
_DECIMALS = 0, 2, 4, 8
_POWERS_OF_TEN = np.array([float(10**decimals) for decimals in range(max(_DECIMALS) + 1)])
_MIN_SCALED, _MAX_SCALED = 1e-9, 1e13  # a number with more digits would get no shorter
_PLANES = WORD.itemsize + 1  # of a column: one for each byte of its words, and one for their decimals


def pack(words: np.ndarray) -> bytes:
    """Compress a table of records × words, which may hold any bits, but must have a record.

    A price such as 50.13 fills all eight bytes of a float, and 5013.0 only three, so a word is stored without its
    decimal point where that loses nothing. Then like bytes are put together in planes, and a constant plane is stored
    as one byte.
    """
    count, width = words.shape
    columns = np.array(words.T, WORD, order="C")
    planes = np.empty((width, _PLANES, count), np.uint8)
    planes[:, -1] = _remove_decimal_points(columns.view(_FLOAT).ravel()).reshape(width, count)
    planes[:, :-1] = columns.view(np.uint8).reshape(width, count, WORD.itemsize).transpose(0, 2, 1)
    planes = planes.reshape(-1, count)
    varies = (planes != planes[:, :1]).any(axis=1)
    parts = _SHAPE.pack(count, width), varies.tobytes(), planes[:, 0].tobytes(), planes[varies].tobytes()
    return zlib.compress(b"".join(parts), level=3)


def unpack(packed: bytes) -> np.ndarray:
    """Return the table that `pack` compressed."""
    content = zlib.decompress(packed)
    count, width = _SHAPE.unpack_from(content)
    body = np.frombuffer(content, np.uint8, offset=_SHAPE.size)
    varies, firsts = body[: 2 * width * _PLANES].reshape(2, -1)
    planes = firsts.repeat(count).reshape(-1, count)
    planes[varies != 0] = body[2 * width * _PLANES :].reshape(-1, count)
    planes = planes.reshape(width, _PLANES, count)
    columns = np.empty((width, count, WORD.itemsize), np.uint8)
    for byte in range(WORD.itemsize):
        columns[:, :, byte] = planes[:, byte]
    numbers, decimals = columns.view(_FLOAT)[:, :, 0], planes[:, -1]
    np.divide(numbers, _POWERS_OF_TEN.take(decimals), out=numbers, where=decimals > 0)
    return numbers.view(WORD).T


def _remove_decimal_points(numbers: np.ndarray) -> np.ndarray:
    """Make each number whole, in place, if a division by a power of ten restores it exactly. Return the exponents."""
    exponents = np.zeros(len(numbers), np.uint8)
    with np.errstate(invalid="ignore"):  # a word that is no float may read as a signalling NaN
        pending = np.flatnonzero((abs(numbers) > _MIN_SCALED) & (abs(numbers) < _MAX_SCALED))
    for decimals in _DECIMALS:
        values = numbers[pending]
        whole = np.rint(values * _POWERS_OF_TEN[decimals])
        is_exact = (whole / _POWERS_OF_TEN[decimals] == values) & (abs(whole) < _MAX_SCALED)
        numbers[pending[is_exact]] = whole[is_exact]
        exponents[pending[is_exact]] = decimals
        pending = pending[~is_exact]
    return exponents
