"""Strides that spread consecutive steps evenly over a range, whatever the order of its rows."""

import math

_INVERSE_GOLDEN_RATIO = 0.6180339887498949


def find_coprime_stride(count: int, jitter: float = 0.0) -> int:
    """Return a stride near the golden section of `count`, plus the fraction `jitter`, that visits every index."""
    stride = int(count * (_INVERSE_GOLDEN_RATIO + jitter))
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride
