"""The design of one comparison: two groups of replicates, or replicates along a number such as a dose."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import svd

TOLERANCE = 1e-7  # Where values have been scaled to about 1, a length below this is a rounding error.


@dataclass(frozen=True)
class Design:
    """The predictors of the linear model `value ~ block + covariates + condition`.

    A replicate is an independent sample, or all samples that one donor gave in one condition. A block is a set of
    replicates with an intercept of its own, such as the two samples of a donor. Blocks are not columns of the design
    matrix: the model subtracts each block's mean instead, which is equivalent and stays fast with many donors.

    All arrays list the replicates in the same order. Sums and means within blocks need that order to be sorted by
    block, as it is in a design that `restricted_to` returns.

    Attributes
    ----------
    replicates
        Shape (replicates,). Each replicate's position among all replicates of the study.
    condition
        Shape (replicates,). 0 for the baseline and 1 for the other group. For a quantity such as a dose, its value.
    covariates
        Shape (replicates, covariates). Standardised numbers, and indicators of categories.
    block
        Shape (replicates,). Each replicate's block, as a code. Replicates that are not paired share one block.
    paired
        Shape (replicates,). True where the replicate's donor was also measured in another of the compared conditions.
    """

    replicates: np.ndarray
    condition: np.ndarray
    covariates: np.ndarray
    block: np.ndarray
    paired: np.ndarray

    @classmethod
    def without_condition(cls, n: int) -> Design:
        """Describe `n` unpaired replicates with no condition and no covariates, which can be centred but not tested."""
        return cls(np.arange(n), np.zeros(n), np.zeros((n, 0)), np.zeros(n, int), np.zeros(n, bool))

    def restricted_to(self, keep: np.ndarray) -> Design | None:
        """Keep the replicates that the mask `keep` marks. Return None if the condition cannot be tested in those.

        A replicate that is alone in its block says nothing about the condition, so it is dropped too.
        """
        sizes = np.bincount(self.block, keep)
        rows = np.flatnonzero(keep & (sizes[self.block] > 1))
        rows = rows[np.argsort(self.block[rows], kind="stable")]
        block = np.unique(self.block[rows], return_inverse=True)[1]
        design = Design(self.replicates[rows], self.condition[rows], self.covariates[rows], block, self.paired[rows])
        return design if len(rows) and design._is_testable() else None

    def block_sums(self, values: np.ndarray) -> np.ndarray:
        """Add up `values`, of shape (..., replicates), within each block. The result has shape (..., blocks)."""
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.block, prepend=-1)), axis=-1)

    def block_shares(self, weights: np.ndarray) -> np.ndarray:
        """Divide each replicate's weight by the total of its block. `weights` has the replicates on its last axis."""
        return weights / self.block_sums(weights)[..., self.block]

    def centered(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Subtract each block's weighted mean from `values`. Both arrays have the replicates on their last axis."""
        return values - (self.block_sums(weights * values) / self.block_sums(weights))[..., self.block]

    @cached_property
    def predictors(self) -> np.ndarray:
        """The design matrix, transposed: shape (predictors, replicates), with the condition in the last row.

        The other rows are an orthonormal basis of the covariates. Covariates that repeat each other, or that the
        blocks already account for, add no row.
        """
        within_blocks = self.centered(self.covariates.T, np.ones(len(self.block)))
        # The row of zeros changes no result. It keeps the matrix from being empty when there are no covariates.
        _, lengths, basis = svd(np.vstack([within_blocks, np.zeros(len(self.block))]), full_matrices=False)
        return np.vstack([basis[lengths > TOLERANCE], self.condition])

    @cached_property
    def variance_group(self) -> np.ndarray:
        """Code the sets of replicates that each get a biological variance of their own, shape (replicates,).

        The two groups may differ in variance, and so may the doses below and above the mean dose. Paired replicates
        vary less than unpaired ones, because their blocks remove the differences between donors.
        """
        is_high = self.condition > self.condition.mean()
        return np.unique(is_high + 2 * self.paired, return_inverse=True)[1]

    def _is_testable(self) -> bool:
        """Tell whether the condition's effect can be estimated, and its standard error too.

        The effect needs a part of the condition that the blocks and covariates do not explain. The standard error
        needs a residual from each replicate that the effect depends on. A replicate's leverage is the share of its own
        value in its fitted value. At a leverage of 1 the residual is always zero, so no such replicate may have that.
        """
        basis = self.predictors[:-1]
        unexplained = self.centered(self.condition / (np.ptp(self.condition) or 1), np.ones(len(self.block)))
        unexplained -= basis.T @ (basis @ unexplained)
        if (length := np.linalg.norm(unexplained)) < TOLERANCE:
            return False
        # The three terms are the leverage that is due to the block, to the covariates and to the condition.
        leverage = 1 / np.bincount(self.block)[self.block] + (basis**2).sum(0) + (unexplained / length) ** 2
        return bool((leverage[np.abs(unexplained) > TOLERANCE] < 1 - TOLERANCE).all())
