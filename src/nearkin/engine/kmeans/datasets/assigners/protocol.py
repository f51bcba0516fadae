"""The interface of the kernels that label dense rows."""

from typing import Protocol

from nearkin._typing import Array
from nearkin.kernels.kmeans.centers import Membership


class Assigner(Protocol):
    """Finds each row's nearest center exactly; a tie goes to the lowest center index.

    An assigner may store the centers in another order. A slot is an index into that order.

    Order of calls: either `reset_centers` and then `update_labels` any number of times, or `predict_labels` alone.
    The other members describe the last of these calls. `permute_clusters` and `estimate_margins` require
    `update_labels`, and after `permute_clusters` the next call must be `update_labels`.
    """

    center_indices: Array  # for each slot
    membership: Membership  # each row's slot, and the changes of the last `update_labels`

    @property
    def center_values(self) -> Array:
        """The centers, by center index."""

    @property
    def center_embeddings(self) -> Array:
        """The embedded centers, by center index."""

    def reset_centers(self, centers: Array) -> None:
        """Arrange `centers` in slots, put every row in slot 0, and discard all bounds."""

    def update_labels(self, centers: Array) -> int:
        """Assign the rows to new positions of the same number of centers. Return how many rows changed slot."""

    def predict_labels(self, centers: Array) -> Array:
        """Return the labels for `centers`, whatever the earlier calls were."""

    def get_labels(self) -> Array:
        """Return a new int32 array with each row's center index."""

    def permute_clusters(self, order: Array) -> None:
        """Prepare for `update_labels(centers[order])`."""

    def estimate_losses(self) -> Array | None:
        """Return each row's approximate loss, or None if the kernel kept none."""

    def estimate_margins(self) -> Array:
        """Return each row's approximate loss to its second nearest center, less that to its nearest.

        The assigner must have been created with `with_margins=True`.
        """
