"""Majority voting whose result depends on neither the order of the rows nor the numbering of the classes.

The class with the greatest vote wins. Classes whose votes are within TIE_TOLERANCE of the greatest are *tied*, and the
first of these rules that distinguishes them selects the winner:

1. The class with the nearest voting row.
2. The class with the greater total sample weight among all stored rows.
3. The class with the greater sum of row hashes, which is arbitrary but depends only on the rows' values.
4. The lower class number. This applies only if the classes hold identical rows, or their hashes collide.

A left-out row counts in none of these.
"""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel, uint64
from nearkin.kernels.predict.neighborhoods import Neighborhoods, find_tie_group

TIE_TOLERANCE = 1e-10  # relative; the order of summation can change a sum by less than this
UNDECIDED = -1  # in place of a winner or a comparison that needs rule 3, when there are no hashes

_LOSES = 0
_WINS = 1
_NO_CLASS = -1
_NOT_SEEN = -np.inf  # in place of the distance to a class's nearest voting row


class LabelWeights(NamedTuple):
    """A CSR matrix [representative, class] of the total sample weight of the represented rows."""

    indptr: Array
    labels: Array
    weights: Array


class ClassStatistics(NamedTuple):
    """The stored rows' classes for one output, and their totals by class."""

    labels: Array  # for each stored row
    sample_weights: Array  # for each stored row
    row_hashes: Array  # for each stored row; if empty, ties that need rule 3 are UNDECIDED
    class_totals: Array  # for each class, the sum of its sample weights
    class_hashes: Array  # for each class, the sum of its row hashes, modulo 2**64
    class_weights: Array  # for each class, the factor of its votes; if empty, 1 / class total


class LeftOutSums(NamedTuple):
    """For each stored row, sums of the sample weights of other rows. Both are empty unless rows are left out."""

    duplicate_totals: Array  # over its duplicates of the same class
    class_totals: Array  # over its class


@inline_function
def _get_class_total(statistics: ClassStatistics, left_out_sums: LeftOutSums, label: int, left_out_row: int) -> float:
    """Return the total sample weight of the class `label`, without `left_out_row`."""
    if left_out_row >= 0 and statistics.labels[left_out_row] == label:
        return left_out_sums.class_totals[left_out_row]
    return statistics.class_totals[label]


@inline_function
def _break_tie(
    statistics: ClassStatistics,
    left_out_sums: LeftOutSums,
    nearest_distances: Array,
    label: int,
    other_label: int,
    left_out_row: int,
) -> int:
    """Return whether `label` _WINS or _LOSES a tie against `other_label`, or UNDECIDED."""
    # Rule 1: the nearest voting row.
    if nearest_distances[label] != nearest_distances[other_label]:
        return _WINS if nearest_distances[label] < nearest_distances[other_label] else _LOSES

    # Rule 2: the total sample weight.
    class_total = _get_class_total(statistics, left_out_sums, label, left_out_row)
    other_total = _get_class_total(statistics, left_out_sums, other_label, left_out_row)
    if abs(class_total - other_total) > TIE_TOLERANCE * class_total:
        return _WINS if class_total > other_total else _LOSES

    # Rule 3: the sum of row hashes.
    if len(statistics.row_hashes) == 0:
        return UNDECIDED
    left_out_label = statistics.labels[left_out_row] if left_out_row >= 0 else _NO_CLASS
    left_out_hash = statistics.row_hashes[left_out_row] if left_out_row >= 0 else uint64(0)
    class_hash = statistics.class_hashes[label]
    other_hash = statistics.class_hashes[other_label]
    if left_out_label == label:
        class_hash -= left_out_hash
    if left_out_label == other_label:
        other_hash -= left_out_hash
    if class_hash != other_hash:
        return _WINS if class_hash > other_hash else _LOSES

    # Rule 4: the class number.
    return _WINS if label < other_label else _LOSES


@inline_function
def _find_unanimous_class(
    neighborhoods: Neighborhoods, label_weights: LabelWeights, start_entry: int, stop_entry: int
) -> int:
    """Return the class of all rows that the entries represent, or _NO_CLASS if they have several."""
    unanimous_label = _NO_CLASS
    for entry in range(start_entry, stop_entry):
        if neighborhoods.row_counts[entry]:
            row = neighborhoods.indices[entry]
            label = label_weights.labels[label_weights.indptr[row]]
            has_one_class = label_weights.indptr[row + 1] - label_weights.indptr[row] == 1
            if not has_one_class or (unanimous_label != _NO_CLASS and label != unanimous_label):
                return _NO_CLASS
            unanimous_label = label
    return unanimous_label


@jit_kernel
def count_votes(
    neighborhoods: Neighborhoods,
    stop_entries: Array,
    entry_weights: Array,
    label_weights: LabelWeights,
    statistics: ClassStatistics,
    left_out_sums: LeftOutSums,
    winners: Array,
    vote_fractions: Array,
    is_tied: Array,
    probabilities: Array,
) -> None:
    """Write each query's winning class or UNDECIDED, the winner's fraction of the votes, and whether there was a tie.

    `stop_entries` and `entry_weights` are from `write_vote_weights`. Unless `probabilities` is empty, it must hold
    zeros, and gets every class's fraction. Tied classes get equal fractions.
    """
    class_count = len(statistics.class_totals)
    votes = np.zeros(class_count)
    group_totals = np.zeros(class_count)  # the sample weight of each class in one tie group
    nearest_distances = np.full(class_count, _NOT_SEEN)
    candidates = np.empty(class_count, np.int64)  # the classes that have a voting row
    for query in range(len(stop_entries)):
        start_entry = neighborhoods.indptr[query]
        stop_entry = stop_entries[query]
        unanimous_label = _find_unanimous_class(neighborhoods, label_weights, start_entry, stop_entry)
        if unanimous_label != _NO_CLASS:
            winners[query] = unanimous_label
            vote_fractions[query] = 1.0
            is_tied[query] = False
            if len(probabilities):
                probabilities[query, unanimous_label] = 1.0
            continue

        # Sum the votes. A tie group's sample weights are added first and scaled once, so that with equal sample
        # weights no rounding error depends on the order of the rows.
        left_out_row = neighborhoods.left_out_rows[query]
        left_out_label = statistics.labels[left_out_row] if left_out_row >= 0 else _NO_CLASS
        candidate_count = 0
        group_start = start_entry
        while group_start < stop_entry:
            group_stop, _ = find_tie_group(neighborhoods, group_start, stop_entry)
            for entry in range(group_start, group_stop):
                row = neighborhoods.indices[entry]
                for index in range(label_weights.indptr[row], label_weights.indptr[row + 1]):
                    label = label_weights.labels[index]
                    weight = label_weights.weights[index]
                    if row == neighborhoods.left_out_representatives[query] and label == left_out_label:
                        weight = left_out_sums.duplicate_totals[left_out_row]
                    is_new_candidate = weight > 0 and nearest_distances[label] == _NOT_SEEN
                    if is_new_candidate:
                        nearest_distances[label] = neighborhoods.distances[group_start]
                        candidates[candidate_count] = label
                        candidate_count += 1
                    group_totals[label] += weight
            for index in range(candidate_count):
                label = candidates[index]
                votes[label] += group_totals[label] * entry_weights[group_start]
                group_totals[label] = 0
            group_start = group_stop

        # Apply the class weights.
        max_vote = 0.0
        for index in range(candidate_count):
            label = candidates[index]
            if len(statistics.class_weights):
                votes[label] *= statistics.class_weights[label]
            else:
                votes[label] /= _get_class_total(statistics, left_out_sums, label, left_out_row)
            max_vote = max(max_vote, votes[label])

        # Sort the candidates by vote, so that the total does not depend on the order in which they were seen.
        for index in range(1, candidate_count):
            label = candidates[index]
            while index and votes[candidates[index - 1]] > votes[label]:
                candidates[index] = candidates[index - 1]
                index -= 1
            candidates[index] = label

        # Give all leading classes the same vote, and select the winner among them by the tie rules.
        min_leading_vote = max_vote * (1 - TIE_TOLERANCE)
        leading_vote = max_vote if max_vote > 0 else 1.0  # if all votes are 0, all candidates are tied
        winner = 0
        leader_count = 0
        needs_hashes = False
        total_vote = 0.0
        for index in range(candidate_count):
            label = candidates[index]
            if votes[label] >= min_leading_vote:
                votes[label] = leading_vote
                leader_count += 1
                if leader_count == 1:
                    winner = label
                else:
                    outcome = _break_tie(statistics, left_out_sums, nearest_distances, label, winner, left_out_row)
                    if outcome == _WINS:
                        winner = label
                    elif outcome == UNDECIDED:
                        needs_hashes = True
            total_vote += votes[label]

        # Write the results, and reset the scratch arrays for the next query.
        winners[query] = UNDECIDED if needs_hashes else winner
        vote_fractions[query] = votes[winner] / total_vote
        is_tied[query] = leader_count > 1
        for index in range(candidate_count):
            label = candidates[index]
            if len(probabilities):
                probabilities[query, label] = votes[label] / total_vote
            votes[label] = 0.0
            nearest_distances[label] = _NOT_SEEN
