"""Exact, fast k-nearest neighbors and k-means."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.engine.precompilation.api import precompile
    from nearkin.estimators.classifier import KNeighborsClassifier
    from nearkin.estimators.kmeans import KMeans
    from nearkin.estimators.neighbors import KNeighborsTransformer, NearestNeighbors
    from nearkin.estimators.plotting import plot
    from nearkin.estimators.regressor import KNeighborsRegressor
    from nearkin.estimators.shapes import ShapeClustering
    from nearkin.estimators.table_encoder import TableEncoder
    from nearkin.models.classification import classify
    from nearkin.models.clustering import cluster
    from nearkin.models.loading import load
    from nearkin.models.neighbors import neighbors
    from nearkin.models.regression import regress

__all__ = [
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "ShapeClustering",
    "TableEncoder",
    "classify",
    "cluster",
    "load",
    "neighbors",
    "plot",
    "precompile",
    "regress",
]

# Imported on first use: scikit-learn takes over a second to import, and the command line never needs it.
_MODULE_BY_NAME = {
    "KMeans": "estimators.kmeans",
    "KNeighborsClassifier": "estimators.classifier",
    "KNeighborsRegressor": "estimators.regressor",
    "KNeighborsTransformer": "estimators.neighbors",
    "NearestNeighbors": "estimators.neighbors",
    "ShapeClustering": "estimators.shapes",
    "TableEncoder": "estimators.table_encoder",
    "classify": "models.classification",
    "cluster": "models.clustering",
    "load": "models.loading",
    "neighbors": "models.neighbors",
    "plot": "estimators.plotting",
    "precompile": "engine.precompilation.api",
    "regress": "models.regression",
}


def __getattr__(name: str) -> Any:
    """Import the public object `name`, and cache it in the module."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"nearkin.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
