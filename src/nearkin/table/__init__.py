"""Encoding of a table with mixed column types as a numeric matrix, and decoding of results."""
