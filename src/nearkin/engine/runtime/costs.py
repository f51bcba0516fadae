"""The cost model: estimated processor cycles of each operation, and the thresholds that are set in cycles.

In search, the estimates set thread counts and block sizes, and select among methods that give identical results.
In k-means, labels and cluster sums do not depend on them either, but the choice of assignment kernel sets how tight
the estimated losses are that the large-data optimizer reads. Its budgets are in `engine/kmeans/optimize/effort.py`.

Values are empirical unless a comment derives them. `benchmarks/cost_model.py` measures the main ones on the current
processor.

The cost of starting a thread is `nearkin.thread_limits.MIN_CYCLES_PER_THREAD`, since packages that may not import the
engine need it.
"""

import math

from nearkin.kernels.jit.processor import LANE_COUNT, PROCESSOR, TILE_HEIGHT
from nearkin.kernels.search.tree_build import LEAF_SIZE

# Scheduling and compilation

# The longest task of `map_row_blocks`: a few milliseconds, so that threads stay balanced and SIGINT is handled soon.
MAX_TASK_CYCLES = 1e7
# The longest task of a sparse search, whose tasks each convert their queries with SciPy.
MAX_SPARSE_TASK_CYCLES = 10**8
# The cost of compiling the kernels of one search method: a few seconds.
METHOD_COMPILATION_CYCLES = 5e9

# Passes over the input, for each value

RANGE_CHECK_CYCLES_PER_VALUE = 0.5  # checking that it is finite and at most MAX_MAGNITUDE
COPY_AND_CHECK_CYCLES_PER_VALUE = 2  # the same, after converting it into a new array
HASH_CYCLES_PER_VALUE = 2  # adding it to its row's hash

# Distances

# How many columns one element of a packed row holds: the integer dot products take 32 bits at a time.
COLUMNS_PER_WORD = {"bits": 32, "int8": 4, "int16": 2, "float32": 1, "float64": 1}
# The tile's vector instructions for each word, relative to an integer dot product.
_TILE_INSTRUCTIONS_PER_WORD = {"bits": 1.5, "int8": 1, "int16": 1, "float32": 1.3, "float64": 2.6}
if PROCESSOR.int8_pairs:
    _TILE_INSTRUCTIONS_PER_WORD["int8"] = 1.25  # five instructions for two words, against four
_TILE_INSTRUCTIONS_PER_PAIR = 1.5  # initializing a score and comparing it with the query's limit
_VECTOR_INSTRUCTIONS_PER_CYCLE = 2


def estimate_tile_cycles(precision: str, column_count: int) -> float:
    """Return the cycles that the distance tile spends on one pair of a query and a row, at `precision`."""
    word_count = math.ceil(column_count / COLUMNS_PER_WORD[precision])
    if precision == "int8":
        word_count += -word_count % PROCESSOR.int8_words_per_step
    instruction_count = word_count * _TILE_INSTRUCTIONS_PER_WORD[precision] + _TILE_INSTRUCTIONS_PER_PAIR
    return instruction_count / (_VECTOR_INSTRUCTIONS_PER_CYCLE * PROCESSOR.lanes)


def estimate_packing_cycles(column_count: int) -> float:
    """Return the cycles to quantize and pack one row for the tile."""
    narrow_row_cycles = 10 + 2.5 * column_count
    wide_row_cycles = 40 + column_count
    return min(narrow_row_cycles, wide_row_cycles)


def estimate_distance_cycles(column_count: int) -> float:
    """Return the cycles of one exact float64 distance: a fixed cost, and half a cycle for each column."""
    return 20 + column_count / 2


# Scan

# If all exact distances of one query cost no more than this, screening the rows with the tile saves nothing.
MAX_UNSCREENED_QUERY_CYCLES = 1300
_CANDIDATE_POOL_CYCLES = 100  # for each candidate, in a small index
_CANDIDATES_PER_FALSE_POSITIVE = 6  # the others enter a query's pool while its limit is still loose
SPARSE_INDEX_CYCLES_PER_ENTRY = 50  # embedding one entry of a sparse matrix, and transposing it
PRECOMPUTED_CYCLES_PER_VALUE = 3  # passing one precomputed distance to the collector


def estimate_candidate_cycles(row_count: int, column_count: int) -> float:
    """Return the cycles that a scan of `row_count` rows spends outside the tile for each neighbor of one query.

    That is the upkeep of the query's candidate pool, and the candidate's exact distance.
    """
    return _CANDIDATE_POOL_CYCLES + 1.2 * row_count**0.5 + estimate_distance_cycles(column_count)


def is_int8_scan_faster(row_count: int, column_count: int, false_positive_count: float) -> bool:
    """Return whether int8 saves more over int16 than a query's `false_positive_count` exact distances cost."""
    saved_pair_cycles = estimate_tile_cycles("int16", column_count) - estimate_tile_cycles("int8", column_count)
    candidate_count = _CANDIDATES_PER_FALSE_POSITIVE * false_positive_count
    return candidate_count * estimate_candidate_cycles(row_count, column_count) < row_count * saved_pair_cycles


def estimate_max_false_positives(precision: str, finer_precision: str, row_count: int, column_count: int) -> int:
    """Return how many exact distances cost a query as much as a scan of `row_count` rows at `finer_precision`."""
    if precision == "int8":  # its false positives also crowd the candidate pool
        return row_count // 256
    pair_cycles = estimate_tile_cycles(finer_precision, column_count) - estimate_tile_cycles(precision, column_count)
    return int(row_count * pair_cycles / (estimate_distance_cycles(column_count) + _CANDIDATE_POOL_CYCLES))


def estimate_sparse_query_cycles(row_count: int, nonzero_count: int) -> int:
    """Return the cycles of one query against a sparse matrix of `row_count` rows and `nonzero_count` entries."""
    return 2000 + 2 * row_count + nonzero_count // 4


# Tree

TREE_CALL_CYCLES = 30_000  # the fixed cost of one tree search; a cheaper scan is always used
TREE_CYCLES_PER_NEIGHBOR = 200  # for each neighbor of a query whose walk is unmeasured; it sets the thread count


def estimate_embedding_cycles(width: int) -> float:
    """Return the cycles to embed one row into `width` columns of the tree's points."""
    return 20 + width


def estimate_tree_build_cycles(row_count: int, width: int) -> float:
    """Return the cycles to build a kd-tree: at each level every row is moved, four of its `width` columns at a time."""
    level_count = math.log2(2 + row_count / LEAF_SIZE)
    cycles_per_row_and_level = 4 + 4 * (width // 4 + 1)
    return row_count * level_count * cycles_per_row_and_level


def estimate_tree_trial_cycles(width: int, k: int) -> float:
    """Return the scan cycles that justify measuring a tree's walks, which grow longer and win less with `width`."""
    return 500_000 * max(1, width - 2) * (1 + k / 8)


def estimate_tree_walk_cycles(step_count: float, width: int, k: int) -> float:
    """Return the cycles of one query whose walk takes `step_count` steps, as `search_tree` counts them."""
    traversal_cycles = step_count * (8 + 1.8 * width)
    collection_cycles = (k + 4) * (30 + k + width)
    return traversal_cycles + collection_cycles


# Neighbor lists

SORT_CYCLES_PER_LIST = 100  # the fixed cost of sorting one query's list
SORT_CYCLES_PER_ENTRY = 100  # the cost of each entry in it
DUPLICATE_CYCLES_PER_ENTRY = 10  # passing one member of a group of equal rows to the collector


# k-means

LABEL_LOOKUP_CYCLES = 4  # to map one row's slot to its center index
MAX_UNBOUNDED_ROW_CYCLES = 80  # up to this cost per row, distance bounds cost more than they save
MAX_SEEDING_CALL_CYCLES = 2e8  # a kernel call cannot be interrupted
TILE_SETUP_CYCLES = 300_000  # to choose a quantizer and set up the tile
TYPICAL_LLOYD_PASS_COUNT = 20  # the passes over which the cost of packing is amortized
MIN_BOUND_GROUP_CYCLES = 30  # the tile work per row that one group's bound must be able to skip
_BEST_TWO_VECTOR_CYCLES = 1.5  # to update the best and second best scores of one vector of rows


def estimate_assignment_pair_cycles(precision: str, column_count: int) -> float:
    """Return the cycles to score one row against one center on the tile, and to track the best two scores."""
    return estimate_tile_cycles(precision, column_count) + _BEST_TWO_VECTOR_CYCLES / LANE_COUNT


def estimate_direct_assignment_cycles(column_count: int, k: int) -> float:
    """Return the cycles per row of `assign_direct`, which measures four centers at a time."""
    padded_k = -(-k // 4) * 4
    return 2 + column_count + padded_k * (column_count + 2) * 2.5 / LANE_COUNT


def estimate_tile_assignment_cycles(precision: str, column_count: int, k: int, use_bounds: bool) -> float:
    """Return the cycles per packed row of an assignment on the tile. Bounds skip about half of the work."""
    cycles = 6 + k * estimate_assignment_pair_cycles(precision, column_count) + column_count / 8
    return cycles / 2 if use_bounds else cycles


def is_direct_assignment_faster(row_count: int, column_count: int, k: int, multi_pass: bool) -> bool:
    """Return whether `assign_direct` costs less per row than the tile, including the setup of both."""
    range_sample_cycles = 4 * column_count * min(row_count, 256)
    setup_cycles = (
        20 + 1.5 * estimate_packing_cycles(column_count) + (TILE_SETUP_CYCLES + range_sample_cycles) / row_count
    )
    pass_count = TYPICAL_LLOYD_PASS_COUNT if multi_pass else 1
    tile_cycles = 4 + k * estimate_assignment_pair_cycles("int16", column_count) + setup_cycles / pass_count
    deduplication_cycles = k * k / row_count
    return estimate_direct_assignment_cycles(column_count, k) + deduplication_cycles < tile_cycles


def is_bounded_assignment_faster(precision: str, column_count: int, k: int) -> bool:
    """Return whether a row costs enough on the tile that keeping distance bounds between passes saves time."""
    return k * estimate_assignment_pair_cycles(precision, column_count) + column_count / 8 > MAX_UNBOUNDED_ROW_CYCLES


def is_finer_assignment_faster(precision: str, column_count: int, k: int, row_count: int, rerank_count: int) -> bool:
    """Return whether `rerank_count` exact distances cost more than a pass at the next precision, twice as slow."""
    if rerank_count * 64 < row_count:
        return False
    pair_cycles = estimate_assignment_pair_cycles(precision, column_count)
    finer_row_cycles = 2 * k * pair_cycles + estimate_packing_cycles(column_count)
    return rerank_count * (10 + estimate_distance_cycles(column_count)) > row_count * finer_row_cycles


def is_vectorized_center_distance_faster(row_count: int, column_count: int, k: int) -> bool:
    """Return whether `k` centers amortize the transposition of rows in `compute_euclidean_distances`."""
    return row_count > 16 and k * (16 + column_count) > 8 * column_count


def estimate_sparse_center_distance_cycles(center_value_count: int, k: int, values_per_row: float) -> float:
    """Return the cycles to measure one sparse row against `k` centers that store `center_value_count` values."""
    return 20 * (center_value_count + k * values_per_row)


def estimate_sparse_assignment_cycles(values_per_row: float, k: int) -> float:
    """Return the cycles per row of `assign_sparse`."""
    return 4 * k + values_per_row * (4 + k / 4)


def estimate_sparse_mean_cycles(row_value_count: int, center_value_count: int) -> float:
    """Return the total cycles of `average_sparse`."""
    return 4 * row_value_count + center_value_count


def estimate_center_transpose_cycles(center_value_count: int) -> float:
    """Return the total cycles of `transpose_centers`."""
    return 3 * center_value_count


def estimate_sum_update_cycles(row_count: int, column_count: int, moved_count: float) -> float:
    """Return the total cycles of `update_sums` when `moved_count` rows change cluster."""
    return row_count / 4 + moved_count * (30 + column_count)


def estimate_row_gather_cycles(column_count: int) -> float:
    """Return the cycles to copy one row from a random index."""
    return 10 + column_count / 2


def estimate_seeding_step_cycles(precision: str, row_count: int, column_count: int) -> float:
    """Return the cycles to score the candidates for one k-means++ seed against all rows."""
    return row_count * TILE_HEIGHT * estimate_tile_cycles(precision, column_count)
