"""Predictions from nearest neighbors: voting, means, metric learning and imputation."""
