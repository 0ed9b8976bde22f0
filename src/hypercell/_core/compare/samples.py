"""Distances between samples, from their composition and from their expression within each population.

Each sample gets a profile. Its entries are the centred log shares of the populations, and the mean of each feature in
each population. Every entry is standardised over the samples, and shrunk towards zero as far as it rests on few cells.
The profiles can have millions of entries, so only their inner products are kept.
"""

from __future__ import annotations

import numpy as np

from hypercell._core.compare.counts import depth_offsets, log_rates
from hypercell._core.compare.design import Design
from hypercell._core.compare.expression import Pseudobulk, within_sample_variance

COMPOSITION_SHARE = 0.3  # Composition gets this share of the profiles' variance, and expression the rest.
# Composition and expression are each divided by their variance, plus this floor. That variance is 1 without sampling
# noise, and near 0 if noise is all there is. The floor keeps pure noise from being scaled up to a full share.
NOISE_FLOOR = 0.05
ORDINARY_LENGTH = 1.5  # A profile up to this many times the median length is ordinary, and a longer one an outlier's.
FIT_STEPS = 3  # The estimate of the variance between samples has settled after this many steps.


def _inner_products(values: np.ndarray, sampling_variance: np.ndarray) -> np.ndarray:
    """Turn `values`, of shape (features, samples), into z-scores, and return the samples' inner products.

    A value is taken as a true value plus sampling noise. Its score is the expected z-score of the true value, so a
    noisy value is shrunk towards zero. The result has shape (samples, samples), and is a mean over the features.
    """
    floor = 1e-12 * sampling_variance.min(1, keepdims=True)
    true_variance = values.var(1, keepdims=True)
    for _ in range(FIT_STEPS):
        weights = 1 / (sampling_variance + true_variance)
        deviations = values - np.average(values, 1, weights, keepdims=True)
        true_variance = np.maximum(np.average(deviations**2 - sampling_variance, 1, weights**2, keepdims=True), floor)
    scores = deviations * np.sqrt(true_variance) / (true_variance + sampling_variance)
    return scores.T @ scores / len(values)


def composition_products(counts: np.ndarray) -> np.ndarray:
    """Give the inner products, shape (samples, samples), of the compositions in `counts` (populations, samples)."""
    design = Design.without_condition(counts.shape[1])
    rates = log_rates(counts, depth_offsets(counts, design), design)
    return _inner_products(rates.values, rates.sampling_variance)


def expression_products(bulk: Pseudobulk) -> np.ndarray:
    """Give the inner products of the samples' mean expression, shape (samples, samples).

    Each of the units of `bulk` is one population, and `bulk` must have sums of squares. The products are computed
    within each population, and then averaged with the populations' numbers of cells as weights.
    """
    assert bulk.squares is not None
    n_units, n_samples = bulk.n_cells.shape
    products = np.zeros((n_samples, n_samples))
    for unit, n_cells in zip(np.eye(n_units, dtype=bool), bulk.n_cells, strict=True):
        present = n_cells > 0
        sums, squares = (bulk.pooled(matrix, unit)[:, present] for matrix in (bulk.sums, bulk.squares))
        variance = within_sample_variance(sums, squares, n_cells[present])
        if (varies := variance > 0).any():
            means, sampling_variance = sums[varies] / n_cells[present], variance[varies, None] / n_cells[present]
            products[np.ix_(present, present)] += n_cells.sum() * _inner_products(means, sampling_variance)
    return products / bulk.n_cells.sum()


def sample_map(composition: np.ndarray, expression: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the two matrices of inner products, and place the samples by classical multidimensional scaling.

    Small samples are shrunk more than large ones, so modest differences in the profiles' lengths mean little. Ordinary
    profiles are therefore scaled to length 1, as for the cosine distance. An outlier's profile is divided by
    ORDINARY_LENGTH times the median length instead, so it stays longer than 1 and lies far out.

    Return coordinates of shape (samples, samples), in order of falling variance, and each profile's length over the
    median.
    """
    blocks = ((COMPOSITION_SHARE, composition), (1 - COMPOSITION_SHARE, expression))
    products = np.sum([share * block / (block.diagonal().mean() + NOISE_FLOOR) for share, block in blocks], axis=0)
    lengths = np.sqrt(products.diagonal()) + 1e-150
    scales = 1 / np.minimum(lengths, ORDINARY_LENGTH * np.median(lengths))
    centering = np.eye(len(lengths)) - 1 / len(lengths)
    variances, axes = np.linalg.eigh(centering @ (products * np.outer(scales, scales)) @ centering)
    return (axes * np.sqrt(np.maximum(variances, 0)))[:, ::-1], lengths / np.median(lengths)
