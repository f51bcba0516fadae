"""The methods that a classifier and a regressor of a table share."""

from typing import Any

import polars as pl

from nearkin.engine.predict.neighborhoods import get_neighbor_weights
from nearkin.models.base import Model
from nearkin.models.state.supervised import OutputOptions, SupervisedState
from nearkin.models.summaries import SupervisedSummary
from nearkin.models.threads import limit_method_threads
from nearkin.table.frames import append_columns, create_table_like
from nearkin.table.threads import gather_rows

MAX_EXPLANATION_ROWS = 5_000_000


class SupervisedModel[State: SupervisedState, Summary: SupervisedSummary](Model[State, Summary]):
    """A model that predicts a target column from the nearest rows."""

    @limit_method_threads
    def predict(
        self,
        table: Any,
        *,
        probabilities: bool = False,
        interval: float | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Any:
        """Predict the target of each row of a table.

        Parameters
        ----------
        table : pandas, polars or Arrow table
            The rows. Columns are matched by name.
        probabilities : bool, default=False
            For classes: add a column `probability_<class>` for each.
        interval : float, optional
            For numbers: add the columns `low` and `high`, which enclose the target with this probability.
        decimal : {".", ","}, optional
            The decimal mark of numbers that `table` stores as text. By default, it is inferred.
        dates : {"dmy", "mdy"}, optional
            The order of day and month in dates that `table` stores as text. By default, it is inferred.

        Returns
        -------
        result : table of the same type
            `table` with the column `predicted` and, for classes, `confidence`: that class's probability.
            `flag` gives the reason if a row is unlike the fitted rows, and is missing otherwise.
        """
        values = self._read_queries(table, decimal, dates)
        return append_columns(table, self.state.predict_columns(values, OutputOptions(probabilities, interval)))

    @limit_method_threads
    def predict_leave_one_out(self, table: Any, *, probabilities: bool = False, interval: float | None = None) -> Any:
        """Predict each fitted row from its neighbors among the others.

        The tuning has seen these rows, so judge the model by `summary` instead.

        Parameters
        ----------
        table : pandas, polars or Arrow table
            The rows of the fitted table that have a target, in their order.
        probabilities : bool, default=False
            For classes: add a column `probability_<class>` for each.
        interval : float, optional
            For numbers: add the columns `low` and `high`, which enclose the target with this probability.

        Returns
        -------
        result : table of the same type
            `table` with the columns that `predict` adds.
        """
        return append_columns(table, self.state.predict_columns(None, OutputOptions(probabilities, interval)))

    @limit_method_threads
    def explain(self, table: Any, *, decimal: str | None = None, dates: str | None = None) -> Any:
        """List the neighbors behind the prediction for each row of a table.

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
            One row for each neighbor, with the columns `row` (an index in `table`), `predicted`, `neighbor` (an
            index in the fitted table), `distance`, `label`, `adjustment` (if the model adjusts its neighbors), `vote`
            (the neighbor's fraction of the vote), `differs_in` (the columns that add most to the distance), and the
            neighbor's identifiers and used columns under the prefix `neighbor_`. A predicted number is the sum of
            `vote * (label + adjustment)`. A `confidence` is that sum with 1 for the predicted label and 0 for others.
        """
        state = self.state
        estimator = state.estimator
        rule = estimator.rule
        queries = state.encoder.encode_values(self._read_queries(table, decimal, dates))
        result_row_count = len(queries) * rule.k
        if not 0 < result_row_count <= MAX_EXPLANATION_ROWS:
            raise ValueError(
                f"Explaining {len(queries):,} rows with k = {rule.k} gives {result_row_count:,} result rows; "
                f"expected from 1 to {MAX_EXPLANATION_ROWS:,}."
            )
        neighbors, vote_fractions = get_neighbor_weights(estimator.index, queries, rule.k, rule.weights)
        estimates = estimator.estimate_queries(queries)
        query_indices = neighbors.get_query_indices()
        columns = [
            pl.Series("row", query_indices),
            state.build_columns(estimates, OutputOptions())[0].gather(query_indices),
            pl.Series("neighbor", state.table_indices[neighbors.indices]),
            pl.Series("distance", neighbors.distances * state.encoder.distance_unit),
            state.get_target_values(neighbors.indices).alias("label"),
        ]
        if rule.adjustment is not None or rule.calibration is not None:
            outputs = state.select_outputs(estimates)
            adjustments = estimator.compute_adjustments(neighbors, vote_fractions, *outputs)
            columns.append(pl.Series("adjustment", adjustments))
        differences = state.encoder.find_main_differences(
            queries, query_indices, estimator.index.data, neighbors.indices
        )
        columns += [pl.Series("vote", vote_fractions), pl.Series("differs_in", differences)]
        if state.frame.width:
            columns += [
                series.alias(f"neighbor_{series.name}") for series in gather_rows(state.frame, neighbors.indices)
            ]
        return create_table_like(table, columns)
