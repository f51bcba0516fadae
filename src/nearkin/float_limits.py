"""The limits of float64, shared by the code that reads files, tables and arrays."""

MAX_CONTIGUOUS_INTEGER = 2**53  # float64 holds every integer up to this magnitude
