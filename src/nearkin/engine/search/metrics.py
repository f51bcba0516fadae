"""Creating the metric of an index from the `metric`, `p` and `metric_params` parameters."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nearkin.engine.data.validation import reject_masked_values
from nearkin.kernels.metrics import METRICS


def fit_metric(
    name: str | Callable[..., float], p: float | None, metric_params: Mapping[str, Any] | None, data: Any
) -> Any:
    """Return the `Metric` called `name`, fitted to `data`; or for a callable `name`, a function of two rows.

    `p` is the Minkowski exponent, 2 if None. A "p" in `metric_params` overrides it.
    """
    metric_params = dict(metric_params or {})
    if callable(name):
        return partial(name, **metric_params)
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"Unknown metric {name!r}. Pass a function, or one of: {', '.join(sorted(METRICS))}.")
    metric_class = METRICS[name]
    if unknown_keys := metric_params.keys() - {"p", *metric_class.option_names}:
        valid_keys = " and ".join(metric_class.option_names) or "none"
        raise ValueError(
            f"The {name} distance has no option {min(unknown_keys)!r} in metric_params; it takes {valid_keys}."
        )
    if not metric_class.supports_sparse and not isinstance(data, np.ndarray):
        raise ValueError(f"The {name} distance needs dense rows, and the input is sparse.")
    if name == "precomputed" and data.shape[0] != data.shape[1]:
        raise ValueError(f"Precomputed distances between the stored rows must be square, not {data.shape}.")
    for key, value in metric_params.items():
        reject_masked_values(value, f"metric_params[{key!r}]")
    metric_params.setdefault("p", 2 if p is None else p)
    metric = metric_class.from_data(data, **metric_params)
    metric.check_rows(data)
    return metric


def is_estimated(name: object, metric_params: Mapping[str, Any] | None) -> bool:
    """Return whether the metric is estimated from all stored rows, and so changes when rows are added."""
    return isinstance(name, str) and METRICS[name].is_estimated(metric_params or {})
