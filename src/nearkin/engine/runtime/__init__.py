"""Threads, progress reporting, input limits and the cost model."""
