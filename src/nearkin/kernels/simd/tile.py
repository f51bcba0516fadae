"""The distance tile: `TILE_HEIGHT` packed queries against one panel of rows, all in registers.

A panel stores its rows interleaved word by word, one row in each lane. A word is four int8
columns, two int16 columns, 32 bits or one float. The tile's score for a pair is

    int8, int16   half the squared distance, minus 0 to 1 (packing.py supplies the biases)
    bits          the number of bits that differ
    floats        the metric's total of terms over direct differences
"""

from collections.abc import Callable
from itertools import chain, product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.jit.arrays import emit_elements, emit_field, emit_range_check
from nearkin.kernels.jit.decorators import define_intrinsic, inline_function
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH, PROCESSOR, TILE_HEIGHT, Processor
from nearkin.kernels.metrics.base import Metric, add_term
from nearkin.kernels.simd.vector_type import (
    I32,
    I64,
    Vector,
    emit_bitmask,
    emit_call,
    emit_compare,
    emit_min,
    emit_pointer,
    emit_shuffle,
    emit_splat,
    get_type_suffix,
)


class TileStep(NamedTuple):
    """The body of the tile's inner loop, which adds the terms of `word_count` words to a vector of totals."""

    emit_ir: Callable[..., Any]  # (builder, totals, row_words, query_words, and so on for each word) -> totals
    word_count: int = 1


def _create_int8_pair_step(processor: Processor) -> TileStep:
    """Multiply two words of 7-bit codes: five instructions for eight columns, where int16 takes eight."""
    byte_type = ir.VectorType(ir.IntType(8), 4 * processor.lanes)
    pair_type = ir.VectorType(ir.IntType(16), 2 * processor.lanes)

    def emit_ir(builder: Any, totals: Any, *words: Any) -> Any:
        codes = [builder.bitcast(word, byte_type) for word in words]
        first_sums = emit_call(builder, processor.int8_pairs, pair_type, *codes[:2])
        second_sums = emit_call(builder, processor.int8_pairs, pair_type, *codes[2:])
        ones = ir.Constant(pair_type, [1] * pair_type.count)
        sums = emit_call(builder, processor.int16_pairs, totals.type, builder.add(first_sums, second_sums), ones)
        return builder.add(totals, sums)

    return TileStep(emit_ir, processor.int8_words_per_step)


def create_integer_dot(processor: Processor, bit_width: int) -> TileStep:
    """Return the step that adds, to each lane, the dot product of the `bit_width`-bit integers in its words."""
    if bit_width == 8 and processor.int8_pairs and not processor.is_emulated:
        return _create_int8_pair_step(processor)
    values_per_word = 32 // bit_width
    lane_count = processor.lanes
    narrow_type = ir.VectorType(ir.IntType(bit_width), lane_count * values_per_word)
    dot_intrinsic = ""
    pair_intrinsic = ""
    if not processor.is_emulated:
        dot_intrinsic = processor.int8_dot if bit_width == 8 else processor.int16_dot
        pair_intrinsic = processor.int16_pairs if bit_width == 16 else ""
    are_rows_unsigned = bit_width == 8 and processor.int8_offset > 0

    def emit_ir(builder: Any, totals: Any, row_words: Any, query_words: Any) -> Any:
        if ".x86." in dot_intrinsic:  # LLVM upgrades these operands in the versions that want narrow ones
            return emit_call(builder, dot_intrinsic, totals.type, totals, row_words, query_words)
        row_words = builder.bitcast(row_words, narrow_type)
        query_words = builder.bitcast(query_words, narrow_type)
        if dot_intrinsic:
            return emit_call(builder, dot_intrinsic, totals.type, totals, row_words, query_words)
        if pair_intrinsic:
            return builder.add(totals, emit_call(builder, pair_intrinsic, totals.type, row_words, query_words))
        wide_type = ir.VectorType(I32, narrow_type.count)
        extend_rows = builder.zext if are_rows_unsigned else builder.sext
        products = builder.mul(extend_rows(row_words, wide_type), builder.sext(query_words, wide_type))
        partial_sums = [
            emit_shuffle(builder, products, products, range(i, wide_type.count, values_per_word))
            for i in range(values_per_word)
        ]
        while len(partial_sums) > 1:
            partial_sums = [
                builder.add(left, right) for left, right in zip(partial_sums[::2], partial_sums[1::2], strict=True)
            ]
        return builder.add(totals, partial_sums[0])

    return TileStep(emit_ir)


def _add_differing_bits(builder: Any, totals: Any, row_words: Any, query_words: Any) -> Any:
    """Add to each lane the Hamming distance between its word and the query's."""
    counts = emit_call(
        builder, f"llvm.ctpop.{get_type_suffix(totals.type)}", totals.type, builder.xor(row_words, query_words)
    )
    return builder.add(totals, counts)


def emit_tile(
    builder: Any,
    processor: Processor,
    word_type: Any,
    step: TileStep,
    pointers: list[Any],
    word_count: Any,
    height: int = TILE_HEIGHT,
) -> Any:
    """Emit a tile over `word_count` words of `height` queries and one panel.

    `pointers` are the queries, their biases, the panel, its biases and the scores, optionally followed by limits and
    masks. With limits, a query's scores are stored only if one of them is within its limit. The result then has a
    bit set for each such query, whose entry of `masks` has a bit set for each such score.
    """
    queries, query_biases, panel, panel_biases, scores, *bound_pointers = pointers
    lane_count = processor.lanes // (2 if isinstance(word_type, ir.DoubleType) else 1)
    vector_type = ir.VectorType(word_type, lane_count)
    width = processor.width
    queries = builder.bitcast(queries, word_type.as_pointer())
    panel = builder.bitcast(panel, word_type.as_pointer())

    def emit_vector_pointer(base: Any, offset: Any) -> Any:
        return emit_pointer(builder, base, I64(offset) if isinstance(offset, int) else offset, vector_type)

    def emit_broadcast_load(base: Any, offset: Any) -> Any:
        return emit_splat(builder, builder.load(builder.gep(base, [offset]), align=1), lane_count)

    def emit_word_loop(offsets: range, totals_by_query: dict[int, list[Any]]) -> None:
        with cgutils.for_range_slice(builder, I64(0), word_count, I64(step.word_count)) as (first_word, _):
            word_indices = [builder.add(first_word, I64(index)) for index in range(step.word_count)]
            word_pointers = [builder.gep(panel, [builder.mul(index, I64(width))]) for index in word_indices]
            row_vectors = [
                [builder.load(emit_vector_pointer(pointer, offset), align=1) for pointer in word_pointers]
                for offset in offsets
            ]
            for query_slot, query_totals in totals_by_query.items():
                query = builder.gep(queries, [builder.mul(word_count, I64(query_slot))])
                query_words = [emit_broadcast_load(query, index) for index in word_indices]
                for total, row_words in zip(query_totals, row_vectors, strict=True):
                    operands = chain.from_iterable(zip(row_words, query_words, strict=True))
                    builder.store(step.emit_ir(builder, builder.load(total), *operands), total)

    hit_mask = I64(0)
    for first_lane in range(0, width, lane_count * processor.tile_vector_count):  # float64 takes two iterations
        offsets = range(first_lane, first_lane + lane_count * processor.tile_vector_count, lane_count)
        totals = [[cgutils.alloca_once(builder, vector_type) for _ in offsets] for _ in range(height)]
        for query_slot, vector_index in product(range(height), range(processor.tile_vector_count)):
            initial_total = ir.Constant(vector_type, None)
            if word_type == I32:
                bias = builder.load(emit_vector_pointer(panel_biases, offsets[vector_index]), align=1)
                initial_total = builder.add(bias, emit_broadcast_load(query_biases, I64(query_slot)))
            builder.store(initial_total, totals[query_slot][vector_index])
        builder.assume(builder.icmp_signed(">", word_count, I64(0)))
        # A step of several words needs more registers for its operands, so it takes the queries in several passes.
        pass_height = TILE_HEIGHT // step.word_count
        for first_slot in range(0, height, pass_height):
            query_slots = range(first_slot, min(first_slot + pass_height, height))
            emit_word_loop(offsets, {query_slot: totals[query_slot] for query_slot in query_slots})

        def emit_store_scores(query_slot: int, score_vectors: list[Any], offsets: range = offsets) -> None:
            for offset, score_vector in zip(offsets, score_vectors, strict=True):
                builder.store(score_vector, emit_vector_pointer(scores, query_slot * width + offset), align=1)

        for query_slot in range(height):
            score_vectors = [builder.load(total) for total in totals[query_slot]]
            if not bound_pointers:
                emit_store_scores(query_slot, score_vectors)
                continue
            limits, masks = bound_pointers
            limit = emit_broadcast_load(limits, I64(query_slot))
            min_scores = score_vectors[0]
            for score_vector in score_vectors[1:]:
                min_scores = emit_min(builder, min_scores, score_vector)
            is_hit = builder.icmp_unsigned(
                "!=", emit_bitmask(builder, emit_compare(builder, "<=", min_scores, limit)), I64(0)
            )
            with builder.if_then(is_hit, likely=False):
                emit_store_scores(query_slot, score_vectors)
                mask_pointer = builder.gep(masks, [I64(query_slot)])
                has_earlier_hit = builder.trunc(builder.lshr(hit_mask, I64(query_slot)), ir.IntType(1))
                mask = builder.select(has_earlier_hit, builder.load(mask_pointer), I64(0))
                for offset, score_vector in zip(offsets, score_vectors, strict=True):
                    lane_mask = emit_bitmask(builder, emit_compare(builder, "<=", score_vector, limit))
                    mask = builder.or_(mask, builder.shl(lane_mask, I64(offset)))
                builder.store(mask, mask_pointer)
            hit_mask = builder.or_(hit_mask, builder.shl(builder.zext(is_hit, I64), I64(query_slot)))
    return hit_mask


@inline_function
def _add_float_term(metric: Metric, totals: Any, row_words: Any, query_words: Any) -> Any:
    return add_term(metric, totals, row_words - query_words)


def _create_step(context: Any, metric_type: Any, metric: Any, dtype: Any) -> TileStep:
    """Return the tile's inner step for words of `dtype`."""
    if dtype == types.uint32:
        return TileStep(_add_differing_bits)
    if isinstance(dtype, types.Integer):
        return create_integer_dot(PROCESSOR, dtype.bitwidth)
    vector_type = Vector(dtype, LANE_COUNT * 32 // dtype.bitwidth)
    function = context.typing_context.resolve_value_type(_add_float_term)
    signature = function.get_call_type(context.typing_context, (metric_type, vector_type, vector_type, vector_type), {})
    return TileStep(lambda builder, *vectors: context.get_function(function, signature)(builder, (metric, *vectors)))


def _define_tile(height: int) -> Any:
    """Define the tile intrinsic for `height` queries."""

    @define_intrinsic
    def compute_scores(
        _: Any, metric: Any, queries: Any, first_query: Any, panels: Any, panel_index: Any, scores: Any, bounds: Any
    ) -> Any:
        """Score `height` queries from `first_query` on against one panel, into `scores[height, PANEL_WIDTH]`.

        `queries` and `panels` are `PackedWords`. `bounds` is () or (limits, masks): see `emit_tile`.
        """

        def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def emit_member(tuple_type: Any, value: Any, field: int, offset: Any, count: Any) -> Any:
                array = builder.extract_value(value, field)
                return emit_elements(context, builder, tuple_type[field], array, offset, count)

            _, query_arrays, query_start, panel_arrays, panel_number, score_array, bound_arrays = values
            dtype = queries[0].dtype
            shape = emit_field(context, builder, queries[0], builder.extract_value(query_arrays, 0), "shape")
            stride = builder.extract_value(shape, 1)
            panel_start = builder.mul(panel_number, I64(PANEL_WIDTH))
            query_offset = builder.mul(query_start, stride)
            panel_offset = builder.mul(panel_start, stride)
            pointers = [
                emit_member(queries, query_arrays, 0, query_offset, builder.mul(I64(height), stride)),
                emit_member(queries, query_arrays, 1, query_start, height),
                emit_member(panels, panel_arrays, 0, panel_offset, builder.mul(I64(PANEL_WIDTH), stride)),
                emit_member(panels, panel_arrays, 1, panel_start, PANEL_WIDTH),
                emit_elements(context, builder, scores, score_array, I64(0), height * PANEL_WIDTH),
            ]
            if len(bounds):
                pointers.append(emit_member(bounds, bound_arrays, 0, query_start, height))
                pointers.append(emit_member(bounds, bound_arrays, 1, I64(0), height))
            word_count = builder.udiv(stride, I64(max(1, 32 // dtype.bitwidth)))
            step = _create_step(context, metric, values[0], dtype)
            return emit_tile(
                builder, PROCESSOR, context.get_value_type(scores.dtype), step, pointers, word_count, height
            )

        return types.int64(metric, queries, types.intp, panels, types.intp, scores, bounds), emit_ir

    return compute_scores


compute_tile = _define_tile(TILE_HEIGHT)
compute_pair_tile = _define_tile(2)  # for the last few queries


@define_intrinsic
def gather_panel(_: Any, words: Any, row_indices: Any, start_index: Any, panels: Any, panel_index: Any) -> Any:
    """Transpose the `PANEL_WIDTH` rows `words[row_indices[start_index:]]` into the panel `panel_index`.

    It reads whole vectors, so `words` needs `LANE_COUNT` words of padding after its last row.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word_type = ir.IntType(max(32, words.dtype.bitwidth))
        lane_count = LANE_COUNT * 32 // word_type.width
        vector_type = ir.VectorType(word_type, lane_count)
        stride = builder.extract_value(emit_field(context, builder, words, values[0], "shape"), 1)
        values_per_word = I64(word_type.width // words.dtype.bitwidth)
        row_word_count = builder.udiv(stride, values_per_word)
        source = builder.bitcast(emit_field(context, builder, words, values[0], "data"), word_type.as_pointer())
        total_word_count = builder.udiv(emit_field(context, builder, words, values[0], "nitems"), values_per_word)
        words_read = builder.and_(builder.add(row_word_count, I64(lane_count - 1)), I64(-lane_count))
        index_pointer = emit_elements(context, builder, row_indices, values[1], values[2], PANEL_WIDTH)
        panel_size = builder.mul(I64(PANEL_WIDTH), stride)
        target = emit_elements(context, builder, panels, values[3], builder.mul(values[4], panel_size), panel_size)
        target = builder.bitcast(target, word_type.as_pointer())
        low_shuffle = [i // 2 + i % 2 * lane_count for i in range(lane_count)]
        high_shuffle = [i + lane_count // 2 for i in low_shuffle]
        with cgutils.for_range_slice(builder, I64(0), I64(PANEL_WIDTH), I64(lane_count)) as (first_lane, _):
            source_rows = [
                builder.load(builder.gep(index_pointer, [builder.add(first_lane, I64(i))])) for i in range(lane_count)
            ]
            offsets = [builder.mul(builder.sext(row_index, I64), row_word_count) for row_index in source_rows]
            for offset in offsets:
                emit_range_check(context, builder, offset, words_read, total_word_count)
            row_pointers = [builder.gep(source, [offset]) for offset in offsets]
            with cgutils.for_range_slice(builder, I64(0), row_word_count, I64(lane_count)) as (first_word, _):
                block = [
                    builder.load(emit_pointer(builder, start, first_word, vector_type), align=1)
                    for start in row_pointers
                ]
                for _ in range(lane_count.bit_length() - 1):  # log2(lanes) perfect shuffles transpose a square
                    pairs = zip(block[: lane_count // 2], block[lane_count // 2 :], strict=True)
                    block = [
                        emit_shuffle(builder, left, right, shuffle)
                        for left, right in pairs
                        for shuffle in (low_shuffle, high_shuffle)
                    ]
                for i, transposed_words in enumerate(block):
                    word_index = builder.add(first_word, I64(i))
                    with builder.if_then(builder.icmp_signed("<", word_index, row_word_count)):
                        offset = builder.add(builder.mul(word_index, I64(PANEL_WIDTH)), first_lane)
                        builder.store(transposed_words, emit_pointer(builder, target, offset, vector_type), align=1)

    return types.void(words, row_indices, types.intp, panels, types.intp), emit_ir
