"""The implementations of the `Searcher` protocol."""
