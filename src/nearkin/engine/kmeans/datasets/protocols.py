"""The interfaces through which k-means reads its rows, whatever their storage.

| Protocol          | Used by                        | Implemented by                       |
|-------------------|--------------------------------|--------------------------------------|
| `LloydDataset`    | `run_lloyd`, `run_final_lloyd` | dense, sparse, small and partitioned |
| `SamplingDataset` | the optimizers                 | dense, sparse and small              |
| `LossDataset`     | the optimizers, trimming       | dense, sparse and small              |

A dataset is stateful: several methods describe the last assignment. Each protocol gives its order of calls.
"""

from typing import Any, NamedTuple, Protocol

from nearkin._typing import Array
from nearkin.engine.kmeans.geometry import Geometry


class ClusterStatistics(NamedTuple):
    """The result of one assignment. Each array has an entry for each center."""

    means: Array  # of the embedded rows; a cluster without weight keeps its center
    cluster_weights: Array
    sizes: Array  # row counts
    cluster_inertia: Array  # weighted sums of the losses to the centers that were assigned to, not to `means`
    moved: int  # the number of rows whose label changed; every row in a first assignment


class FarthestRows(NamedTuple):
    """Rows in order of decreasing loss."""

    points: Array
    weights: Array
    losses: Array


class LloydDataset(Protocol):
    """What a Lloyd iteration needs.

    Order of calls: `reset_labels` (optional on a new dataset), then `assign_rows` any number of times with equally many
    centers. `find_farthest_rows`, `get_labels` and `permute_clusters` require an `assign_rows` since the last reset.
    After `permute_clusters`, the next call must be `assign_rows`.
    """

    geometry: Geometry

    def reset_labels(self) -> None:
        """Make the next `assign_rows` a first assignment, which may have any number of centers."""

    def assign_rows(self, centers: Array) -> ClusterStatistics:
        """Label each row with its nearest center. A tie goes to the lowest index."""

    def find_farthest_rows(self, max_count: int, loss_limit: float) -> FarthestRows:
        """Return up to `max_count` rows of positive weight with the largest losses in the range (0, `loss_limit`)."""

    def get_labels(self) -> Array:
        """Return the int32 labels of the last assignment. For partitioned rows the array is lazy or memory-mapped."""

    def permute_clusters(self, order: Array) -> None:
        """Prepare for `assign_rows(centers[order])`, where `centers` are those of the last assignment."""


class SamplingDataset(Protocol):
    """Random access to the rows. These members have no state, and may be used in any order."""

    geometry: Geometry
    weights: Array | None  # None stands for all ones

    @property
    def row_count(self) -> int: ...

    @property
    def column_count(self) -> int: ...

    @property
    def is_sparse(self) -> bool: ...

    @property
    def values_per_row(self) -> float:
        """The mean number of stored values in a row."""

    def take_rows(self, indices: Array) -> Array:
        """Return a dense float64 copy of the rows at `indices`, not normalized."""

    def get_column(self, column_index: int) -> Array:
        """Return one column as a dense vector, which must not be modified."""


class LossDataset(Protocol):
    """Results for each row. A loss is the row's term of the inertia for a unit of weight.

    Order of calls: `predict_labels` or `LloydDataset.assign_rows`, then `compute_losses` and `estimate_losses` in any
    order. `estimate_margins` requires `assign_rows`, on a dataset that was created with `with_margins=True`. After
    `predict_labels`, call `reset_labels` before the next `assign_rows`. The caller may modify the returned losses.
    """

    def predict_labels(self, centers: Array) -> Array:
        """Return the labels that `assign_rows` would give, without computing cluster statistics."""

    def compute_losses(self) -> Array:
        """Return each row's exact loss to its center."""

    def estimate_losses(self) -> Array:
        """Return an approximate upper bound on each row's loss, by the cheapest means."""

    def estimate_margins(self) -> Array:
        """Return approximately how much each row's loss would rise if its center were removed."""


class KMeansDataset(LloydDataset, SamplingDataset, LossDataset, Protocol):
    """Rows in this process's memory.

    `data` is the dense array or CSR matrix, for code that hands all of it to a kernel or to the user, or that derives
    another dataset from it. The optimizers do not read it.
    """

    data: Any

    def reset_sums(self) -> None:
        """Make the next `assign_rows` sum all rows again, so that its rounding does not depend on earlier calls."""
