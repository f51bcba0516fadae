"""The column options shared by the table functions, `TableEncoder` and the command line, with their defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

SCALES = ("auto", "standard", "range", "robust", "none")
TRAILING_MINUS_MEANINGS = ("negative", "bound")  # of "2,500-": as in accounting, or "or less" as in census tables
COMPONENT_KIND = "component"  # declared for each column of a matrix in an array file
_SELF_SCALING_METRICS = ("gower", "hamming", "haversine", "jaccard")  # these ignore `scale`
_CHOICES_BY_OPTION = {
    "scale": SCALES,
    "decimal": (".", ",", "unknown", None),
    "dates": ("dmy", "mdy", None),
    "trailing_minus": (*TRAILING_MINUS_MEANINGS, None),
}


@dataclass(frozen=True)
class EncoderOptions:
    """Overrides of how columns are selected, parsed and scaled. The field names are public keyword arguments."""

    use: Sequence[Any] | None = None
    ignore: Sequence[Any] = ()
    categorical: Sequence[Any] = ()
    scale: str = "auto"
    metric: str = "euclidean"
    decimal: str | None = None  # "unknown" is like None, except that "1.234" is ambiguous, as "1,234" always is
    dates: str | None = None
    trailing_minus: str | None = None
    missing: Sequence[Any] | Mapping[Any, Any] = ()  # values for all columns, or by column with None for all
    ordinal: Mapping[Any, Sequence[Any]] | None = None
    plain: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for name in ("use", "ignore", "categorical", "plain"):
            selectors = getattr(self, name)
            if isinstance(selectors, str | int):  # a single column
                object.__setattr__(self, name, [selectors])
        for name, choices in _CHOICES_BY_OPTION.items():
            value = getattr(self, name)
            if value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
        if self.ordinal is not None and not isinstance(self.ordinal, Mapping):
            raise ValueError(f"ordinal must map each column to the list of its levels, not be {self.ordinal!r}.")

    @property
    def is_automatic(self) -> bool:
        """Whether the encoding of each column is chosen from its values."""
        return self.scale == "auto" and self.metric not in _SELF_SCALING_METRICS

    def get_declared_kind(self, name: str) -> str | None:
        """Return the kind that the table's source gives column `name`, which then is not inferred."""
        return None


@dataclass(frozen=True)
class FileEncoderOptions(EncoderOptions):
    """The options for a table from a file, which may declare a column to be an index or a category."""

    declared_kinds: Mapping[str, str] = field(default_factory=dict)

    def get_declared_kind(self, name: str) -> str | None:
        return self.declared_kinds.get(name)
