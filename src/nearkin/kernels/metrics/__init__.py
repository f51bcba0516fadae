"""The distance metrics. To add one, write its class in this package and register it in `METRICS`.

A metric defines its exact distance by `compute_distance`. For the screens and the tree, `embed_row` also maps each
row into a space whose norm (`compute_term`, `combine_terms`, `to_norm`, `from_norm`) increases with that distance.
"""

from nearkin.kernels.metrics.angles import Correlation, Cosine, Haversine
from nearkin.kernels.metrics.base import Metric, Precomputed
from nearkin.kernels.metrics.counts import Hamming, Jaccard
from nearkin.kernels.metrics.inner_product import InnerProduct
from nearkin.kernels.metrics.mahalanobis import Mahalanobis
from nearkin.kernels.metrics.norms import (
    Chebyshev,
    Euclidean,
    Manhattan,
    Minkowski,
    SquaredEuclidean,
    StandardizedEuclidean,
)

METRICS: dict[str, type[Metric]] = {
    "euclidean": Euclidean,
    "l2": Euclidean,
    "sqeuclidean": SquaredEuclidean,
    "manhattan": Manhattan,
    "cityblock": Manhattan,
    "l1": Manhattan,
    "chebyshev": Chebyshev,
    "infinity": Chebyshev,
    "minkowski": Minkowski,
    "p": Minkowski,
    "cosine": Cosine,
    "correlation": Correlation,
    "inner_product": InnerProduct,
    "mahalanobis": Mahalanobis,
    "seuclidean": StandardizedEuclidean,
    "hamming": Hamming,
    "jaccard": Jaccard,
    "haversine": Haversine,
    "precomputed": Precomputed,
}
