"""Cluster profiles: the typical values of each cluster, and the columns that distinguish it from the whole table."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.table.categories import UNSEEN_CODE
from nearkin.table.columns import Column
from nearkin.table.compression import Compression

_MAX_TRAITS = 3
_MAX_SHARES = 12  # the most frequent levels of a column whose shares are listed
# Thresholds on the absolute contrast, in standard deviations; empirical.
_MIN_TRAIT_CONTRAST = 0.4
_MIN_STRONG_CONTRAST = 1.5
_MIN_LEVEL_VARIANCE = 0.05  # keeps a rare level from getting a large contrast; empirical


class _ColumnProfile(NamedTuple):
    """One column within one cluster."""

    typical_value: Any  # the mean or the most frequent level
    contrast: float  # the standardized difference from the whole table
    trait: str  # such as "very high income"
    shares: dict[str, float] | None = None  # of the levels of a category


class _Bins(NamedTuple):
    """The rows of each cluster. Outliers are in bin 0."""

    indices: np.ndarray
    bin_count: int
    weights: np.ndarray | None

    def sum_values(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted sum of `values` in each bin, or without them the bin's weight."""
        weights = self.weights if values is None else values if self.weights is None else values * self.weights
        return np.bincount(self.indices, weights, self.bin_count)

    def take_rows(self, mask: np.ndarray) -> "_Bins":
        return _Bins(self.indices[mask], self.bin_count, None if self.weights is None else self.weights[mask])


def compute_profiles(
    columns: list[Column],
    values: list[np.ndarray],
    labels: np.ndarray,
    n_clusters: int,
    weights: np.ndarray | None = None,
    compressions: list[Compression] | None = None,
) -> list[dict[str, Any]]:
    """Return each cluster's "size", its "typical" value, "contrasts" and "shares" per column, and its "traits".

    The contrast of a numeric column is measured after its entry of `compressions`.
    """
    bins = _Bins(labels.astype(np.intp) + 1, n_clusters + 1, weights)
    bin_sizes = np.bincount(bins.indices, minlength=bins.bin_count)
    profiles_by_column = [
        _profile_column(column, column_values, bins, compression)
        for column, column_values, compression in zip(
            columns, values, compressions or [Compression()] * len(columns), strict=True
        )
    ]
    return [
        _summarize_cluster(int(bin_sizes[bin_index]), [profiles[bin_index] for profiles in profiles_by_column])
        for bin_index in range(1, n_clusters + 1)
    ]


def _summarize_cluster(size: int, profiles: list[_ColumnProfile]) -> dict[str, Any]:
    contrasts = [profile.contrast for profile in profiles]
    top_indices = np.argsort(-np.abs(contrasts), kind="stable")[:_MAX_TRAITS]
    traits = [profiles[index].trait for index in top_indices if abs(contrasts[index]) >= _MIN_TRAIT_CONTRAST]
    typical_values = [profile.typical_value for profile in profiles]
    shares = [profile.shares for profile in profiles]
    return {"size": size, "typical": typical_values, "contrasts": contrasts, "traits": traits, "shares": shares}


def _profile_column(column: Column, values: np.ndarray, bins: _Bins, compression: Compression) -> list[_ColumnProfile]:
    if column.kind == "category":
        names = ["(other)", "(missing)", *column.level_labels]  # in the order of the codes, from UNSEEN_CODE
        flat_indices = bins.indices * len(names) + (values - UNSEEN_CODE)
        totals = np.bincount(flat_indices, bins.weights, bins.bin_count * len(names)).reshape(-1, len(names))
        return _profile_levels(column, names, totals, bins)
    if column.kind == "choices":
        return _profile_levels(column, column.level_labels, np.column_stack(list(map(bins.sum_values, values.T))), bins)
    if (is_missing := column.find_missing(values)).any():
        values = values[~is_missing]
        bins = bins.take_rows(~is_missing)
    bin_weights = bins.sum_values()
    if column.is_multivalued:
        comparisons = [_compare_means(component, bins, bin_weights) for component in values.T]
        _, offsets, variances = zip(*comparisons, strict=True)
        contrasts = np.sqrt(np.square(offsets).sum(axis=0) / (sum(variances) or 1))
        return [_ColumnProfile(None, contrast, f"distinct {column.name}") for contrast in contrasts.tolist()]
    means, mean_offsets, variance = _compare_means(values, bins, bin_weights)
    if not compression.is_identity:
        _, mean_offsets, variance = _compare_means(compression.compress_values(values), bins, bin_weights)
    contrasts = mean_offsets / (variance**0.5 or 1)
    return [
        _ColumnProfile(column.format_value(mean), contrast, _describe_contrast(column, contrast))
        for mean, contrast in zip(means.tolist(), contrasts.tolist(), strict=True)
    ]


def _compare_means(values: np.ndarray, bins: _Bins, bin_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each bin's mean (NaN if it is empty), its difference from the overall mean, and the overall variance."""
    references = np.zeros(bins.bin_count)  # a member of each bin, so that the mean of equal values is exact
    references[bins.indices] = values
    has_weight = bin_weights > 0
    means = references + bins.sum_values(values - references[bins.indices]) / np.where(has_weight, bin_weights, np.nan)
    if not has_weight.any():
        return means, np.zeros(bins.bin_count), 0.0
    base = means[has_weight][0]
    overall_mean = base + np.average(means[has_weight] - base, weights=bin_weights[has_weight])
    deviations = values - overall_mean
    squares = np.einsum("i,i->", deviations, deviations if bins.weights is None else deviations * bins.weights)
    return means, np.nan_to_num(means - overall_mean), float(squares / bin_weights.sum())


def _describe_contrast(column: Column, contrast: float) -> str:
    below_word, above_word = ("early", "late") if column.kind == "date" else ("low", "high")
    trait = f"{above_word if contrast > 0 else below_word} {column.name}"
    return f"very {trait}" if abs(contrast) > _MIN_STRONG_CONTRAST else trait


def _profile_levels(column: Column, names: list[str], totals: np.ndarray, bins: _Bins) -> list[_ColumnProfile]:
    """Compare the share of each level in each bin with its overall share. `totals` is [bin, level]."""
    bin_weights = bins.sum_values()
    fractions = totals / np.where(bin_weights, bin_weights, 1)[:, None]
    overall_fractions = totals.sum(axis=0) / bin_weights.sum()
    variances = np.maximum(overall_fractions * (1 - overall_fractions), _MIN_LEVEL_VARIANCE)
    contrasts = (fractions - overall_fractions) / np.sqrt(variances)
    listed_levels = np.argsort(-overall_fractions, kind="stable")[
        : min(_MAX_SHARES, np.count_nonzero(overall_fractions))
    ]
    if column.is_ordered:
        listed_levels.sort()
    profiles = []
    for bin_fractions, bin_contrasts in zip(fractions, contrasts, strict=True):
        top_level = bin_contrasts.argmax()
        trait = f"{column.name} = {names[top_level]} ({bin_fractions[top_level]:.0%})"
        shares = {names[level]: float(bin_fractions[level]) for level in listed_levels}
        profiles.append(_ColumnProfile(names[bin_fractions.argmax()], float(bin_contrasts[top_level]), trait, shares))
    return profiles
