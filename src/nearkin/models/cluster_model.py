"""A fitted clustering of a table."""

from typing import Any

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.kmeans.driver import trace_lloyd
from nearkin.engine.kmeans.params import DEFAULT_PARAMS
from nearkin.models.base import Model
from nearkin.models.cluster_explanations import explain_assignments
from nearkin.models.presentation.clusters import ClusterPresenter
from nearkin.models.serializers import ClusterSerializer
from nearkin.models.state.base import Conventions
from nearkin.models.state.clusters import ClusterState
from nearkin.models.summaries import ClusterSummary, TraceEpoch
from nearkin.models.threads import limit_method_threads
from nearkin.persistence.conversion import convert_to_builtins
from nearkin.table.frames import append_columns, create_table_like
from nearkin.table.options import EncoderOptions


class ClusterModel(Model[ClusterState, ClusterSummary]):
    """A clustering of a table, as `nearkin.cluster` returns it.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,) or None
        The cluster of each fitted row, or -1 for an outlier. Cluster 0 is the largest. None for a loaded model.
    summary : dict
        The results of the fit, such as `k`, `sizes`, `centers` and `inertia`.
    n_jobs : int or None
        The number of threads that the model's methods use.
    """

    serializer = ClusterSerializer()
    presenter = ClusterPresenter()

    def __init__(
        self,
        state: ClusterState,
        summary: ClusterSummary,
        fitted_table: Any = None,
        encoder_options: EncoderOptions | None = None,
        n_jobs: int | None = None,
        labels: Array | None = None,
    ) -> None:
        super().__init__(state, summary, fitted_table, encoder_options, n_jobs)
        self.labels = labels

    @limit_method_threads
    def predict(self, table: Any, *, decimal: str | None = None, dates: str | None = None) -> Any:
        """Assign each row of a table to a cluster.

        Parameters
        ----------
        table : pandas, polars or Arrow table
            The rows. Columns are matched by name.
        decimal : {".", ","}, optional
            The decimal mark of numbers that `table` stores as text. By default, it is inferred.
        dates : {"dmy", "mdy"}, optional
            The order of day and month in dates that `table` stores as text. By default, it is inferred.

        Returns
        -------
        result : table of the same type
            `table` with the columns `cluster` (-1 for an outlier) and `distance`, to the cluster's center.
        """
        values = self._read_queries(table, decimal, dates)
        if len(values[0]):
            dataset = self.state.build_dataset(values)
            labels, losses = self.state.assign_rows(dataset)
            distances = self.state.convert_distances(dataset.geometry.losses_to_distances(losses))
        else:
            labels = np.empty(0, np.int32)
            distances = np.empty(0)
        return append_columns(table, [pl.Series("cluster", labels, pl.Int64), pl.Series("distance", distances)])

    @limit_method_threads
    def explain(self, table: Any, *, decimal: str | None = None, dates: str | None = None) -> Any:
        """Say why each row of a table is in its cluster, or is an outlier.

        Parameters
        ----------
        table : pandas, polars or Arrow table
            The rows. Columns are matched by name.
        decimal : {".", ","}, optional
            The decimal mark of numbers that `table` stores as text. By default, it is inferred.
        dates : {"dmy", "mdy"}, optional
            The order of day and month in dates that `table` stores as text. By default, it is inferred.

        Returns
        -------
        explanation : table of the same type
            One row for each of `table`, with the columns `row`, `cluster`, `distance`, `next_cluster` (the nearest
            one that the row is not in), `next_distance` and `reason`. The reason names the columns that most favor
            the row's cluster over the next, or that add most to an outlier's distance.
        """
        values = self._read_queries(table, decimal, dates)
        return create_table_like(table, explain_assignments(self.state, self.summary_record, values))

    def trace(self, table: Any, *, decimal: str | None = None, dates: str | None = None) -> list[dict[str, Any]]:
        """Run Lloyd's algorithm on a table, from the seeds that `search="none"` would take, and record each epoch.

        Parameters
        ----------
        table : pandas, polars or Arrow table
            The rows. Columns are matched by name.
        decimal : {".", ","}, optional
            The decimal mark of numbers that `table` stores as text. By default, it is inferred.
        dates : {"dmy", "mdy"}, optional
            The order of day and month in dates that `table` stores as text. By default, it is inferred.

        Returns
        -------
        epochs : list of dict
            For each epoch: `centers` in the table's units, `sizes`, `error` (the inertia) and `moved` (the number
            of rows that changed cluster).
        """
        epochs = trace_epochs(self, table, Conventions(decimal=decimal, dates=dates))
        return [convert_to_builtins(epoch) for epoch in epochs]


@limit_method_threads
def trace_epochs(model: ClusterModel, table: Any, conventions: Conventions) -> list[TraceEpoch]:
    """Implement `ClusterModel.trace`, with typed records."""
    state = model.state
    dataset = state.build_dataset(state.encoder.read_columns(table, **conventions), has_many_passes=True)
    cluster_count = min(len(state.centers), dataset.row_count)
    rng = np.random.default_rng(model.summary_record.seed)
    return [
        TraceEpoch(
            centers=state.decode_points(centers),
            cluster_sizes=statistics.sizes.astype(int).tolist(),
            inertia=float(statistics.cluster_inertia.sum()),
            reassigned_count=statistics.moved,
        )
        for centers, statistics in trace_lloyd(dataset, cluster_count, DEFAULT_PARAMS, rng)
    ]
