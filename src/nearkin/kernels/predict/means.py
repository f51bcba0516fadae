"""Weighted means of the neighbors' targets."""

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import jit_kernel
from nearkin.kernels.predict.neighborhoods import Neighborhoods, find_tie_group

_WEIGHT_COLUMN = -1


@jit_kernel
def compute_means(
    neighborhoods: Neighborhoods,
    stop_entries: Array,
    entry_weights: Array,
    sums: Array,
    left_out_sums: Array,
    out: Array,
) -> None:
    """Write each query's weighted mean of each output to `out[query, output]`.

    `sums[representative]` has each output's sum of sample weight * target, followed by the sum of the sample weights,
    over the rows that it represents. `left_out_sums[row]` has the same sums for the duplicates of a left-out row.
    """
    for query in range(len(stop_entries)):
        for output in range(out.shape[1]):
            total = 0.0
            total_weight = 0.0
            group_start = neighborhoods.indptr[query]
            while group_start < stop_entries[query]:
                group_stop, _ = find_tie_group(neighborhoods, group_start, stop_entries[query])
                # Compensated summation keeps the group's sum independent of the order of its rows.
                group_sum = 0.0
                compensation = 0.0
                group_weight = 0.0
                for entry in range(group_start, group_stop):
                    row = neighborhoods.indices[entry]
                    value = sums[row, output]
                    weight = sums[row, _WEIGHT_COLUMN]
                    if row == neighborhoods.left_out_representatives[query]:
                        left_out_row = neighborhoods.left_out_rows[query]
                        value = left_out_sums[left_out_row, output]
                        weight = left_out_sums[left_out_row, _WEIGHT_COLUMN]
                    new_sum = group_sum + value
                    if abs(group_sum) > abs(value):
                        compensation += (group_sum - new_sum) + value
                    else:
                        compensation += (value - new_sum) + group_sum
                    group_sum = new_sum
                    group_weight += weight
                total += (group_sum + compensation) * entry_weights[group_start]
                total_weight += group_weight * entry_weights[group_start]
                group_start = group_stop
            out[query, output] = total / total_weight
