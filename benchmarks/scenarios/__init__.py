"""The benchmark scenarios, one module for each topic. The harness imports every module of this package."""
