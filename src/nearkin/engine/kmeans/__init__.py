"""k-means: seeding, optimization of the initial centers, and Lloyd iterations."""
