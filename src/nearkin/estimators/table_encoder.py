"""The encoding that the table functions apply, as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from nearkin._typing import Array
from nearkin.estimators.inputs import read_unmasked, require_fitted
from nearkin.table.encoder import Encoder
from nearkin.table.options import EncoderOptions


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table of numbers, categories, dates and missing values as a numeric matrix.

    The type of each column is inferred. Numbers and dates are scaled, and categories are one-hot encoded. A column
    with missing values is imputed and gets an indicator feature. Identifiers, constants and free text are dropped.

    Parameters
    ----------
    use : sequence of str, default=None
        The only columns to encode. If None, all suitable columns are encoded.
    ignore : sequence of str, default=()
        Columns to drop.
    categorical : sequence of str, default=()
        Columns to encode as categories whatever they contain, such as postal codes.
    scale : {"auto", "standard", "range", "robust", "none"}, default="auto"
        "auto" chooses each column's encoding from its values. The others divide
        numbers and dates by their standard deviation, their range, their interquartile range, or nothing.
    metric : str, default="euclidean"
        The distance for which the columns are scaled. After "gower", search with "manhattan".
    decimal : {".", ","}, default=None
        The decimal separator of numbers that are stored as text. If None, it is inferred.
    dates : {"dmy", "mdy"}, default=None
        The order of day and month in dates that are stored as text. If None, it is inferred.
    trailing_minus : {"negative", "bound"}, default=None
        Whether text such as "2,500-" is a negative number, or stands for "2,500 or less". By default, it is inferred.
    missing : sequence or dict, default=()
        Further values that mean missing, such as -1 or "unknown": in all columns, or as a dict by column.
    ordinal : dict, default=None
        For each ordered category, its levels from lowest to highest.
    plain : sequence of str, default=()
        Columns to encode as `scale="standard"` would, without the choices of "auto".

    Attributes
    ----------
    kinds_ : dict of str to str
        For each column, "number", "date", "category", "choices", "vector", "text", or the reason why it is dropped.
    n_features_in_ : int
        Number of columns seen during fit.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the columns seen during fit. Defined only if `X` is a dataframe.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin import TableEncoder
    >>> table = pl.DataFrame({"height": [150.0, 175.0, 200.0, 160.0], "team": ["blue", "red", "blue", "red"]})
    >>> encoder = TableEncoder(scale="range").fit(table)
    >>> encoder.kinds_
    {'height': 'number', 'team': 'category'}
    >>> encoder.get_feature_names_out().tolist()
    ['height', 'team=blue', 'team=red']
    >>> encoder.transform(table[:2]).round(2)
    array([[0.  , 0.71, 0.  ],
           [0.5 , 0.  , 0.71]])
    """

    def __init__(
        self,
        *,
        use: Sequence[Any] | None = EncoderOptions.use,
        ignore: Sequence[Any] = EncoderOptions.ignore,
        categorical: Sequence[Any] = EncoderOptions.categorical,
        scale: str = EncoderOptions.scale,
        metric: str = EncoderOptions.metric,
        decimal: str | None = EncoderOptions.decimal,
        dates: str | None = EncoderOptions.dates,
        trailing_minus: str | None = EncoderOptions.trailing_minus,
        missing: Sequence[Any] | Mapping[Any, Any] = EncoderOptions.missing,
        ordinal: Mapping[Any, Sequence[Any]] | None = EncoderOptions.ordinal,
        plain: Sequence[Any] = EncoderOptions.plain,
    ) -> None:
        self.use = use
        self.ignore = ignore
        self.categorical = categorical
        self.scale = scale
        self.metric = metric
        self.decimal = decimal
        self.dates = dates
        self.trailing_minus = trailing_minus
        self.missing = missing
        self.ordinal = ordinal
        self.plain = plain

    def __sklearn_is_fitted__(self) -> bool:
        return "_encoder" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Infer the type, the scale and the categories of each column.

        Parameters
        ----------
        X : dataframe or array-like of shape (n_samples, n_features)
            A pandas, polars or Arrow table. The columns of an array are named "x0", "x1" and so on.
        y : None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self.__dict__.pop("_encoder", None)  # a failed fit leaves the estimator unfitted
        is_dataframe = _is_dataframe(X)
        table = X if is_dataframe else self._convert_array(X, reset=True)
        self._encoder, _ = Encoder.from_table(table, EncoderOptions(**self.get_params()))
        self.kinds_ = {column.name: column.kind for column in self._encoder.columns}
        self.n_features_in_ = len(self.kinds_)
        if is_dataframe:
            self.feature_names_in_ = np.array(list(self.kinds_), object)
        return self

    def transform(self, X: Any) -> Array:
        """Encode a table.

        Parameters
        ----------
        X : dataframe or array-like of shape (n_samples, n_features)
            The columns of a dataframe are matched by name. An array is accepted only after a fit on an array.

        Returns
        -------
        X_encoded : ndarray of shape (n_samples, n_features_out)
            The float64 matrix, with the columns that `get_feature_names_out` names.
        """
        require_fitted(self)
        is_matched_by_name = hasattr(self, "feature_names_in_") or _is_dataframe(X)
        table = X if is_matched_by_name else self._convert_array(X, reset=False)
        return self._encoder.encode_values(self._encoder.read_columns(table, self.decimal, self.dates))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the encoded features.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        feature_names_out : ndarray of shape (n_features_out,) and dtype object
            "column" for a number or date, "column=value" for a category, and "column is missing" for an indicator.
        """
        require_fitted(self)
        return np.array(self._encoder.get_feature_names(), object)

    def _convert_array(self, X: Any, reset: bool) -> pl.DataFrame:
        """Return the array-like `X` as a dataframe. With `reset`, record its width; otherwise check it."""
        array = validate_data(self, read_unmasked(X, "X"), reset=reset, dtype=None, ensure_all_finite=False)
        return pl.DataFrame([_convert_column(f"x{index}", column) for index, column in enumerate(array.T)])


def _is_dataframe(X: Any) -> bool:
    return isinstance(nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame)


def _convert_column(name: str, values: Array) -> pl.Series:
    """Return the 1-D array `values` as a series. Objects that are not all numbers become text, to be parsed later."""
    if values.dtype.kind in "fiub":
        return pl.Series(name, values, nan_to_null=True)
    if values.dtype.kind in "mM":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
    cells = [None if _is_missing(value) else value for value in values.tolist()]
    if all(cell is None or isinstance(cell, Real) for cell in cells):
        return pl.Series(name, cells, strict=False)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT. pandas is not a dependency."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")
