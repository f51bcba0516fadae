"""The parameters of a k-means fit, with their defaults and validation."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.validation import reject_masked_values, validate_array
from nearkin.engine.kmeans.geometry import GEOMETRIES, Geometry
from nearkin.engine.kmeans.seeding import SEEDERS
from nearkin.engine.runtime.limits import check_choice, is_positive_integer, list_candidates

SEARCHES = ("auto", "none", "genetic", "anneal")
MAX_CANDIDATE_K = 2000  # choosing k solves many values of k on a sample of 20 rows per cluster
_MAX_OUTLIER_FRACTION = 0.5
_RANDOM_RESTART_COUNT = 10  # as in scikit-learn


class KMeansParams(NamedTuple):
    """See `nearkin.KMeans`."""

    init: Any = "k-means++"  # a key of SEEDERS, an array of centers, or a function of the data and k
    n_init: Any = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    search: str = "auto"
    metric: str = "euclidean"
    outliers: Any = None  # a fraction, or "auto"

    def validate_values(self) -> None:
        """Raise ValueError for the first invalid parameter."""
        check_choice("search", self.search, SEARCHES)
        check_choice("The metric of k-means", self.metric, GEOMETRIES)
        if isinstance(self.init, str):
            check_choice("init, unless it is an array of centers or a callable,", self.init, SEEDERS)
        elif self.search in ("genetic", "anneal"):
            raise ValueError(
                f"search={self.search!r} chooses its own initial centers, so init cannot be an array or a callable."
            )
        reject_masked_values(self.init, "init")
        if not is_positive_integer(self.n_init) and self.n_init != "auto":
            raise ValueError(f"n_init must be 'auto' or an integer of at least 1, not {self.n_init!r}.")
        if not is_positive_integer(self.max_iter):
            raise ValueError(f"max_iter must be an integer of at least 1, not {self.max_iter!r}.")
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise ValueError(f"tol must be a number of at least 0, not {self.tol!r}.")
        is_fraction = isinstance(self.outliers, Real) and 0 <= float(self.outliers) <= _MAX_OUTLIER_FRACTION
        if self.outliers not in (None, "auto") and not is_fraction:
            raise ValueError(
                f"outliers must be 'auto' or a fraction from 0 to {_MAX_OUTLIER_FRACTION}, not {self.outliers!r}."
            )

    @property
    def has_fixed_centers(self) -> bool:
        """Whether `init` is an array. The clusters then keep its order."""
        return not isinstance(self.init, str) and not callable(self.init)

    @property
    def restart_count(self) -> int:
        """The number of independent fits, of which the best is kept."""
        if self.has_fixed_centers:
            return 1
        if self.n_init != "auto":
            return int(self.n_init)
        is_plain_random = (self.init, self.search) == ("random", "none")
        return _RANDOM_RESTART_COUNT if callable(self.init) or is_plain_random else 1

    def select_generator(self, rng: np.random.Generator) -> np.random.Generator:
        """Return `rng`, or a fixed generator for annealing, whose result must not depend on the seed."""
        return np.random.default_rng(0) if self.search == "anneal" else rng

    def get_initial_centers(self, geometry: Geometry, data: Any, k: int) -> Array:
        """Return the validated centers of an `init` that is an array or a callable."""
        centers = self.init(data, k) if callable(self.init) else self.init
        reject_masked_values(centers, "init")
        centers = np.array(centers.toarray() if hasattr(centers, "toarray") else centers, np.float64, order="C")
        if centers.shape != (k, data.shape[1]):
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of clusters, {k}, "
                f"and of features, {data.shape[1]}."
            )
        return geometry.normalize_centers(validate_array(centers))


DEFAULT_PARAMS = KMeansParams()


def parse_n_clusters(n_clusters: Any, row_count: int, params: KMeansParams) -> list[int] | None:
    """Return the sorted values of k in `n_clusters` that do not exceed `row_count`, or None for "auto"."""
    if not isinstance(params.init, str) and isinstance(n_clusters, Iterable):
        raise ValueError(f"With an array or a callable as init, n_clusters must be one integer, not {n_clusters!r}.")
    if isinstance(n_clusters, str) and n_clusters == "auto":
        return None
    is_sequence = isinstance(n_clusters, Iterable) and not isinstance(n_clusters, str)
    candidates = list_candidates(n_clusters) if is_sequence else [n_clusters]
    if not candidates or not all(map(is_positive_integer, candidates)):
        raise ValueError(
            f"n_clusters must be a whole number of at least 1, a sequence of them or 'auto', not {n_clusters!r}."
        )
    if min(candidates) > row_count:
        raise ValueError(f"There are too few rows: n_samples={row_count} should be >= n_clusters={min(candidates)}.")
    candidates = sorted({int(k) for k in candidates if k <= row_count})
    if is_sequence and candidates[-1] > MAX_CANDIDATE_K:
        raise ValueError(
            f"k is chosen among candidates up to {MAX_CANDIDATE_K:,}, not {candidates[-1]:,}. Pass a single k."
        )
    return candidates
