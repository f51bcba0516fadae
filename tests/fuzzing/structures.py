"""Random data with the structure that real data has, and that independent normal values lack."""

import numpy as np


def draw_size(rng, low, high):
    """Return a log-uniform integer, which half of the time is next to a multiple of a vector's or panel's width."""
    size = int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))
    if rng.random() < 0.5:
        multiple = int(rng.choice([4, 6, 16, 64]))
        size = size // multiple * multiple + int(rng.integers(-1, 2))
    return int(np.clip(size, low, high))


def _make_normal(rng, shape):
    return rng.normal(size=shape)


def _make_clusters(rng, shape):
    centers = rng.normal(size=(draw_size(rng, 1, 100), shape[1]))
    return centers[rng.integers(len(centers), size=shape[0])] + rng.normal(size=shape) * 10 ** rng.uniform(-7, 0)


def _make_trend(rng, shape):
    slopes = np.ones(shape[1]) if rng.random() < 0.5 else rng.normal(size=shape[1])
    return np.linspace(0, 1, shape[0])[:, None] * slopes + rng.normal(size=shape) * rng.choice([0, 0, 1e-9, 1e-3])


def _make_random_walk(rng, shape):
    return rng.normal(size=shape).cumsum(axis=0)


def _make_low_rank(rng, shape):
    rank = int(rng.integers(1, 4))
    return rng.random((shape[0], rank)) @ rng.normal(size=(rank, shape[1]))


def _make_mostly_zeros(rng, shape):
    values = rng.normal(size=shape) if rng.random() < 0.5 else rng.integers(1, 5, shape)
    mask_shape = shape if rng.random() < 0.5 else (shape[0], 1)
    return values * (rng.random(mask_shape) < 10 ** rng.uniform(-3, -0.3))


def _make_integers(rng, shape):
    return rng.integers(0, rng.choice([2, 3, 10, 255, 256, 257, 65_536]), shape)


def _make_one_hot(rng, shape):
    return np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]


def _make_heavy_tails(rng, shape):
    return rng.standard_cauchy(shape) if rng.random() < 0.5 else rng.lognormal(0, rng.uniform(1, 5), shape)


def _make_mixed_columns(rng, shape):
    generators = [_make_normal, _make_trend, _make_mostly_zeros, _make_integers, _make_heavy_tails]
    return np.hstack([generators[rng.integers(len(generators))](rng, (shape[0], 1)) for _ in range(shape[1])])


def _move_rows_to_midrange(rng, data):
    midrange = (data.min(axis=0) + data.max(axis=0)) / 2
    data[rng.integers(len(data), size=draw_size(rng, 1, 50))] = (
        np.floor(midrange) if (data % 1 == 0).all() else midrange
    )
    return data


def _repeat_rows(rng, data):
    return data[rng.integers(draw_size(rng, 1, len(data)), size=len(data))]


def _sort_rows(rng, data):
    return data[np.argsort(np.square(data).sum(axis=1))[:: rng.choice([-1, 1])]]


def _add_outliers(rng, data):
    data[rng.integers(len(data), size=draw_size(rng, 1, 20))] *= 10 ** rng.uniform(1, 12)
    return data


def _add_offset(rng, data):
    return data + 10.0 ** rng.integers(1, 10) * (rng.random(data.shape[1]) < 0.7)


def _scale_columns(rng, data):
    return data * 10 ** (rng.uniform(-1, 1, data.shape[1]) * rng.choice([1, 4, 10]))


def _make_columns_constant(rng, data):
    return np.where(rng.random(data.shape[1]) < 0.5, data[0], data)


_GENERATORS = (
    _make_normal,
    _make_clusters,
    _make_trend,
    _make_random_walk,
    _make_low_rank,
    _make_mostly_zeros,
    _make_integers,
    _make_one_hot,
    _make_heavy_tails,
    _make_mixed_columns,
)
_MODIFIERS = (
    _move_rows_to_midrange,
    _repeat_rows,
    _sort_rows,
    _add_outliers,
    _add_offset,
    _scale_columns,
    _make_columns_constant,
)
_MODIFIER_PROBABILITY = 0.17


def draw_data(rng, row_count, column_count, dtype):
    """Return an array from a random generator, after a random subset of the modifiers."""
    data = _GENERATORS[rng.integers(len(_GENERATORS))](rng, (row_count, column_count)).astype(np.float64)
    for modifier in _MODIFIERS:
        if rng.random() < _MODIFIER_PROBABILITY:
            data = modifier(rng, data)
    if np.dtype(dtype).kind == "u":
        fits_uint8 = (data % 1 == 0).all() and data.min() >= 0 and data.max() < 256
        if not fits_uint8:
            data = np.rint((data - data.min()) / (np.ptp(data) or 1) * 255)
        return data.astype(dtype)
    return np.clip(data, -1e35, 1e35).astype(dtype)


def draw_exponent(rng, data):
    """Return 0, or a power of two that takes float64 `data` to where squares underflow or nearly overflow."""
    magnitudes = abs(data[data != 0])
    if data.dtype != np.float64 or not magnitudes.size or rng.random() > 0.15:
        return 0
    min_exponent = -900 - int(np.frexp(magnitudes.min())[1])  # every difference stays a normal number
    max_exponent = 498 - int(np.frexp(magnitudes.max())[1])  # the limit of 1e150
    return int(rng.choice([min_exponent, max_exponent, rng.integers(min_exponent, max_exponent)]))


def draw_weights(rng, row_count):
    """Return None, or sample weights of which the first is positive."""
    distribution = rng.choice(["none", "none", "counts", "skewed", "sparse"])
    if distribution == "none":
        return None
    weights = rng.integers(1, 5, row_count) if distribution == "counts" else rng.lognormal(0, 4, row_count)
    if distribution == "sparse":
        weights[1:] *= rng.random(row_count - 1) < 0.5
    return weights * rng.choice([1.0, 1.0, 100, 1e-100, 1e100])
