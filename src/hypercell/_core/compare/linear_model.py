"""The weighted linear model behind the tests of abundance and of expression.

The input is a table of features by replicates. A feature is a population, a gene or a marker. Each feature is fitted by

    value ~ block + covariates + condition,    with weights 1 / (sampling variance + biological variance).

The sampling variance comes from measuring a limited number of cells, and is known. The biological variance is estimated
for each group of replicates, from all features together. The standard error comes from the residuals, so it does not
need the weights to be right. Few replicates give a noisy standard error, so each feature's is shrunk towards those of
the other features. Finally, no p-value may be lower than the sampling variance alone would give.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hypercell._core.compare.design import TOLERANCE, Design

VARIANCE_FEATURES = 200  # The biological variances are a few numbers, so this many features are enough to fit them.
VARIANCE_STEPS = 6  # Further steps of that fit change the weights too little to matter.
OUTLIER_DF = 4  # The usual degrees of freedom of a robust t likelihood. It limits the say of a very variable feature.
MAX_PRIOR_DF = 8  # With more trust in the other features' variances, real null studies have too many false calls.


class Effects(NamedTuple):
    """The condition's effect on each feature. All arrays have one shape, and hold NaN where nothing was tested."""

    change: np.ndarray
    standard_error: np.ndarray
    df: np.ndarray  # The degrees of freedom of the t distribution that change / standard_error follows under the null.

    @property
    def p_value(self) -> np.ndarray:
        """The two-sided p-value of the t test."""
        return 2 * special.stdtr(self.df, -np.abs(self.change / self.standard_error))

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% confidence interval."""
        return special.stdtrit(self.df, 0.975) * self.standard_error

    @classmethod
    def untested(cls, shape: tuple[int, ...]) -> Effects:
        """Make arrays of NaN, for `fill` to write into."""
        return cls(*np.full((3, *shape), np.nan))

    def fill(self, where: tuple[np.ndarray | int, ...], effects: Effects) -> None:
        """Write `effects` into these arrays at the index `where`."""
        for own, new in zip(self, effects, strict=True):
            own[where] = new

    def scaled(self, unit: np.ndarray | float) -> Effects:
        """Multiply the changes and their standard errors by `unit`."""
        return Effects(self.change * unit, self.standard_error * unit, self.df)


@dataclass(frozen=True)
class WeightedFit:
    """A weighted least-squares fit of every feature, in the whitened form: all terms are multiplied by √weight.

    Attributes
    ----------
    change
        Shape (features,). The coefficient of the condition.
    influence
        Shape (features, replicates). The coefficient is the sum of `influence` times the whitened values.
    residuals
        Shape (features, replicates). The whitened residuals.
    basis
        Shape (features, predictors, replicates). An orthonormal basis of the whitened, block-centred predictors.
    block_leverage
        Shape (features, replicates). Each replicate's share of its block's weight.
    """

    design: Design
    change: np.ndarray
    influence: np.ndarray
    residuals: np.ndarray
    basis: np.ndarray
    block_leverage: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, design: Design) -> WeightedFit:
        """Fit `values` with `weights`, both of shape (features, replicates)."""
        root_weights = np.sqrt(weights)
        response = design.centered(values, weights) * root_weights
        predictors = design.centered(design.predictors, weights[:, None]) * root_weights[:, None]
        q, r = np.linalg.qr(predictors.mT)
        influence = q[:, :, -1] / r[:, -1:, -1]
        residuals = response - (q @ (q.mT @ response[:, :, None]))[:, :, 0]
        return cls(design, np.vecdot(influence, response), influence, residuals, q.mT, design.block_shares(weights))

    @property
    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix, shape (features, replicates)."""
        return self.block_leverage + (self.basis**2).sum(1)

    @property
    def model_variance(self) -> np.ndarray:
        """The variance that each coefficient would have if the weights were exact inverse variances."""
        return np.vecdot(self.influence, self.influence)

    def sandwich_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Estimate each coefficient's variance from the residuals. Return the variances and their degrees of freedom.

        Each replicate's squared residual stands in for its own variance. This extends Welch's t test to any design, and
        with equal weights and two groups it gives Welch's variance. Textbooks call it the HC2 sandwich estimate:

            variance = Σ dᵢ·residualᵢ²,    with dᵢ = influenceᵢ² / (1 − leverageᵢ).

        The degrees of freedom are Bell and McCaffrey's, (Σ influenceᵢ²)² / Σᵢⱼ dᵢ·dⱼ·(I − H)ᵢⱼ². H is the hat matrix,
        which turns the values into the fitted values. Unlike Welch's, they come from the weights, not the residuals.
        """
        leverage = self.leverage
        d = self.influence**2 / np.maximum(1 - leverage, TOLERANCE)
        # H is the sum of a part for the blocks and a part for the predictors. The double sum over dᵢ·dⱼ·Hᵢⱼ² is
        # expanded into those parts, so that no matrix of replicates by replicates is needed.
        scaled_basis = self.basis * d[:, None]
        blocks = (self.design.block_sums(d * self.block_leverage) ** 2).sum(1)
        mixed = (self.design.block_sums(scaled_basis * np.sqrt(self.block_leverage)[:, None]) ** 2).sum((1, 2))
        predictors = ((scaled_basis @ self.basis.mT) ** 2).sum((1, 2))
        double_sum = np.vecdot(d**2, 1 - 2 * leverage) + blocks + 2 * mixed + predictors
        return np.vecdot(d, self.residuals**2), self.model_variance**2 / double_sum


def biological_variance(values: np.ndarray, sampling_variance: np.ndarray, design: Design) -> np.ndarray:
    """Estimate the variance between replicates that sampling does not explain.

    The inputs have shape (features, replicates). The result has shape (replicates,), and is the same for all replicates
    with one code in `design.variance_group`.

    Each step multiplies a group's variance by the ratio of its observed to its expected squared residuals, which
    converges to the restricted maximum likelihood (REML) estimate. Features with unusually large residuals count less,
    as under a t distribution.
    """
    some = slice(None, None, len(values) // VARIANCE_FEATURES + 1)
    values, sampling_variance = values[some], sampling_variance[some]
    group = design.variance_group
    floor = 1e-3 * sampling_variance.min()  # A variance of exactly zero could never grow again by multiplication.
    variance = np.full(len(group), np.median(values.var(1)) + floor)
    for _ in range(VARIANCE_STEPS):
        weights = 1 / (sampling_variance + variance)
        fit = WeightedFit.of(values, weights, design)
        observed, expected = fit.residuals**2, 1 - fit.leverage
        robust_weights = (OUTLIER_DF + expected.sum(1)) / (OUTLIER_DF + observed.sum(1))
        observed_sums = np.bincount(group, robust_weights @ (weights * observed))
        expected_sums = np.bincount(group, (weights * expected).sum(0))
        # If a group is fitted exactly, both sums are zero. Adding `tiny` makes their ratio 1, so its variance is kept.
        tiny = TOLERANCE * expected_sums.max()
        variance = variance * ((observed_sums + tiny) / (expected_sums + tiny))[group] + floor
    return variance


def moderate(variance: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each feature's variance towards those of the other features, by empirical Bayes (Smyth 2004).

    `variance` and its degrees of freedom `df` have shape (features,). The prior is a scaled inverse chi-squared
    distribution, fitted to the mean and the spread of the log variances. Return the moderated variances, and their
    degrees of freedom.
    """
    if len(variance) == 1:
        return variance + 1e-12, df
    # The log of an estimate has a known bias (the digamma term) and known noise (the polygamma term). The bias is
    # removed. Any spread of the logs beyond that noise shows that the features truly differ, and sets the prior's
    # width. The floor keeps a feature whose residuals happen to vanish from dominating the logarithms.
    logs = np.log(variance + 1e-2 * np.median(variance) + 1e-12) - special.digamma(df / 2) + np.log(df / 2)
    excess_spread = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    # Search for the prior's degrees of freedom that give this spread. They cannot exceed the number of other features.
    candidates = np.geomspace(0.5, min(MAX_PRIOR_DF, len(variance) - 1), 50)
    prior_df = candidates[np.abs(special.polygamma(1, candidates / 2) - excess_spread).argmin()]
    prior_variance = np.exp(logs.mean() + special.digamma(prior_df / 2) - np.log(prior_df / 2))
    return (df * variance + prior_df * prior_variance) / (df + prior_df), df + prior_df


def estimate_effects(values: np.ndarray, sampling_variance: np.ndarray, design: Design) -> Effects:
    """Test the condition's effect on each feature. The two arrays have shape (features, replicates)."""
    weights = 1 / (sampling_variance + biological_variance(values, sampling_variance, design))
    fit = WeightedFit.of(values, weights, design)
    sandwich, df = fit.sandwich_variance()
    # The ratio is what can be compared between features: it is about 1 for a feature of the usual variability.
    ratio, df = moderate(sandwich / fit.model_variance, df)
    from_residuals = Effects(fit.change, np.sqrt(ratio * fit.model_variance), df)
    # The residuals can hide the sampling noise. If a group's samples are all too small to show a rare population, their
    # counts are all zero and agree closely, yet say little. So a second test counts the sampling noise alone, and the
    # test with the higher p-value is reported. The second test's variance is known, so its `df` is infinite.
    sampling_error = np.sqrt(np.vecdot(fit.influence**2, weights * sampling_variance))
    from_sampling = Effects(fit.change, sampling_error, np.full_like(df, np.inf))
    return Effects(*np.where(from_sampling.p_value > from_residuals.p_value, from_sampling, from_residuals))
