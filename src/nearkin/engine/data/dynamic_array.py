"""An array to which rows are appended in amortized constant time."""

from typing import Any

import numpy as np

from nearkin._typing import Array


class DynamicArray:
    """`rows` is a view of the filled part of a buffer, whose capacity grows by half when it is full."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self._buffer = rows

    def append_rows(self, new_rows: Array) -> None:
        """Append `new_rows`, promoting the dtype if necessary. Earlier views of `rows` stay valid."""
        old_count = len(self.rows)
        new_count = old_count + len(new_rows)
        dtype = np.promote_types(self.rows.dtype, new_rows.dtype)
        if new_count > len(self._buffer) or dtype != self.rows.dtype:
            capacity = max(new_count, old_count + old_count // 2)
            self._buffer = np.empty((capacity, *new_rows.shape[1:]), dtype)
            self._buffer[:old_count] = self.rows
        self._buffer[old_count:new_count] = new_rows
        self.rows = self._buffer[:new_count]

    def __reduce__(self) -> tuple[Any, ...]:
        return DynamicArray, (self.rows,)  # the rest of the buffer is uninitialized memory
