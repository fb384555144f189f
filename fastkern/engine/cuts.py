"""Into how many parts of X and of Y a block is cut, for `time` nanoseconds of work to be shared.

A cut that decides the order of a sum depends on the shapes alone. Any other may suit the threads.
"""

import math

from fastkern import settings

Cut = tuple[int, int]

WHOLE = (1, 1)
_PIECE = 1e4  # the least nanoseconds that are worth handing to a helper
_PIECES_A_THREAD = 8
_LAYER_VALUES = 2**18


def _square(rows: int, time: float, most: int) -> Cut:
    parts = max(1, min(int(math.sqrt(time / _PIECE)), rows // 48, most))
    return parts, parts


def symmetric_sum(rows: int, columns: int, time: float) -> Cut:
    """Each part costs a layer of rows × columns partial sums."""
    return _square(rows, time, min(max(4, _LAYER_VALUES // max(1, rows * columns)), 8))


def rectangular_sum(x_rows: int, time: float) -> Cut:
    return max(1, min(int(time / _PIECE), x_rows // 64, 32)), 1


def symmetric_entries(rows: int, time: float) -> Cut:
    return _square(rows, time, math.isqrt(4 * _PIECES_A_THREAD * (settings.thread_count() - 1)))


def rectangular_entries(x_rows: int, y_rows: int, time: float) -> Cut:
    """Each part of Y packs X again, so those parts are long unless X is short. With no y_rows, Y stays whole."""
    if time < 2 * _PIECE or (threads := settings.thread_count()) == 1:
        return WHOLE
    pieces, (least_x, least_y) = (
        min(int(time / _PIECE), _PIECES_A_THREAD * threads),
        (32, 256) if x_rows > 48 else (16, 32),
    )
    y_parts = max(1, min(pieces, y_rows // least_y))
    x_parts = max(1, min(math.ceil(pieces / y_parts), (x_rows + 15) // least_x))
    return x_parts - x_parts % threads if x_parts > threads else x_parts, y_parts
