"""Finding the most similar rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import asdict

from nearkin.engine.runtime.limits import check_neighbor_count
from nearkin.engine.search.index import ExactIndex
from nearkin.models.base import Model
from nearkin.models.presentation.neighbors import NeighborsPresenter
from nearkin.models.serializers import NeighborsSerializer
from nearkin.models.state.neighbors import NeighborsState
from nearkin.models.summaries import NeighborsSummary, summarize_table
from nearkin.models.threads import limit_function_threads, limit_method_threads
from nearkin.table.encoder import ColumnValues, Encoder
from nearkin.table.frames import append_columns, as_frame
from nearkin.table.options import EncoderOptions
from nearkin.table.scaling import create_radian_scaling
from nearkin.table.threads import gather_rows

DEFAULT_K = 5
MAX_RESULT_CELLS = 500_000_000


class NeighborsModel(Model[NeighborsState, NeighborsSummary]):
    """A nearest-neighbor index of a table, as `nearkin.neighbors` returns it.

    Attributes
    ----------
    summary : dict
        `k`, and how the columns were treated.
    n_jobs : int or None
        The number of threads that the model's methods use.
    """

    serializer = NeighborsSerializer()
    presenter = NeighborsPresenter()

    @limit_method_threads
    def query(
        self, table: Any = None, k: int | None = None, *, decimal: str | None = None, dates: str | None = None
    ) -> Any:
        """Find the nearest stored rows of each row of a table. `predict` is the same method.

        Parameters
        ----------
        table : pandas, polars or Arrow table, optional
            The queries. Columns are matched by name. By default, each stored row gets its nearest other rows.
        k : int, optional
            The number of neighbors. By default, the model's.
        decimal : {".", ","}, optional
            The decimal mark of numbers that `table` stores as text. By default, it is inferred.
        dates : {"dmy", "mdy"}, optional
            The order of day and month in dates that `table` stores as text. By default, it is inferred.

        Returns
        -------
        result : table of the same type
            Each query `k` times, with the columns `rank` (from 1), `neighbor` (an index in the stored table),
            `distance`, and the neighbor's own columns under the prefix `neighbor_`.
        """
        state = self.state
        is_self_query = table is None
        k = check_neighbor_count(self.summary_record.k if k is None else k, len(state.index), is_self_query)
        if is_self_query:
            table = state.frame if self.fitted_table is None else self.fitted_table
            queries = None
            query_count = len(state.index)
        else:
            queries = state.encoder.encode_compactly(self._read_queries(table, decimal, dates))
            query_count = queries.shape[0]
        result_width = 2 * state.frame.width + 3  # the query's and the neighbor's columns; rank, neighbor, distance
        if query_count * k * result_width > MAX_RESULT_CELLS:
            raise ValueError(
                f"{query_count:,} rows with k = {k:,} neighbors each make more than {MAX_RESULT_CELLS:,} cells. "
                "Ask for fewer."
            )
        if query_count:
            distances, indices = state.index.search_knn(queries, k)
        else:
            distances = np.empty(0)
            indices = np.empty(0, np.int64)
        columns = [
            pl.Series("rank", np.tile(np.arange(1, k + 1), query_count)),
            pl.Series("neighbor", indices.ravel()),
            pl.Series("distance", distances.ravel() * state.encoder.distance_unit),
            *(series.alias(f"neighbor_{series.name}") for series in gather_rows(state.frame, indices.ravel())),
        ]
        return append_columns(table, columns, np.repeat(np.arange(query_count), k))

    predict = query


def neighbors(
    table: Any,
    k: int | None = None,
    *,
    use: Sequence[Any] | None = None,
    ignore: Sequence[Any] = (),
    categorical: Sequence[Any] = (),
    scale: str = "auto",
    metric: str = "euclidean",
    decimal: str | None = None,
    dates: str | None = None,
    trailing_minus: str | None = None,
    missing: Sequence[Any] | Mapping[Any, Any] = (),
    ordinal: Mapping[Any, Sequence[Any]] | None = None,
    plain: Sequence[Any] = (),
    n_jobs: int | None = None,
) -> NeighborsModel:
    """Index the rows of a table for nearest-neighbor search.

    Parameters
    ----------
    table : pandas, polars or Arrow table
        The rows to search among.
    k : int, optional
        The number of neighbors that `query` returns. By default 5, or fewer if the table has under 6 rows.
    use : sequence of str, optional
        The only columns that the distance uses. By default, all but identifiers, constants and free text.
    ignore : sequence of str, default=()
        Columns to leave out of the distance.
    categorical : sequence of str, default=()
        Columns to treat as categories, even if they hold numbers.
    scale : {"auto", "standard", "range", "robust", "none"}, default="auto"
        "auto" chooses each column's encoding from its values, and notes the choice in the summary. The others divide
        numbers and dates by their standard deviation, their range, their interquartile range, or nothing.
    metric : str, default="euclidean"
        A metric of `NearestNeighbors`, or "gower". "haversine" takes latitude and longitude in degrees.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are stored as text. By default, it is inferred.
    dates : {"dmy", "mdy"}, optional
        The order of day and month in dates that are stored as text. By default, it is inferred.
    trailing_minus : {"negative", "bound"}, optional
        Whether text such as "2,500-" is a negative number, or stands for "2,500 or less". By default, it is inferred.
    missing : sequence or dict, default=()
        Further values that mean missing, such as -1 or "unknown": in all columns, or as a dict by column.
    ordinal : dict, optional
        For each ordered category, its levels from lowest to highest.
    plain : sequence of str, default=()
        Columns to encode as `scale="standard"` would, without the choices of "auto".
    n_jobs : int, optional
        The number of threads, for the fit and for the model's methods. By default, all available.

    Returns
    -------
    model : NeighborsModel
        The index. Its `query` finds neighbors.

    Examples
    --------
    >>> import nearkin, polars as pl
    >>> shops = pl.DataFrame({"shop": ["north", "east", "south"], "x": [0.0, 4.0, 0.5], "y": [4.0, 0.0, -4.0]})
    >>> model = nearkin.neighbors(shops, k=2, use=["x", "y"], scale="none")
    >>> model.query(pl.DataFrame({"x": [3.0], "y": [0.0]})).select("neighbor_shop", "rank").rows()
    [('east', 1), ('south', 2)]
    """
    encoder_options = EncoderOptions(
        use, ignore, categorical, scale, metric, decimal, dates, trailing_minus, missing, ordinal, plain
    )
    return fit_neighbors_model(table, k, encoder_options, n_jobs=n_jobs)


@limit_function_threads
def fit_neighbors_model(
    table: Any, k: int | None, encoder_options: EncoderOptions, *, n_jobs: int | None
) -> NeighborsModel:
    """Implement `neighbors`."""
    encoder, values = Encoder.from_table(table, encoder_options)
    if encoder_options.metric == "euclidean":
        encoder, values = _prefer_haversine(encoder, values)
    row_count = len(values[0])
    if k is None:
        k = max(1, min(DEFAULT_K, row_count - 1))
    k = check_neighbor_count(k, row_count)
    index = ExactIndex(encoder.encode_compactly(values), encoder.engine_metric, copy=False)
    summary = NeighborsSummary(**asdict(summarize_table(encoder, values)), k=k)
    return NeighborsModel(NeighborsState(encoder, index, as_frame(table)), summary, table, encoder_options, n_jobs)


def _prefer_haversine(encoder: Encoder, values: ColumnValues) -> tuple[Encoder, ColumnValues]:
    """Switch to distances in kilometers if the only used columns are one position, which no row lacks."""
    axes = [scaling.axis for scaling in encoder.scalings if not scaling.missing_indicator]
    if len(values) != 2 or set(axes) != {"latitude", "longitude"}:
        return encoder, values
    order = slice(None, None, 1 if axes[0] == "latitude" else -1)
    columns = encoder.used_columns[order] + [column for column in encoder.columns if not column.is_used]
    return Encoder(columns, [create_radian_scaling() for _ in axes], encoder.scale, "haversine"), values[order]
