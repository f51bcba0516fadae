"""Selecting the dataset class for an array or a sparse matrix."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.quantization import QuantizerSequence
from nearkin.engine.kmeans.datasets.dense import DenseDataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.datasets.small import SmallDataset
from nearkin.engine.kmeans.datasets.sparse import SparseDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import is_tiny


def create_dataset(
    data: Any,
    weights: Array | None,
    geometry: Geometry,
    multi_pass: bool = True,
    with_margins: bool = False,
    quantizers: QuantizerSequence | None = None,
) -> KMeansDataset:
    """Wrap validated `data`, which is never modified.

    Parameters
    ----------
    multi_pass : bool
        Whether to cache packed rows and distance bounds, which make every assignment after the first faster.
    with_margins : bool
        Whether `estimate_margins` will be called.
    quantizers : QuantizerSequence, optional
        Shared by the batches of one dataset, so that a precision that is too coarse is tried only once.
    """
    if not isinstance(data, np.ndarray):
        return SparseDataset(data, weights, geometry)
    if is_tiny(data):
        return SmallDataset(data, weights, geometry)
    return DenseDataset(data, weights, geometry, multi_pass, with_margins, quantizers)
