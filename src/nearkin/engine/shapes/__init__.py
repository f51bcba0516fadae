"""Clusters of any shape, from a normalized cut of the nearest-neighbor graph."""
