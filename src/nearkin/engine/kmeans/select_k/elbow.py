"""Choosing k at the sharpest elbow of the inertia, or 1 if unclustered reference data clusters as well."""

from collections.abc import Mapping, Sequence

import numpy as np

from nearkin.engine.kmeans.datasets.derived import compute_total_weight, project_columns
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.optimize.coreset import merge_duplicate_rows
from nearkin.engine.kmeans.optimize.effort import choose_selection_sample_size
from nearkin.engine.kmeans.optimize.sampling import draw_sample
from nearkin.engine.kmeans.select_k.inertia_curve import InertiaCurve
from nearkin.engine.kmeans.select_k.null_reference import compute_gap_over_null

Scores = dict[int, dict[str, float]]  # the public `k_scores_`

# These values are empirical.
_MAX_PROJECTED_COLUMN_COUNT = 256
_MAX_UNPROJECTED_VALUE_COUNT = 2**20
_ROWS_PER_INITIAL_CANDIDATE = 12
_MIN_INITIAL_K_LIMIT = 16
_MAX_INITIAL_K_LIMIT = 160
_MAX_AUTO_K = 1000
_K_LIMIT_MARGIN = 1.25  # the limit is doubled until it exceeds the best k by this factor
# With so few distinct points, each repeated so often, every k up to their number is a candidate.
_MAX_DISCRETE_POINT_COUNT = 10
_MIN_DISCRETE_MULTIPLICITY = 3

_SCORE_MARGIN = 1e-9  # makes a ranking strict


def choose_k(dataset: KMeansDataset, candidates: Sequence[int] | None, rng: np.random.Generator) -> tuple[int, Scores]:
    """Return the k with the highest score among `candidates`, or an adaptive range if None, and all scores."""
    curve = _create_curve(dataset, max(candidates or [0]), rng)
    point_count = len(curve.sample.points)
    is_discrete = (
        point_count <= _MAX_DISCRETE_POINT_COUNT and curve.row_count >= _MIN_DISCRETE_MULTIPLICITY * point_count
    )
    if candidates is not None:
        candidates = [k for k in candidates if k <= point_count] or [min(candidates)]
        curve.solve_candidates(candidates)
        curve.refine_best_k(candidates)
    elif is_discrete:
        candidates = list(range(1, point_count + 1))
        curve.solve_candidates(candidates)
    else:
        k_limit = min(max(_MIN_INITIAL_K_LIMIT, dataset.row_count // _ROWS_PER_INITIAL_CANDIDATE), _MAX_INITIAL_K_LIMIT)
        max_k = min(max(1, point_count // 2), _MAX_AUTO_K)
        candidates = _explore_candidates(curve, k_limit, max_k)

    scores = {k: curve.score_elbow(k) for k in candidates}
    if 1 in scores and len(scores) > 1:
        _score_single_cluster(curve, scores, rng)
    inertia_scale = compute_total_weight(dataset) / curve.sample.weights.sum() * dataset.geometry.loss_scale
    quality_scores = curve.compute_quality_scores(candidates, inertia_scale)
    best_k = max(candidates, key=scores.__getitem__)
    return best_k, {k: quality_scores[k] | {"score": scores[k]} for k in candidates}


def describe_unreliable_k(k: int, elbow_scores: Mapping[int, float | None]) -> str | None:
    """Return why the choice of `k` above 1 among the keys of `elbow_scores` is unreliable, or None if it is not."""
    if k == 1 or len(elbow_scores) == 1:
        return None
    min_k, max_k = min(elbow_scores), max(elbow_scores)
    if (elbow_scores[k] or 0) <= 0:
        advice = "try a wider range, or auto" if min_k > 1 else "try a wider range, or give k"
        return (
            f"No k from {min_k} to {max_k} shows an elbow, so k = {k} is little better than the others. "
            f"There may be more clusters, or none: {advice}."
        )
    if k == max_k or k == min_k > 2:
        return f"k = {k} is the best from {min_k} to {max_k}, but at the end of that range: try a wider one."
    return None


def _create_curve(dataset: KMeansDataset, max_k: int, rng: np.random.Generator) -> InertiaCurve:
    """Return the curve of a sample of `dataset`, projected to fewer columns if it is large and wide."""
    sample = draw_sample(dataset, choose_selection_sample_size(max_k), rng)
    is_large = sample.row_count * sample.column_count > _MAX_UNPROJECTED_VALUE_COUNT
    if is_large and sample.column_count > _MAX_PROJECTED_COLUMN_COUNT:
        sample = project_columns(sample, _MAX_PROJECTED_COLUMN_COUNT, rng)
    row_count = sample.row_count if sample.weights is None else int(np.count_nonzero(sample.weights))
    return InertiaCurve(merge_duplicate_rows(sample), row_count, rng)


def _score_single_cluster(curve: InertiaCurve, scores: dict[int, float], rng: np.random.Generator) -> None:
    """Update `scores` so that the first peak that passes the null test ranks highest, or k = 1 if none does."""
    failed_gaps = []
    for k in curve.find_peaks(list(scores)):
        gap = compute_gap_over_null(curve.sample, curve.row_count, k, curve.get_inertia_ratio(k), rng)
        if gap > 0:
            max_other_score = scores[k] - _SCORE_MARGIN
            scores.update({other_k: min(score, max_other_score) for other_k, score in scores.items() if other_k != k})
            scores[1] = scores[k] - gap
            return
        failed_gaps.append(gap)
    scores[1] = max(scores.values()) - max(failed_gaps) + _SCORE_MARGIN


def _explore_candidates(curve: InertiaCurve, k_limit: int, max_k: int) -> list[int]:
    """Solve and return every k up to 20, then steps of 10% up to a growing `k_limit`, then every k near a peak."""
    candidates = [1]
    while True:
        while candidates[-1] < min(k_limit, max_k):
            step = max(1, candidates[-1] // 10)
            candidates.append(min(candidates[-1] + step, max_k))
        curve.solve_candidates(candidates)
        if k_limit >= max_k or curve.find_best_k(candidates) * _K_LIMIT_MARGIN < k_limit:
            break
        k_limit *= 2
    visited_peaks: set[int] = set()
    while new_peaks := set(curve.find_peaks(candidates)) - visited_peaks:
        visited_peaks |= new_peaks
        for peak in new_peaks:
            radius = max(1, peak // 12)  # nearly one step
            candidates = sorted({*candidates, *range(max(1, peak - radius), min(peak + radius, max_k) + 1)})
        curve.solve_candidates(candidates)
        curve.refine_best_k(candidates)
    return candidates
