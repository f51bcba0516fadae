"""Kernels that vote and impute."""
