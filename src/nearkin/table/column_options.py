"""The encoder options, resolved against the columns of one table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from nearkin.table.categories import normalize_key
from nearkin.table.columns import Column, ColumnReader
from nearkin.table.frames import as_frame, get_categorical_names, get_category_orders
from nearkin.table.missing_codes import mask_markers
from nearkin.table.names import find_column
from nearkin.table.options import COMPONENT_KIND, EncoderOptions


class ColumnOptions:
    """What the options `source` and the dtypes of a table say about each of its columns.

    `frame` is the table, with null for the values that `source.missing` names.
    """

    def __init__(self, table: Any, source: EncoderOptions) -> None:
        self.source = source
        self.frame = as_frame(table)
        self.requested_names = self.find_names(source.use or ())
        self.ignored_names = self.find_names(source.ignore)
        self.plain_names = set(self.find_names(source.plain))
        nominal_names = self.find_names(source.categorical)
        self._orders = {
            name: levels
            for name, levels in get_category_orders(table).items()
            if levels and self.is_automatic(name) and name not in nominal_names
        }
        for selector, levels in (source.ordinal or {}).items():
            self._orders[find_column(selector, self.frame.columns)] = _check_order(selector, levels)
        self.categorical_names = {*nominal_names, *get_categorical_names(table), *self._orders}

        self._markers: dict[str, list[str]] = {}
        markers_by_selector = source.missing if isinstance(source.missing, Mapping) else {None: source.missing}
        for selector, markers in markers_by_selector.items():
            if texts := _list_texts(markers):
                for name in self.frame.columns if selector is None else self.find_names([selector]):
                    self._markers.setdefault(name, []).extend(texts)
        if self._markers:
            self.frame = pl.DataFrame([mask_markers(cells, self._markers.get(cells.name, ())) for cells in self.frame])
        self._reader = ColumnReader(self.frame, source)

    def find_names(self, selectors: Sequence[Any] | str | int) -> list[str]:
        """Return the names of the columns `selectors`, which may be a single one."""
        return [find_column(selector, self.frame.columns) for selector in _list_texts(selectors)]

    def is_automatic(self, name: str) -> bool:
        return self.source.is_automatic and name not in self.plain_names

    def is_component(self, name: str) -> bool:
        """Return whether column `name` is part of a vector, and so keeps its values."""
        return self.is_automatic(name) and self.source.get_declared_kind(name) == COMPONENT_KIND

    def read_column(self, name: str, kind: str, is_automatic: bool = True) -> tuple[Column, np.ndarray]:
        """Return the description and the values of column `name`, read as `kind`."""
        is_automatic &= self.is_automatic(name) and not self.is_component(name)
        column, values = self._reader.read_as_kind(name, kind, is_automatic, self._orders.get(name))
        column.missing_markers = self._markers.get(name, [])
        return column, values


def _list_texts(values: Any) -> list[str]:
    """Return the text of each of `values`, which may be a single value."""
    if values is None:
        return []
    return [
        str(value) for value in (values if isinstance(values, Iterable) and not isinstance(values, str) else [values])
    ]


def _check_order(selector: Any, levels: Any) -> list[str]:
    texts = _list_texts(levels)
    if len(texts) < 2 or len(set(map(normalize_key, texts))) < len(texts):
        raise ValueError(f"ordinal (--ordinal) needs two or more different levels for {selector!r}, not {levels!r}.")
    return texts
