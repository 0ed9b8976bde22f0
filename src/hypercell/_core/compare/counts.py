"""Turning counts of cells or of molecules into values for the linear model.

A replicate's depth is its effective total number of cells or molecules, and its offset is the log of that depth. A
count is taken as Poisson-lognormal: it is Poisson with the mean exp(offset + log rate), and the log rate varies
normally between replicates. The plain log of a small count is biased, by an amount that depends on the depth, so deep
and shallow groups would seem to differ. This module removes that bias.

A block is a set of replicates that share an intercept: the samples of one paired donor, or all unpaired samples.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from hypercell._core.compare.design import Design
from hypercell._core.compare.linear_model import Effects, estimate_effects

PSEUDOCOUNT = 0.5  # With this value, log(count + pseudocount) is nearly unbiased for all but the smallest counts.
LOG_MEANS = np.linspace(-9, 9, 181)  # The table of moments covers these log means. Above them, the bias is negligible.
DEVIATIONS = np.linspace(0, 3, 31)  # It covers these standard deviations of the log rate.
FIT_STEPS = 4  # The fit of each feature's mean and variance starts close, and has settled after this many steps.
OFFSET_FEATURES = 500  # The offsets are fitted on this many features, those with the highest counts.
# A feature gets half the weight in the offsets if its change is this many standard errors from the median change. This
# is the textbook scale for the Cauchy weights of robust regression.
CAUCHY_SCALE = 2.385


class LogRates(NamedTuple):
    """Estimates of the log rates, shape (features, replicates), and what is known of their variance."""

    values: np.ndarray
    sampling_variance: np.ndarray  # This comes from counting alone, and has the shape of the values.
    rate_variance: np.ndarray  # Shape (features, 1). The variance of the true log rates within the blocks.


@cache
def _moment_table() -> np.ndarray:
    """Tabulate three properties of log(count + PSEUDOCOUNT), for each of DEVIATIONS and each of LOG_MEANS.

    They are its expectation, the slope of the expectation in the log mean, and the variance that is due to counting.
    The result has shape (3, deviations, log means).
    """
    # First take the exact Poisson moments, for means up to 300. Counts above 500 are then too unlikely to matter.
    grid = np.linspace(-25, np.log(300), 600)
    counts = np.arange(500)[:, None]
    probabilities = np.exp(counts * grid - np.exp(grid) - special.gammaln(counts + 1))
    logs = np.log(counts + PSEUDOCOUNT)
    mean = (probabilities * logs).sum(0)
    variance = (probabilities * (logs - mean) ** 2).sum(0)

    # Average the Poisson moments over the lognormal rate, by Gauss-Hermite quadrature. Above the grid, the expectation
    # of the log grows as the log mean does, and its variance falls as 1 / mean.
    nodes, weights = special.roots_hermitenorm(21)
    weights = weights / weights.sum()
    log_means = LOG_MEANS[:, None] + DEVIATIONS[:, None, None] * nodes
    beyond = np.maximum(log_means - grid[-1], 0)
    expectation = (np.interp(log_means, grid, mean) + beyond) @ weights
    counting_variance = (np.interp(log_means, grid, variance) * np.exp(-beyond)) @ weights
    return np.stack([expectation, np.gradient(expectation, LOG_MEANS, axis=1), counting_variance])


def _moments(log_means: np.ndarray, rate_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Look up the three properties of `_moment_table`, for log means of shape (features, replicates)."""
    within = np.clip(log_means, LOG_MEANS[0], LOG_MEANS[-1])
    column = np.rint((within - LOG_MEANS[0]) / (LOG_MEANS[1] - LOG_MEANS[0])).astype(int)
    row = np.rint(np.sqrt(rate_variance) / DEVIATIONS[1]).astype(int)
    expectation, slope, variance = _moment_table().reshape(3, -1).take(row * len(LOG_MEANS) + column, axis=1)
    return expectation + slope * (log_means - LOG_MEANS[column]), slope, variance


def log_rates(counts: np.ndarray, offsets: np.ndarray, design: Design) -> LogRates:
    """Estimate the log rates behind `counts`, of shape (features, replicates), given each replicate's offset.

    The log rate of each feature is fitted as if the condition had no effect, with one mean in each of the design's
    blocks and one variance around those means. That fit gives the expectation of each log count, and the slope of that
    expectation in the log rate. The estimate is then

        mean + (log(count + PSEUDOCOUNT) − expectation) / slope,

    which has the same expectation at all depths if the condition has no effect.

    The sampling variance follows from the fitted mean. Each paired donor has a mean of their own, so a donor with few
    cells of a population rightly gets little weight, even if the population is common in the other donors.
    """
    logs = np.log(counts + PSEUDOCOUNT)
    mean = np.log((design.block_sums(counts) + PSEUDOCOUNT) / design.block_sums(np.exp(offsets)))[:, design.block]
    rate_variance = np.full((len(counts), 1), 0.25)  # The fit starts from a typical variance between samples.
    for _ in range(FIT_STEPS):
        expectation, slope, variance = _moments(mean + offsets, rate_variance)
        values, sampling_variance = mean + (logs - expectation) / slope, variance / slope**2
        weights = 1 / (sampling_variance + rate_variance)
        residuals = design.centered(values, weights)
        # The linearisation holds only nearby, so a step is limited to a factor of e in the rate.
        mean = mean + np.clip(values - residuals - mean, -1, 1)
        # The rate's variance is the excess of the squared residuals over what sampling explains. Fitting a block's mean
        # absorbs a part of each value's variance, and leaves `share_left` in its residual. A squared residual has a
        # variance in proportion to 1 / weight², so the average uses the squared weights.
        share_left = 1 - design.block_shares(weights)
        excess = np.vecdot(weights**2, residuals**2 - share_left * sampling_variance)
        excess /= np.vecdot(weights**2, share_left)
        rate_variance = np.clip(excess, DEVIATIONS[1] ** 2, DEVIATIONS[-1] ** 2)[:, None]
    return LogRates(values, sampling_variance, rate_variance)


def _common_shift(rates: LogRates, feature_weights: np.ndarray | float, design: Design) -> np.ndarray:
    """Find the error in each replicate's offset, shape (replicates,).

    A wrong offset shifts all log rates of its replicate alike. So the error is the weighted mean, over the features, of
    the replicate's residuals. `feature_weights` is a number, or has shape (features, 1).
    """
    weights = 1 / (rates.sampling_variance + rates.rate_variance)
    return np.average(design.centered(rates.values, weights), 0, weights * feature_weights)


def depth_offsets(counts: np.ndarray, design: Design) -> np.ndarray:
    """Estimate each replicate's log depth from `counts`, of shape (features, replicates).

    The estimate is the log of the total count, corrected by the shift that the replicate's features have in common.
    Each feature counts there by its precision, not by its size, so one large feature cannot decide the depth.
    """
    log_totals = np.log(counts.sum(0) + PSEUDOCOUNT)
    return log_totals + _common_shift(log_rates(counts, log_totals, design), 1.0, design)


def robust_offsets(counts: np.ndarray, design: Design) -> np.ndarray:
    """Estimate each replicate's log depth from the features that do not change. `counts` is (features, replicates).

    The total count would not do: where one large population shrinks, it makes all the others seem to grow. So features
    get less weight the further their change is from the median change. This assumes that most features do not change.
    """
    counts = counts[np.argsort(-counts.sum(1), kind="stable")[:OFFSET_FEATURES]]
    offsets = depth_offsets(counts, design)
    rates = log_rates(counts, offsets, design)
    change, error, _ = estimate_effects(rates.values, rates.sampling_variance, design)
    # In this median, a feature with a noisy change counts less.
    typical = np.quantile(change, 0.5, weights=1 / error, method="inverted_cdf")
    cauchy_weights = 1 / (1 + ((change - typical) / (CAUCHY_SCALE * error)) ** 2)
    return offsets + _common_shift(rates, cauchy_weights[:, None], design)


def count_effects(counts: np.ndarray, offsets: np.ndarray, design: Design) -> Effects:
    """Test the condition's effect on each row of `counts`, of shape (features, replicates). Changes are in log2."""
    rates = log_rates(counts, offsets, design)
    return estimate_effects(rates.values, rates.sampling_variance, design).scaled(1 / np.log(2))
