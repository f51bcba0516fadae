"""The inertia of a sample as a function of k, and the sharpness of its elbows. All constants are empirical."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.optimize.effort import ELBOW_EFFORT_MULTIPLIER, MAX_SILHOUETTE_SAMPLE_SIZE
from nearkin.engine.kmeans.select_k.null_reference import MIN_INERTIA_RATIO
from nearkin.engine.kmeans.select_k.solution_path import SolutionPath
from nearkin.engine.runtime.progress import report_progress
from nearkin.kernels.kmeans.silhouette import compute_mean_silhouette

# An elbow is measured from k / factor to k * factor. The wide window detects it, and the narrow one locates it.
_WIDE_WINDOW_FACTOR = 1.5
_WIDE_WINDOW_WEIGHT = 0.8
_NARROW_WINDOW_FACTOR = 1.05
_NARROW_WINDOW_WEIGHT = 0.2
_MIN_SLOPE = 1e-6  # avoids a division by zero
_MAX_PEAK_COUNT = 3


def _get_window(k: int, factor: float) -> tuple[float, float]:
    """Return the ends of the window around `k`, which includes `k - 1` and `k + 1`."""
    return max(1, min(k / factor, k - 1)), max(k * factor, k + 1)


class InertiaCurve:
    """A `SolutionPath` on `sample`, which holds the distinct points among `row_count` rows."""

    def __init__(self, sample: Coreset, row_count: int, rng: np.random.Generator) -> None:
        self.sample = sample
        self.row_count = row_count
        self._point_count = len(sample.points)
        self._path = SolutionPath(sample, rng)
        self._refined_ks: set[int] = set()

    def solve_candidates(self, candidates: Iterable[int]) -> None:
        """Solve each k in `candidates`, and a k within 10% of each end of its wide window."""
        required_ks = {min(k, self._point_count) for k in candidates}
        for k in sorted(required_ks):
            for window_end in _get_window(k, _WIDE_WINDOW_FACTOR):
                if not any(abs(other_k - window_end) <= window_end / 10 for other_k in required_ks - {k}):
                    required_ks.add(min(round(window_end), self._point_count))
        missing_ks = sorted(required_ks - self._path.solutions_by_k.keys())
        for index, k in enumerate(missing_ks):
            report_progress("choosing k", index / len(missing_ks))
            self._path.solve_by_adding(k)

    def refine_best_k(self, candidates: Sequence[int]) -> None:
        """Search harder within 5% of the best k, since a local optimum at the true k moves the elbow to k + 1."""
        while (best_k := self.find_best_k(candidates)) not in self._refined_ks and 1 < best_k <= self._point_count:
            self._refined_ks.add(best_k)
            radius = 1 + best_k // 20
            max_k = min(best_k + radius, self._point_count)
            for k in range(best_k + 1, max_k + 1):
                self._path.solve_by_adding(k, ELBOW_EFFORT_MULTIPLIER)
            for k in range(max_k - 1, max(1, best_k - radius - 2), -1):
                self._path.solve_by_merging(k, ELBOW_EFFORT_MULTIPLIER)

    def find_best_k(self, candidates: Sequence[int]) -> int:
        """Return the candidate with the sharpest elbow; 1 only if there is no other."""
        return max(candidates, key=lambda k: self.score_elbow(k) if k > 1 else -np.inf)

    def find_peaks(self, candidates: Sequence[int]) -> list[int]:
        """Return the best k, and the next best that score more than half as high and lie more than 20% apart."""
        scores = {k: self.score_elbow(k) for k in candidates if k > 1}
        peaks: list[int] = []
        for k in sorted(scores, key=lambda k: -scores[k]):
            is_separate = all(abs(k - peak) > peak / 5 for peak in peaks)
            if not peaks or (is_separate and scores[k] > scores[peaks[0]] / 2):
                peaks.append(k)
        return peaks[:_MAX_PEAK_COUNT]

    def score_elbow(self, k: int) -> float:
        """Return how much more steeply log inertia falls with log k before `k` than after, less sampling noise."""
        if k == 1 or k > self._point_count:
            return 0.0
        solved_ks = sorted(self._path.solutions_by_k)
        inertias = np.array([self._path.solutions_by_k[solved_k].inertia for solved_k in solved_ks])
        log_ratios = np.log(np.maximum(inertias / inertias[0], MIN_INERTIA_RATIO))

        def score_window(factor: float) -> float:
            lower_k, upper_k = _get_window(k, factor)
            log_ks = np.log([lower_k, k, upper_k])
            slope_before, slope_after = -np.diff(np.interp(log_ks, np.log(solved_ks), log_ratios)) / np.diff(log_ks)
            noise = 2 * math.sqrt(abs(slope_before) * k / self.row_count)
            return (slope_before - slope_after) / math.sqrt(max(slope_after, _MIN_SLOPE)) - noise

        wide_score = _WIDE_WINDOW_WEIGHT * score_window(_WIDE_WINDOW_FACTOR)
        narrow_score = _NARROW_WINDOW_WEIGHT * score_window(_NARROW_WINDOW_FACTOR)
        return float(wide_score + narrow_score)

    def get_inertia_ratio(self, k: int) -> float:
        """Return the inertia with `k` clusters over that with one."""
        return self._path.solutions_by_k[k].inertia / self._path.solutions_by_k[1].inertia

    def compute_quality_scores(self, candidates: Sequence[int], inertia_scale: float) -> dict[int, dict[str, float]]:
        """Return each candidate's inertia times `inertia_scale`, silhouette and Calinski-Harabasz score."""
        points, weights = self.sample
        subset = slice(0, MAX_SILHOUETTE_SAMPLE_SIZE)  # the points are in hash order, so this is a random subset
        distances = compute_center_distances(EUCLIDEAN, points[subset], points[subset]).astype(np.float32)
        multiplicities = weights * (self.row_count / weights.sum())
        total_inertia = self._path.solutions_by_k[1].inertia
        scores = {}
        for k in candidates:
            inertia, _, labels, _ = self._path.solutions_by_k[min(k, self._point_count)]
            silhouette = calinski_harabasz = np.nan
            if k > 1:
                silhouette = compute_mean_silhouette(distances, multiplicities[subset], labels[subset], k)
                between_variance = (total_inertia - inertia) / (k - 1)
                calinski_harabasz = between_variance * (self.row_count - k) / inertia if inertia else np.inf
            scores[k] = {
                "error": inertia * inertia_scale,
                "silhouette": silhouette,
                "calinski_harabasz": calinski_harabasz,
            }
        return scores
