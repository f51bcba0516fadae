"""Validation of an estimator's input. Plain arrays skip scikit-learn's validation, which costs more than a query."""

from datetime import date, time, timedelta
from itertools import chain
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin._typing import Array
from nearkin.engine.data.mapped import borrow_mapped_array
from nearkin.engine.data.partitions import PartitionedArray, is_mapped, partition_mapped_array
from nearkin.engine.data.validation import RoundedIntegerError, reject_masked_values
from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER
from nearkin.kernels.data.values import MAX_MAGNITUDE

# A larger memory-mapped array is processed one partition at a time. This is the size of two partitions.
MAX_IN_MEMORY_BYTES = 2**27

_REAL_DTYPE_KINDS = "fiub"
_TEXT_AND_DATE_DTYPE_KINDS = "SUTmM"
_TEXT_AND_DATE_TYPES = (str, bytes, date, time, timedelta, np.datetime64, np.timedelta64)
_ENCODER_ADVICE = (
    "For text, categories or dates, put nearkin.TableEncoder first, or call a table function such as nearkin.cluster."
)


def is_dask_collection(value: Any) -> bool:
    """Return whether `value` is a Dask array, dataframe or series, without importing Dask."""
    return hasattr(value, "__dask_graph__")


def read_unmasked(values: Any, input_name: str) -> Any:
    """Return `values`, computed if it is a Dask collection. Refuse masked entries, which NumPy would expose."""
    if is_dask_collection(values):
        values = values.compute()
    reject_masked_values(values, input_name)
    # The engine reports a missing value in X with its row and column.
    if input_name != "X" and hasattr(values, "isna") and values.isna().to_numpy().any():
        raise ValueError(f"Input {input_name} contains missing values (NaN or NA). Impute or drop them first.")
    return values


def refuse_large_values(values: Array, input_name: str) -> None:
    """Raise ValueError for a finite value whose square or sums could overflow."""
    magnitude = max(-values.min(), values.max())
    if magnitude > MAX_MAGNITUDE:
        raise ValueError(f"{input_name} contains a value of magnitude {magnitude:g}; the limit is {MAX_MAGNITUDE:g}.")


def read_data(estimator: Any, X: Any, reset: bool, accept_sparse: bool = True) -> Any:
    """Return `X` as a 2-D numeric array or CSR matrix. The engine checks its values.

    With `reset`, record the number and names of the features on `estimator`; otherwise check `X` against them.
    """
    is_plain_array = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in _REAL_DTYPE_KINDS
    if is_plain_array and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    return _convert_data(estimator, read_unmasked(X, "X"), reset, accept_sparse)


def _convert_data(estimator: Any, X: Any, reset: bool, accept_sparse: bool) -> Any:
    """Convert `X` with scikit-learn's validation, and refuse conversions that lose information."""
    sparse_format = "csr" if accept_sparse else False
    try:
        data = validate_data(estimator, X, reset=reset, accept_sparse=sparse_format, ensure_all_finite=False)
        if data.dtype.kind == "O":
            data = data.astype(np.float64)
    except (ValueError, TypeError) as error:
        if not _has_text_or_dates(X):
            raise
        raise ValueError(f"{type(estimator).__name__} needs numbers ({error}). {_ENCODER_ADVICE}") from None
    if data.dtype.kind in "mM":
        raise ValueError(f"X has dtype {data.dtype}; convert dates and durations to numbers first.")
    is_converted = not hasattr(X, "dtype") or X.dtype == object
    if is_converted and isinstance(data, np.ndarray) and data.dtype == np.float64:
        _refuse_rounded_input(X, data)
    return data


def _has_text_or_dates(X: Any) -> bool:
    """Return whether the dataframe or array-like `X` contains strings, dates or durations."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        columns = (column for column in frame.iter_columns() if not column.dtype.is_numeric())
        return any(_has_text_or_dates(column.to_numpy()) for column in columns)
    try:
        array = np.asarray(X)
    except (ValueError, TypeError):  # for example, rows of unequal length
        return False
    if array.dtype.kind == "O":
        return any(isinstance(value, _TEXT_AND_DATE_TYPES) for value in array.flat)
    return array.dtype.kind in _TEXT_AND_DATE_DTYPE_KINDS


def _refuse_rounded_input(X: Any, data: Array) -> None:
    """Raise RoundedIntegerError if the conversion of a list or dataframe `X` to `data` changed an integer."""
    if max(-data.min(), data.max()) < MAX_CONTIGUOUS_INTEGER:
        return
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        columns = [column.to_list() for column in frame.iter_columns() if not column.dtype.is_float()]
    else:
        columns = np.asarray(X, dtype=object).T.tolist()
    for value in chain.from_iterable(columns):
        if isinstance(value, Integral) and float(value) != int(value):
            raise RoundedIntegerError(int(value))


def read_partitions(estimator: Any, X: Any, reset: bool, is_retained: bool = False) -> PartitionedArray | None:
    """Return a Dask collection or a large memory-mapped array `X` as partitions, and None for any other `X`.

    With `is_retained`, the partitions outlive the call, so a mapped array is guarded against changes.
    """
    if isinstance(X, np.ndarray):
        if X.nbytes <= MAX_IN_MEMORY_BYTES or not is_mapped(X):
            return None
        reject_masked_values(X, "X")
        data = read_data(estimator, np.asarray(X), reset)
        return borrow_mapped_array(data) if is_retained else partition_mapped_array(data)
    if not is_dask_collection(X):
        return None
    from nearkin.distributed.partitioned import DaskPartitionedArray

    # The features are recorded or checked on placeholder rows, so that nothing is computed.
    is_dataframe = hasattr(X, "columns")
    if is_dataframe:
        read_data(estimator, X._meta_nonempty, reset)
    partitions = DaskPartitionedArray(X)
    if not is_dataframe:
        read_data(estimator, np.zeros((1, partitions.shape[1])), reset)
    return partitions


def read_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    """Return a float64 copy of `sample_weight` with one non-negative value for each row, or None if it is None."""
    if sample_weight is None:
        return None
    sample_weight = read_unmasked(sample_weight, "sample_weight")
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected one number for each of {row_count} rows.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight contains the negative value {weights.min():g}.")
    refuse_large_values(weights, "sample_weight")
    return weights


def create_generator(random_state: Any) -> np.random.Generator:
    """Return a generator seeded by `random_state`. As in scikit-learn, None draws from NumPy's global state."""
    if isinstance(random_state, Integral | np.random.Generator):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def require_fitted(estimator: Any) -> None:
    """Raise NotFittedError unless `estimator` is fitted. `check_is_fitted` alone is too slow for a single query."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
