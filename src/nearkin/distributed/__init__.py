"""The Dask back end of the engine's `PartitionedArray` interface."""
