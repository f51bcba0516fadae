"""Kernels that cut a graph."""
