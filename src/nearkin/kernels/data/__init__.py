"""Kernels that check, convert and hash rows."""
