"""Opening a saved model."""

import os
from typing import Any

from nearkin.models.base import Model
from nearkin.models.classification import ClassifyModel
from nearkin.models.cluster_model import ClusterModel
from nearkin.models.neighbors import NeighborsModel
from nearkin.models.regression import RegressModel
from nearkin.persistence.versions import read_model_file
from nearkin.table.polars_pool import configure_forkserver

MODEL_CLASSES: tuple[type[Model[Any, Any]], ...] = (ClusterModel, ClassifyModel, RegressModel, NeighborsModel)
_MODEL_CLASS_BY_DOCUMENT_TYPE = {model_class.serializer.document_type: model_class for model_class in MODEL_CLASSES}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote, in this or an earlier release. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : ClusterModel, ClassifyModel, RegressModel or NeighborsModel
        A model with the same summary and predictions as the saved one. A cluster model has no `labels`.

    Raises
    ------
    ValueError
        If the file is not a model file, is truncated or altered, or has a newer format version.

    Examples
    --------
    >>> import nearkin, polars as pl
    >>> table = pl.DataFrame({"height": [1.5, 1.6, 1.7, 8.5, 8.6]})
    >>> nearkin.cluster(table, k=2).save("heights.model")
    >>> model = nearkin.load("heights.model")
    >>> model.predict(pl.DataFrame({"height": [1.4, 9.0]}))["cluster"].to_list()
    [0, 1]
    """
    configure_forkserver()  # nothing here may start polars' pool: a process may load a model and then fork
    try:
        document, arrays = read_model_file(path)
        model_class = _MODEL_CLASS_BY_DOCUMENT_TYPE[type(document)]
        state, summary = model_class.serializer.unpack_model(document, arrays)
    except MemoryError, OSError:
        raise
    except Exception as error:  # a damaged file can raise any exception, but only a plain ValueError explains why
        reason = str(error).rstrip(".") if type(error) is ValueError else "it is damaged"
        raise ValueError(f"Cannot open the model {path}: {reason}.") from error
    return model_class(state, summary)
