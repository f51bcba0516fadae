"""Compiling kernels ahead of the jobs that need them."""
