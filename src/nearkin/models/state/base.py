"""What the fitted states of all kinds of model share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypedDict

from nearkin.table.encoder import Encoder


class Conventions(TypedDict, total=False):
    """How a table's text writes numbers and dates, as keyword arguments of `predict` and `Encoder.read_columns`."""

    decimal: str | None
    dates: str | None


@dataclass(frozen=True, eq=False)
class ModelState(ABC):
    encoder: Encoder

    @abstractmethod
    def compile_query_kernels(self) -> None:
        """Compile, or load, every kernel that a later query of one row can need."""
