"""Which features set each population apart from its nearest relatives, and from all other cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell._core.clusters import squared_distances
from hypercell._core.compare.discoveries import Nesting

# A marker differs from the relative by at least the first of these, in standard deviations, and a marker of the lineage
# from all other cells by the second. They are Cohen's "large" and "small" effects.
MIN_EFFECT, MIN_LINEAGE_EFFECT = 0.8, 0.2
# On the scale from a feature's lowest population to its highest, a population is negative below the first of these
# points, positive above the second, and low between them.
NEGATIVE, POSITIVE = 0.25, 0.5
DESCRIPTION_LENGTH = 3  # A longer description would not fit beside a plot.


@dataclass(frozen=True)
class Profiles:
    """The mean and variance of each feature among each population's cells, both of shape (populations, features).

    `sizes` has the populations' numbers of cells, and `nesting` tells how they lie inside each other.
    """

    means: np.ndarray
    variances: np.ndarray
    sizes: np.ndarray
    nesting: Nesting

    @property
    def scaled_means(self) -> np.ndarray:
        """The means on a scale from 0, for each feature's lowest default population, to 1 for its highest."""
        defaults = self.means[self.nesting.defaults]
        return (self.means - defaults.min(0)) / np.where(np.ptp(defaults, axis=0) > 0, np.ptp(defaults, axis=0), np.inf)

    def _effect_sizes(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Give Cohen's d of each population against other cells, whose moments have the same shape as its own.

        A tenth of the typical variance is added, or a feature that is nearly constant in both would win by a trivial
        difference.
        """
        typical = np.median(self.variances.mean(0))
        return (self.means - means) / np.sqrt((self.variances + variances) / 2 + 0.1 * typical + 1e-300)

    def relatives(self) -> np.ndarray:
        """Give each population's nearest relative: its sibling in the tree, or else the most similar one outside it."""
        contains, sizes = self.nesting.contains, self.sizes
        is_disjoint = ~(contains | contains.T)
        # A population's parent is the smallest larger one around it, or else all cells. Its sibling is the
        # population inside that parent which has exactly the parent's remaining cells.
        parents = np.where(contains.T & (sizes > sizes[:, None]), sizes, np.inf).argmin(1)
        has_parent = contains[parents, np.arange(len(sizes))] & (sizes[parents] > sizes)
        parent_sizes = np.where(has_parent, sizes[parents], sizes[self.nesting.defaults].sum())
        in_parent = contains[parents] | ~has_parent[:, None]
        is_sibling = is_disjoint & in_parent & (sizes == (parent_sizes - sizes)[:, None])
        centered = self.means - self.means.mean(0)
        most_similar = np.where(is_disjoint, squared_distances(centered, centered), np.inf).argmin(1)
        return np.where(is_sibling.any(1), is_sibling.argmax(1), most_similar)

    def against_relatives(self) -> np.ndarray:
        """Give each feature's effect size against the nearest relative, shape (populations, features)."""
        relatives = self.relatives()
        return self._effect_sizes(self.means[relatives], self.variances[relatives])

    def against_rest(self) -> np.ndarray:
        """Give each feature's effect size against all default populations outside, shape (populations, features)."""
        defaults, contains = self.nesting.defaults, self.nesting.contains
        weights = ~(contains | contains.T)[:, defaults] * self.sizes[defaults]
        weights = weights / np.maximum(weights.sum(1, keepdims=True), 1)
        means = weights @ self.means[defaults]
        squares = weights @ (self.variances + self.means**2)[defaults]
        return self._effect_sizes(means, np.maximum(squares - means**2, 0))

    def descriptions(self) -> list[list[tuple[int, str]]]:
        """Describe each population by a few features, as pairs of the feature's position and "+", "lo" or "-".

        The first feature is the population's best marker among all cells, if it has one. The others set it
        apart from its nearest relative: they are higher and positive, or else lower and not positive. The sign says
        where the population lies on the feature's scale.
        """
        described = []
        for level, overall, local in zip(self.scaled_means, self.against_rest(), self.against_relatives(), strict=True):
            lineage_strength = overall * (level > POSITIVE)
            lineage = [lineage_strength.argmax()] if lineage_strength.max() >= MIN_LINEAGE_EFFECT else []
            strength = np.abs(local) * ((local > 0) == (level > POSITIVE))
            strongest = np.argsort(-strength, kind="stable")[:DESCRIPTION_LENGTH]
            features = list(dict.fromkeys([*lineage, *strongest[strength[strongest] >= MIN_EFFECT]]))
            signs = np.select([level[features] > POSITIVE, level[features] < NEGATIVE], ["+", "-"], "lo")
            described.append(list(zip(features, signs, strict=True))[:DESCRIPTION_LENGTH])
        return described
