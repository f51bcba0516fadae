"""The fitted states of a classifier and a regressor: predicting from encoded rows."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.predict.calibration import IntervalCalibration, fit_interval_calibration
from nearkin.engine.predict.classification import INCONCLUSIVE
from nearkin.engine.predict.estimation import Estimates, NeighborEstimator
from nearkin.models.state.base import ModelState
from nearkin.models.state.novelty import NoveltyDetector
from nearkin.table.encoder import ColumnValues
from nearkin.table.names import clear_name

_BLOCK_CELLS = 2**23  # bounds the features and the probabilities that are held at once


class OutputOptions(NamedTuple):
    """The further result columns that the caller asks for, as keyword arguments of `predict`."""

    probabilities: bool = False
    interval: float | None = None

    def check_target(self, is_categorical: bool) -> None:
        if self.probabilities and not is_categorical:
            raise ValueError("probabilities (--probabilities) needs a model that classifies.")
        if self.interval is None:
            return
        if is_categorical:
            raise ValueError("interval (--interval) needs a model that regresses.")
        if not isinstance(self.interval, Real) or not 0 < self.interval < 1:
            raise ValueError(f"interval (--interval) must be between 0 and 1, such as 0.9, not {self.interval!r}.")


@dataclass(frozen=True, eq=False)
class SupervisedState(ModelState):
    estimator: NeighborEstimator  # it stores the rows that have a target
    table_indices: Array  # for each stored row, its index in the fitted table
    evaluation_indices: Array  # the stored rows that the scores come from
    frame: pl.DataFrame  # the identifiers and the used columns of the stored rows; empty in format version 1
    far_distance: float | None  # a query with no nearer row is flagged; None if the model flags nothing

    def compile_query_kernels(self) -> None:
        self.estimator.prepare_single_queries()

    def predict_columns(self, values: ColumnValues | None, options: OutputOptions) -> list[pl.Series]:
        """Return the result columns, `predicted` first. If `values` is None, predict by leave-one-out."""
        estimator = self.estimator
        options.check_target(estimator.class_count is not None)
        row_count = len(estimator.targets if values is None else values[0])
        if values is not None:
            self.encoder.check_encodable(values)
        block_size = 1 + _BLOCK_CELLS // (self.encoder.feature_count + (estimator.class_count or 1))
        blocks = []
        for start in range(0, max(row_count, 1), block_size):
            if values is None:
                block_values = None
                estimates = estimator.estimate_left_out_rows(np.arange(start, min(start + block_size, row_count)))
            else:
                block_values = [array[start : start + block_size] for array in values]
                estimates = estimator.estimate_queries(self.encoder.encode_values(block_values))
            columns = self.build_columns(estimates, options)
            if self._detector is not None:
                columns.append(self._detector.flag_rows(block_values, estimates.nearest_distances))
            blocks.append(columns)
        return [pl.concat(parts, rechunk=False) for parts in zip(*blocks, strict=True)]

    @abstractmethod
    def build_columns(self, estimates: Estimates, options: OutputOptions) -> list[pl.Series]:
        """Return the result columns other than the flag, `predicted` first."""

    @abstractmethod
    def select_outputs(self, estimates: Estimates) -> tuple[Array, Array]:
        """Return the index of the output that each prediction reports, and its value."""

    @abstractmethod
    def get_target_values(self, indices: Array) -> pl.Series:
        """Return the targets of the stored rows `indices`, as the fitted table has them."""

    def _compute_remoteness(self, estimates: Estimates) -> Array:
        """Return each query's distance to its nearest row as a multiple of `far_distance`, and at least 1."""
        return np.maximum(estimates.nearest_distances / (self.far_distance or np.inf), 1)

    @cached_property
    def _detector(self) -> NoveltyDetector | None:
        if self.far_distance is None:
            return None
        return NoveltyDetector(self.encoder, self.estimator.index, self.frame, self.far_distance)


class Decisions(NamedTuple):
    probabilities: Array  # [query, class]
    winners: Array
    is_tied: Array


@dataclass(frozen=True, eq=False)
class ClassifyState(SupervisedState):
    class_values: pl.Series  # in descending order of frequency
    tie_rule: str
    class_factors: list[float] | None  # of the probabilities, in the decision

    def decide_classes(self, estimates: Estimates) -> Decisions:
        """The farther a query is beyond `far_distance`, the closer its probabilities are to uniform."""
        trusts = self._compute_remoteness(estimates)[:, None] ** -2
        probabilities = trusts * estimates.outputs + (1 - trusts) / len(self.class_values)
        if self.class_factors is None:
            return Decisions(probabilities, estimates.winners, estimates.is_tied)
        scores = probabilities * self.class_factors
        is_best = scores == scores.max(axis=1, keepdims=True)
        keeps_winner = is_best[np.arange(len(scores)), estimates.winners]
        winners = np.where(keeps_winner, estimates.winners, is_best.argmax(axis=1))
        return Decisions(probabilities, winners, is_best.sum(axis=1) > 1)

    def select_outputs(self, estimates: Estimates) -> tuple[Array, Array]:
        probabilities, winners, _ = self.decide_classes(estimates)
        return winners, probabilities[np.arange(len(winners)), winners]

    def build_columns(self, estimates: Estimates, options: OutputOptions) -> list[pl.Series]:
        probabilities, winners, is_tied = self.decide_classes(estimates)
        predicted = clear_name(self.class_values).gather(winners).alias("predicted")
        if self.tie_rule == INCONCLUSIVE:
            predicted = predicted.cast(pl.String).set(pl.Series(is_tied), INCONCLUSIVE)
        columns = [predicted, pl.Series("confidence", probabilities[np.arange(len(winners)), winners])]
        if options.probabilities:
            labels = self.class_values.to_list()
            columns += [
                pl.Series(f"probability_{label}", probabilities[:, index]) for index, label in enumerate(labels)
            ]
        return columns

    def get_target_values(self, indices: Array) -> pl.Series:
        return clear_name(self.class_values).gather(self.estimator.targets[indices])


@dataclass(frozen=True, eq=False)
class RegressState(SupervisedState):
    held_out: Array | None  # [2, evaluation row]: the predictions and their spreads; None in format version 1

    def select_outputs(self, estimates: Estimates) -> tuple[Array, Array]:
        return estimates.winners, estimates.outputs[:, 0]

    def build_columns(self, estimates: Estimates, options: OutputOptions) -> list[pl.Series]:
        predictions = estimates.outputs[:, 0]
        columns = [pl.Series("predicted", predictions)]
        if options.interval is not None:
            low_offsets, high_offsets = self._interval_calibration.compute_offsets(estimates.spreads, options.interval)
            remoteness = self._compute_remoteness(estimates)
            lows = np.maximum(predictions + remoteness * low_offsets, self.estimator.min_target)
            columns += [pl.Series("low", lows), pl.Series("high", predictions + remoteness * high_offsets)]
        return columns

    def get_target_values(self, indices: Array) -> pl.Series:
        return pl.Series(self.estimator.targets[indices])

    def predict_evaluation_rows(self) -> tuple[Array, Array, Array]:
        """Return the targets of the evaluation rows, their out-of-sample predictions, and the spreads of those."""
        y_true = self.estimator.targets[self.evaluation_indices]
        if self.held_out is not None:
            return y_true, self.held_out[0], self.held_out[1]
        estimates = self.estimator.estimate_left_out_rows(self.evaluation_indices)
        return y_true, estimates.outputs[:, 0], estimates.spreads

    @cached_property
    def _interval_calibration(self) -> IntervalCalibration:
        y_true, y_pred, spreads = self.predict_evaluation_rows()
        return fit_interval_calibration(y_true - y_pred, spreads)
