"""Validation, conversion, partitioning and quantization of arrays."""
