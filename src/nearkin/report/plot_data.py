"""The input of every chart, as plain data.

The command line imports this module at startup, so it imports only the standard library.
"""

from dataclasses import dataclass, field
from typing import Any

OUTLIER_LABEL = "outlier"
TIE_LABEL = "inconclusive"
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")

Records = list[dict[str, Any]]


@dataclass
class PlotData:
    """The records to draw for one model. An empty field omits its chart.

    A group is a cluster or a class. Each comment on a `Records` field lists the keys of its records.
    """

    x_title: str
    y_title: str | None  # None for one-dimensional data, whose y coordinate is jitter
    notes: list[str]
    points: Records  # x, y, tip (the tooltip), and group or value
    legend_title: str = ""
    group_names: list[str] = field(default_factory=list)
    k: int = 0
    k_scores: dict[str, Records] = field(default_factory=dict)  # by the score's title: k, score

    # Clustering
    centers: Records = field(default_factory=list)  # x, y, group
    sizes: Records = field(default_factory=list)  # group, rows
    profile: Records = field(default_factory=list)  # group, column, contrast, typical, tip

    # The animation of Lloyd's algorithm
    epochs: Records = field(default_factory=list)  # epoch, error
    center_paths: Records = field(default_factory=list)  # x, y, epoch, group
    traced_points: Records = field(default_factory=list)  # x, y, groups (the label in each epoch)

    # Prediction
    regions: Records = field(default_factory=list)  # x, x2, y, y2, and group or value
    confusion: Records = field(default_factory=list)  # actual, predicted, rows
    pairs: Records = field(default_factory=list)  # actual, predicted
    weights: Records = field(default_factory=list)  # column, weight
