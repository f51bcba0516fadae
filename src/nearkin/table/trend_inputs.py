"""The inputs of the additive model that adjusts neighbors.

They are the encoded features, and each logarithmic column in its own unit as well: a target is often linear in that.
"""

import numpy as np

from nearkin.table.encoder import Encoder


def build_trend_inputs(encoder: Encoder, rows: np.ndarray) -> np.ndarray:
    """Return the inputs of the encoded `rows`."""
    return np.column_stack(
        [rows, *(encoder.decode_numbers(rows, index) for index in _list_logarithmic_columns(encoder))]
    )


def list_trend_groups(encoder: Encoder) -> np.ndarray:
    """Return the group of each input. There is one for each column's features, and one for each further input."""
    feature_groups = np.repeat(encoder.list_weight_groups(), np.diff(encoder.feature_offsets))
    return np.append(feature_groups, feature_groups.max() + 1 + np.arange(len(_list_logarithmic_columns(encoder))))


def _list_logarithmic_columns(encoder: Encoder) -> list[int]:
    return [index for index, scaling in enumerate(encoder.scalings) if scaling.compression.log_unit is not None]
