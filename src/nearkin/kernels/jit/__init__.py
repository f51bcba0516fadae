"""Compiling kernels: Numba's front end, restricted to what kernels use, with a disk cache."""
