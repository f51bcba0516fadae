"""Access to the compared libraries. Each is imported only in the process that measures it."""

from importlib import import_module
from typing import Any

import numpy as np
from harness import NEARKIN


def import_estimator(library_name: str, qualified_name: str) -> Any:
    """Return the class that scikit-learn calls `qualified_name`, such as "cluster.KMeans", from `library_name`.

    A variant such as "sklearn-elkan" names its package before the hyphen.
    """
    package_name = library_name.split("-")[0]
    module_name, class_name = qualified_name.split(".")
    if package_name == NEARKIN:
        return getattr(import_module(NEARKIN), class_name)
    return getattr(import_module(f"{package_name}.{module_name}"), class_name)


def as_float32(data: np.ndarray) -> np.ndarray:
    """Convert `data` for a library that takes only float32. The timed calls include this."""
    return data.astype(np.float32, copy=False)


def normalize_rows(data: np.ndarray) -> np.ndarray:
    return data / np.linalg.norm(data, axis=1, keepdims=True)
