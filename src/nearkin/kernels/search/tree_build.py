"""Construction of a kd-tree over embedded rows.

A node is a range of rows in tree order, with a tight bounding box. The root is node 0, and siblings are consecutive.
Threads take node numbers from one counter, so the numbering varies from run to run, but the tree does not.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, int64, jit_kernel
from nearkin.kernels.metrics.base import Metric, embed_row
from nearkin.kernels.simd.packing import get_embedding_size
from nearkin.kernels.simd.vectors import (
    add_atomically,
    convert_dtype,
    extract_lane,
    load_like,
    make_four_zeros,
    store_vector,
)

MIN_NODE_SIZE = 4  # the minimum number of rows in a node: `sum_terms_to_four_points` reads four
LEAF_SIZE = 64  # the search does not descend into a node with at most this many rows; empirical
_MAX_IMBALANCE = 32  # a midpoint split is rejected if one child has less than 1/32 of the rows; empirical
_STACK_CAPACITY = 64  # the smaller child is split first, so the stack holds at most log2(row_count) nodes
# The columns of a node's record.
START, STOP, CHILDREN, AXIS = range(4)


class TreeArrays(NamedTuple):
    """A kd-tree as flat arrays."""

    points: Array  # in tree order; padded to a multiple of 4 columns, the last of which has the bits of the row index
    point_bits: Array  # a view of `points` as integers
    nodes: Array  # int32 [node, (START, STOP, CHILDREN, AXIS)]; CHILDREN is the left child, or 0 in a leaf
    boxes: Array  # [node, (lower, upper), column], in the dtype of `points`


@jit_kernel
def embed_points(metric: Metric, data: Array, start: int, stop: int, as_queries: bool, tree: TreeArrays) -> None:
    """Write the embeddings of `data[start:stop]` to `tree.points`, with each row's index in the last column."""
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    points = tree.points
    for row_index in range(start, stop):
        embed_row(metric, data, row_index, as_queries, embedding)
        for column in range(0, points.shape[1], 4):
            values = load_like(make_four_zeros(np.float64), embedding, column)
            store_vector(points, row_index * points.shape[1] + column, convert_dtype(values, points))
        tree.point_bits[row_index, -1] = row_index


@device_function
def _fit_box(tree: TreeArrays, node: int, start: int, stop: int) -> int:
    """Store the bounding box of the points from `start` to `stop` as that of `node`. Return its widest column."""
    stride = tree.points.shape[1]
    column_count = tree.boxes.shape[2]
    axis = 0
    max_extent = -1.0
    for first_column in range(0, column_count, 4):
        first_point = load_like(make_four_zeros(tree.points), tree.points, start * stride + first_column)
        low = high = back_low = back_high = first_point
        # Iterate from both ends, for two independent dependency chains.
        for step in range((stop - start + 1) // 2):
            front = load_like(low, tree.points, (start + step) * stride + first_column)
            back = load_like(low, tree.points, (stop - 1 - step) * stride + first_column)
            low = min(low, front)
            high = max(high, front)
            back_low = min(back_low, back)
            back_high = max(back_high, back)
        low = min(low, back_low)
        high = max(high, back_high)
        for column in range(first_column, min(first_column + 4, column_count)):
            lower_bound = extract_lane(low, column - first_column)
            upper_bound = extract_lane(high, column - first_column)
            tree.boxes[node, 0, column] = lower_bound
            tree.boxes[node, 1, column] = upper_bound
            if np.float64(upper_bound) - lower_bound > max_extent:
                axis = column
                max_extent = np.float64(upper_bound) - lower_bound
    return axis


@device_function
def _partition_points(points: Array, start: int, stop: int, axis: int, threshold: float) -> int:
    """Move the points below `threshold` on `axis` to the front, without branching. Return their stop index."""
    stride = points.shape[1]
    prototype = make_four_zeros(points)
    boundary = start * stride
    for offset in range(start * stride, stop * stride, stride):
        is_below = load_like(threshold, points, offset + axis) < threshold
        column = 0
        while column < stride:
            current_values = load_like(prototype, points, offset + column)
            boundary_values = load_like(prototype, points, boundary + column)
            store_vector(points, offset + column, boundary_values)
            store_vector(points, boundary + column, current_values)
            column += 4
        boundary += stride * is_below
    return boundary // stride


@device_function
def _split_node(tree: TreeArrays, node: int, child: int) -> None:
    """Split `node` at the midpoint of its widest column, into the nodes `child` and `child + 1`."""
    points = tree.points
    start, stop, axis = _read_node(tree, node)
    low = tree.boxes[node, 0, axis]
    high = tree.boxes[node, 1, axis]
    row_count = stop - start
    split = _partition_points(points, start, stop, axis, np.float64(low) / 2 + np.float64(high) / 2)
    smaller_count = min(split - start, stop - split)
    if _MAX_IMBALANCE * smaller_count < row_count or smaller_count < MIN_NODE_SIZE:
        # Skewed values would make the tree deep, so split at the median of three instead.
        first_quartile = points[start + row_count // 4, axis]
        middle_value = points[start + row_count // 2, axis]
        last_quartile = points[stop - row_count // 4, axis]
        lower_value = min(first_quartile, middle_value)
        median = np.float64(max(lower_value, min(max(first_quartile, middle_value), last_quartile)))
        split = _partition_points(points, start, stop, axis, median)
        if 4 * (split - start) < row_count:  # rows equal to the median may go to either child
            ties_stop = _partition_points(points, split, stop, axis, math.nextafter(median, np.inf))
            split = min(ties_stop, start + row_count // 2)
    split = min(max(split, start + MIN_NODE_SIZE), stop - MIN_NODE_SIZE)
    _initialize_node(tree, child, start, split)
    _initialize_node(tree, child + 1, split, stop)
    tree.nodes[node, CHILDREN] = child


@device_function
def _read_node(tree: TreeArrays, node: int) -> tuple[int, int, int]:
    """Return the start, the stop and the widest column of `node`."""
    node_fields = tree.nodes[node]
    return int64(node_fields[START]), int64(node_fields[STOP]), int64(node_fields[AXIS])


@device_function
def _initialize_node(tree: TreeArrays, node: int, start: int, stop: int) -> None:
    """Make `node` a leaf over the points from `start` to `stop`."""
    node_fields = tree.nodes[node]
    node_fields[START] = start
    node_fields[STOP] = stop
    node_fields[CHILDREN] = 0
    node_fields[AXIS] = _fit_box(tree, node, start, stop)


@jit_kernel
def grow_subtree(tree: TreeArrays, node: int, leaf_size: int, is_single_split: bool, node_count: Array) -> int:
    """Split `node` down to `leaf_size`, or only once with `is_single_split`. Return the number of levels below it.

    `node_count[0]` counts the nodes. Once it exceeds the capacity of `tree`, the subtree is left incomplete, and a call
    with a larger capacity continues it.
    """
    if node == 0 and not tree.nodes[node, STOP]:
        _initialize_node(tree, node, node, len(tree.points))
    stack = np.empty((_STACK_CAPACITY, 2), np.int64)  # (node, depth)
    stack[0, 0] = node
    stack[0, 1] = 0
    stack_size = 1
    max_depth = 0
    while stack_size:
        stack_size -= 1
        node = stack[stack_size, 0]
        depth = stack[stack_size, 1]
        start, stop, _ = _read_node(tree, node)
        max_depth = max(max_depth, depth)
        is_splittable = stop - start > max(leaf_size, 2 * MIN_NODE_SIZE - 1)
        if is_splittable and not (is_single_split and depth):
            child = int64(tree.nodes[node, CHILDREN])
            if not child:
                child = add_atomically(node_count, 2)
                if child + 2 > len(tree.nodes):
                    break
                _split_node(tree, node, child)
            is_right_larger = 2 * tree.nodes[child, STOP] < start + stop
            stack[stack_size, 0] = child + is_right_larger
            stack[stack_size + 1, 0] = child + 1 - is_right_larger
            stack[stack_size, 1] = stack[stack_size + 1, 1] = depth + 1
            stack_size += 2
    return max_depth
