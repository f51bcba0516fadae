"""Scalar quantization of rows into packed words, with bounds on the quantization error.

docs/exactness.md derives the biases and the bounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, dispatch_by_type, inline_function, int64, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH, PROCESSOR
from nearkin.kernels.metrics.base import (
    Metric,
    bound_embedding_error,
    embed_row,
    from_norm,
    get_embedded_width,
    to_norm,
)
from nearkin.kernels.simd.blocks import load_block_column
from nearkin.kernels.simd.tile import gather_panel
from nearkin.kernels.simd.vectors import (
    add_square,
    convert_dtype,
    load_vector,
    make_zeros,
    prefetch_row,
    reduce_max,
    reduce_sum,
    store_first,
    store_vector,
    to_bitmask,
)

_INT8_OFFSET = PROCESSOR.int8_offset
FLOAT32_MAX = float(np.finfo(np.float32).max)
_SCALING_ERROR = 2.0**-30  # bounds the float64 error of scaling one value to the integer range
_FLOAT32_MARGIN = 1.00001  # keeps an error an upper bound after it is rounded to float32
_MAX_UNTRIMMED_ROWS = 16  # with so few rows, the extreme values are not treated as outliers; empirical
_PREFETCH_ROWS = 16  # empirical
_FLOAT32_CONVERSION_ERROR = 2.0**-23  # relative, for both rows of a pair
PADDING_ELEMENTS = 4 * LANE_COUNT  # elements that `gather_panel` may read past the last row


class ScalarQuantizer(NamedTuple):
    """Maps a value to `(value - origin) * scale`, clipped to [-M, M - 1] and rounded to the packed dtype."""

    origin: Array  # padded with zeros to whole vectors
    scale: float
    half_range: float  # M in docs/exactness.md
    word_prototype: Array  # empty: its dtype is that of the packed values, and selects the generated code
    score_prototype: Array  # empty: its dtype is that of the tile's scores
    stride: int  # elements in a packed row
    relative_error: float  # bounds the relative error of a distance, from the tile or the exact routine
    absolute_error: float  # bounds the absolute error of a distance, from underflow
    max_norm: float = math.inf  # integer codes only: a longer scaled row is projected onto the ball of this radius


class PackedWords(NamedTuple):
    """Quantized rows, and the bias that each row adds to its integer scores."""

    words: Array  # [rows, stride], row by row or panel by panel
    biases: Array


@device_function
def get_embedding_size(metric: Metric, column_count: int) -> int:
    """Return the buffer size for an embedded row: whole vectors of any word, plus one for the metric's own use."""
    return ((get_embedded_width(metric, column_count) + 63) & -64) + LANE_COUNT


@jit_kernel
def measure_ranges(metric: Metric, data: Array, lower_bounds: Array, negated_upper_bounds: Array) -> bool:
    """Write each embedded column's second lowest value, and its second highest value negated.

    Up to `_MAX_UNTRIMMED_ROWS` rows, write the extremes instead. Return whether all values are integers.
    """
    embedded_width = get_embedded_width(metric, data.shape[1])
    embedding_size = get_embedding_size(metric, data.shape[1])
    embedding = np.zeros(embedding_size)
    # Four sections: the lowest and second lowest values, then the same for the negated values.
    extremes = np.full(4 * embedding_size, np.inf)
    fractions = make_zeros(np.float64)
    for row_index in range(len(data)):
        embed_row(metric, data, row_index, False, embedding)
        for column in range(0, embedded_width, LANE_COUNT):
            values = load_vector(embedding, column)
            fractions += abs(values - np.rint(values))
            for offset in (column, column + 2 * embedding_size):
                lowest = load_vector(extremes, offset)
                second_lowest = load_vector(extremes, offset + embedding_size)
                store_vector(extremes, offset + embedding_size, min(second_lowest, max(lowest, values)))
                store_vector(extremes, offset, min(lowest, values))
                values = 0 - values
    rank_offset = embedding_size if len(data) > _MAX_UNTRIMMED_ROWS else 0
    for column in range(embedded_width):
        lower_bounds[column] = extremes[rank_offset + column]
        negated_upper_bounds[column] = extremes[rank_offset + 2 * embedding_size + column]
    return reduce_sum(fractions) == 0


@inline_function
def _quantize_vector(
    quantizer: ScalarQuantizer, values: Any, linear_coefficient: float, totals: Any
) -> tuple[Any, Any]:
    """Return the codes of scaled `values`, and the new `totals`: (bias, squared rounding error, clipping error)."""
    bias, squared_error, clipping_error = totals
    clipped = min(max(values, -quantizer.half_range), quantizer.half_range - 1)
    rounded = np.rint(clipped)
    bias = bias + rounded * (rounded + linear_coefficient)
    squared_error = add_square(squared_error, clipped - rounded)
    clipping_error = clipping_error + abs(values - clipped)
    return convert_dtype(rounded, np.int32), (bias, squared_error, clipping_error)


def _pack_integers(
    quantizer: ScalarQuantizer, embedding: Array, is_query: bool, words: Array, row_index: int
) -> tuple[int, float, float]:
    """Implement `pack_row` for int8 and int16 words."""
    code_offset = _INT8_OFFSET if words.itemsize == 1 else 0
    linear_coefficient = 2.0 * code_offset if is_query else 2.0
    scale = quantizer.scale
    projection_error = 0.0
    if quantizer.max_norm < np.inf:
        squares = make_zeros(np.float64)
        for column in range(0, quantizer.stride, LANE_COUNT):
            squares = add_square(squares, load_vector(embedding, column) - load_vector(quantizer.origin, column))
        norm = math.sqrt(reduce_sum(squares))
        if norm * scale > quantizer.max_norm:
            projection_error = norm * scale - quantizer.max_norm
            scale = quantizer.max_norm / norm
    totals = make_zeros(np.float64), make_zeros(np.float64), make_zeros(np.float64)
    for column in range(0, quantizer.stride, LANE_COUNT):
        centered = load_vector(embedding, column) - load_vector(quantizer.origin, column)
        codes, totals = _quantize_vector(quantizer, centered * scale, linear_coefficient, totals)
        codes = -1 - codes if is_query else codes + code_offset
        store_first(
            words, row_index * quantizer.stride + column, convert_dtype(codes, words), quantizer.stride - column
        )
    bias, squared_error, clipping_error = totals
    row_bias = (int64(reduce_sum(bias)) >> 1) + (code_offset * quantizer.stride if is_query else 0)
    rounding_error = math.sqrt(reduce_sum(squared_error)) + quantizer.stride * _SCALING_ERROR
    return row_bias, rounding_error, reduce_sum(clipping_error) if to_bitmask(clipping_error > 0) else projection_error


def _pack_floats(
    quantizer: ScalarQuantizer, embedding: Array, is_query: bool, words: Array, row_index: int
) -> tuple[int, float, float]:
    """Implement `pack_row` for float32 and float64 words, which have no bias."""
    magnitudes = make_zeros(np.float64)
    clipping_error = make_zeros(np.float64)
    for column in range(0, quantizer.stride, LANE_COUNT):
        values = (load_vector(embedding, column) - load_vector(quantizer.origin, column)) * quantizer.scale
        clipped = min(max(values, -quantizer.half_range), quantizer.half_range)
        clipping_error += abs(values - clipped)
        magnitudes += abs(clipped)
        store_first(
            words, row_index * quantizer.stride + column, convert_dtype(clipped, words), quantizer.stride - column
        )
    # 1.01 is a safety margin. A float64 quantizer scales by a power of two, which is exact.
    rounding_error = reduce_sum(magnitudes) * _FLOAT32_CONVERSION_ERROR * 1.01 if words.itemsize == 4 else 0.0
    return 0, rounding_error, reduce_sum(clipping_error) if to_bitmask(clipping_error > 0) else 0.0


def _pack_bits(
    quantizer: ScalarQuantizer, embedding: Array, is_query: bool, words: Array, row_index: int
) -> tuple[int, float, float]:
    """Implement `pack_row` for bits. A row with values other than 0 and 1 is reported as clipped."""
    non_binary_mask = 0
    for word_index in range(quantizer.stride):
        word = 0
        for bit in range(0, 32, LANE_COUNT):
            values = load_vector(embedding, 32 * word_index + bit)
            word |= to_bitmask(values != 0) << bit
            non_binary_mask |= to_bitmask(values * (values - 1) != 0)
        words[row_index, word_index] = word
    return 0, 0.0, 32.0 * quantizer.stride if non_binary_mask else 0.0


@dispatch_by_type
def pack_row(quantizer: Any, embedding: Any, is_query: Any, words: Any, row_index: Any) -> Any:
    """Pack `embedding` into `words[row_index]`. Return its bias, its rounding error and its clipping error."""
    if words.dtype == types.uint32:
        return _pack_bits
    return _pack_integers if isinstance(words.dtype, types.Integer) else _pack_floats


@dispatch_by_type
def is_quantized(words: Any) -> Any:
    """Return whether `words` holds integer codes.

    A score is then half a squared distance, and each row has its own rounding error.
    """
    is_integer_code = words.dtype in (types.int8, types.int16)
    return lambda words: is_integer_code


@dispatch_by_type
def estimate_distances(quantizer: Any, scores: Any) -> Any:
    """Convert a vector of `scores` to float32 Euclidean distances, in the quantizer's units."""
    float_dtype = np.float64 if scores.dtype == types.float64 else np.float32
    factor = 2 if scores.dtype == types.int32 else 1
    return lambda quantizer, scores: convert_dtype(
        min(np.sqrt(max(convert_dtype(scores, float_dtype), 0) * factor), FLOAT32_MAX), np.float32
    )


@inline_function
def to_distance_bound(metric: Metric, quantizer: ScalarQuantizer, score: Any) -> Any:
    """Return an upper bound on the distance between two packed rows with this `score`."""
    total = convert_dtype(score, np.float64)
    if is_quantized(quantizer.word_prototype):
        total = total * 2 + 2  # an integer score is half the squared distance, minus 0 to 1
    return to_norm(metric, total) * (1 + quantizer.relative_error) + quantizer.absolute_error


@dispatch_by_type
def get_max_score(scores: Any) -> Any:
    """Return the largest value of the dtype of `scores`, which no pair exceeds."""
    max_score = np.int32(2**31 - 1) if scores.dtype == types.int32 else np.dtype(scores.dtype.name).type(np.inf)
    return lambda scores: max_score


@inline_function
def to_score_limit(metric: Metric, quantizer: ScalarQuantizer, distance: float) -> Any:
    """Return the highest score of two packed rows that are at most `distance` apart."""
    total = from_norm(metric, distance * (1 + quantizer.relative_error) + quantizer.absolute_error)
    limit = total / 2 if is_quantized(quantizer.word_prototype) else total
    return convert_dtype(min(limit, get_max_score(quantizer.score_prototype)), quantizer.score_prototype)


@jit_kernel
def pack_rows(
    metric: Metric,
    quantizer: ScalarQuantizer,
    data: Array,
    in_panels: bool,
    packed: PackedWords,
    quantization_errors: Array,
    clipped_masks: Array,
) -> float:
    """Pack `data` row by row or, with `in_panels`, in panels. The last panel is padded with the last row.

    Write each row's total error to `quantization_errors`, unless that is empty, and set a bit in `clipped_masks` for
    each clipped row. Return the largest rounding error that a query's own error does not cover.
    """
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    if in_panels:
        # A buffer for the rows of one panel, before they are transposed.
        buffer_row_count = PANEL_WIDTH + PADDING_ELEMENTS // quantizer.stride + 1
        words = np.zeros((buffer_row_count, quantizer.stride), quantizer.word_prototype.dtype)
    else:
        words = packed.words
    lane_indices = np.empty(PANEL_WIDTH, np.int32)
    for lane in range(PANEL_WIDTH):
        lane_indices[lane] = lane
    max_rounding_error = 0.0
    for panel_index in range((len(data) + PANEL_WIDTH - 1) // PANEL_WIDTH):
        clipped_mask = 0
        for lane in range(PANEL_WIDTH):
            row_index = panel_index * PANEL_WIDTH + lane
            prefetch_row(data, row_index + _PREFETCH_ROWS)
            embed_row(metric, data, min(row_index, len(data) - 1), False, embedding)
            target_row = lane if in_panels else row_index
            packed.biases[row_index], rounding_error, clipping_error = pack_row(
                quantizer, embedding, False, words, target_row
            )
            clipped_mask |= int64(clipping_error > 0) << lane
            max_rounding_error = max(max_rounding_error, rounding_error)
            if len(quantization_errors):
                embedding_error = bound_embedding_error(metric, embedding, data.shape[1]) * quantizer.scale
                quantization_errors[row_index] = (rounding_error + clipping_error + embedding_error) * _FLOAT32_MARGIN
        clipped_masks[panel_index] = clipped_mask
        if in_panels:
            gather_panel(words, lane_indices, 0, packed.words, panel_index)
    return max_rounding_error if is_quantized(words) else 0.0


@jit_kernel
def pack_narrow_rows(
    quantizer: ScalarQuantizer,
    data: Array,
    panels: Array,
    biases: Array,
    quantization_errors: Array,
    clipped_masks: Array,
) -> float:
    """Pack as `pack_rows` does, into integer `panels` viewed as int32, for rows that are their own embedding.

    `quantizer.max_norm` must be infinite.

    Each lane holds one row, so no lane is idle when there are few columns.
    """
    codes_per_word = 4 // quantizer.word_prototype.itemsize
    code_range = 1 << (8 * quantizer.word_prototype.itemsize)
    code_offset = _INT8_OFFSET if codes_per_word == 4 else 0
    word_count = quantizer.stride // codes_per_word
    max_rounding_error = make_zeros(np.float64)
    for panel_index in range((len(data) + PANEL_WIDTH - 1) // PANEL_WIDTH):
        clipped_mask = 0
        for lane in range(0, PANEL_WIDTH, LANE_COUNT):
            start_row = panel_index * PANEL_WIDTH + lane
            totals = (make_zeros(np.float64), make_zeros(np.float64), make_zeros(np.float64))
            for word_index in range(word_count):
                word = make_zeros(np.int32)
                for code_index in range(codes_per_word - 1, -1, -1):
                    column = word_index * codes_per_word + code_index
                    codes = make_zeros(np.int32)
                    if column < data.shape[1]:
                        centered = load_block_column(data, start_row, column) - quantizer.origin[column]
                        codes, totals = _quantize_vector(quantizer, centered * quantizer.scale, 2.0, totals)
                    word = (word * code_range) | ((codes + code_offset) & (code_range - 1))
                store_vector(panels, (panel_index * word_count + word_index) * PANEL_WIDTH + lane, word)
            bias, squared_error, clipping_error = totals
            rounding_error = np.sqrt(squared_error) + quantizer.stride * _SCALING_ERROR
            # For an integer bias, this rounding is floor(bias / 2).
            store_vector(biases, start_row, convert_dtype(np.rint(bias / 2 - 0.25), np.int32))
            if len(quantization_errors):
                total_error = (rounding_error + clipping_error) * _FLOAT32_MARGIN
                store_vector(quantization_errors, start_row, convert_dtype(total_error, np.float32))
            max_rounding_error = max(max_rounding_error, rounding_error)
            clipped_mask |= to_bitmask(clipping_error > 0) << lane
        clipped_masks[panel_index] = clipped_mask
    return reduce_max(max_rounding_error)
