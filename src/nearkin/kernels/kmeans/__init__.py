"""Kernels that assign rows to centers, and that optimize centers."""
