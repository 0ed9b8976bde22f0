"""Controlling the false discovery rate over nested populations, and choosing the level at which to report a change.

The default populations are the clusters that users see, which hold each cell once. A family is a union of several,
further up their tree. A part is one of the two groups into which a default population splits first. All three kinds are
tested. A change in one population shows in those around it too, so only the strongest of nested populations is a
finding.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hypercell._core.compare.linear_model import Effects

FAMILY, DEFAULT, PART = "family", "default", "part"
# The share of the error rate that each kind of population gets. Most goes to the default populations, so a finding
# moves up or down the tree only where the evidence there is clearly stronger.
ERROR_SHARES = {FAMILY: 0.1, DEFAULT: 0.8, PART: 0.1}
MAX_FINDING_FDR = 0.2  # A population with a higher false discovery rate is never a finding.


@dataclass(frozen=True)
class Nesting:
    """Populations, of which any two are either disjoint or one inside the other.

    Attributes
    ----------
    members
        Shape (populations, leaves). True where a population holds a leaf. The leaves are disjoint groups of cells.
    kinds
        Shape (populations,). Each is FAMILY, DEFAULT or PART. Every leaf is in exactly one default population.
    """

    members: np.ndarray
    kinds: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Nesting:
        return Nesting(self.members[rows], self.kinds[rows])

    @cached_property
    def contains(self) -> np.ndarray:
        """Shape (populations, populations). True where the row's population holds the column's, or is the same."""
        members = self.members.astype(np.float32)
        return members @ members.T == members.sum(1)

    @cached_property
    def defaults(self) -> np.ndarray:
        """The positions of the default populations."""
        return np.flatnonzero(self.kinds == DEFAULT)


class Discoveries(NamedTuple):
    """The outcome for each population and feature. Both arrays have shape (populations, features)."""

    fdr: np.ndarray  # NaN where nothing was tested.
    finding: np.ndarray  # The strongest finding that the population is, holds or lies in. It is −1 if there is none.


def shared_p_values(nesting: Nesting, effects: Effects) -> np.ndarray:
    """Give the p-values, shape (populations, features), with 1 for a family that does not change as a whole.

    A family changes as a whole if each of its default populations that could be tested moves in the family's direction.
    """
    p_values = effects.p_value
    for family in np.flatnonzero(nesting.kinds == FAMILY):
        inside = nesting.defaults[nesting.contains[family, nesting.defaults]]
        p_values[family, (effects.change[inside] * effects.change[family] <= 0).any(0)] = 1
    return p_values


def simes(p_values: np.ndarray) -> np.ndarray:
    """Combine the p-values in each row into one, by Simes's test of whether any of the row's nulls is false."""
    n_tests = np.isfinite(p_values).sum(1, keepdims=True)
    return np.fmin.reduce(np.sort(p_values, axis=1) * n_tests / np.arange(1, p_values.shape[1] + 1), axis=1)


def _weights(nesting: Nesting) -> np.ndarray:
    """Give each population its weight, shape (populations,). They add up to at most the number of default populations.

    Each kind divides its share equally. A kind with fewer members than there are default populations leaves some of its
    share unused, so that a lone family never outweighs a default population.
    """
    kinds, kind_of, sizes = np.unique(nesting.kinds, return_inverse=True, return_counts=True)
    shares = np.array([ERROR_SHARES[kind] for kind in kinds])
    return (shares / shares.sum() * len(nesting.defaults) / np.maximum(sizes, len(nesting.defaults)))[kind_of]


def _false_discovery_rates(nesting: Nesting, weighted_p: np.ndarray, total_weight: float) -> np.ndarray:
    """Apply the weighted Benjamini-Hochberg procedure to p-values that were divided by their weights.

    At a threshold t, at most t · `total_weight` false discoveries are expected. The rate divides that by the number of
    discoveries. Nested populations would count one change several times, so only default populations are counted: each
    one that passes the threshold, itself or by one of its parts.
    """
    counted = np.array([np.fmin.reduce(weighted_p[inside]) for inside in nesting.contains[nesting.defaults]])
    tested = np.isfinite(weighted_p)
    order = np.argsort(weighted_p[tested])
    thresholds = weighted_p[tested][order]
    n_discoveries = np.searchsorted(np.sort(counted[np.isfinite(counted)]), thresholds, side="right")
    rates = np.empty(len(order))
    rates[order] = np.minimum.accumulate((thresholds * total_weight / np.maximum(n_discoveries, 1))[::-1])[::-1]
    fdr = np.full(weighted_p.shape, np.nan)
    fdr[tested] = np.minimum(rates, 1)
    return fdr


def _strongest_nested(nesting: Nesting, scores: np.ndarray) -> np.ndarray:
    """Choose disjoint findings, given `scores` that are lower for stronger evidence and infinite for too little.

    A finding is a population that beats all populations inside it, and lies in no larger one that does so too.
    Return the array that `Discoveries.finding` describes.
    """
    features = np.arange(scores.shape[1])
    finding = np.full(scores.shape, -1)
    for population in np.argsort(-nesting.members.sum(1), kind="stable"):
        inside = np.flatnonzero(nesting.contains[population])
        strongest = inside[scores[inside].argmin(0)]
        is_open = (finding[population] < 0) & np.isfinite(scores[strongest, features])
        is_finding = is_open & (scores[population] <= scores[strongest, features])
        finding[population, is_open] = strongest[is_open]
        finding[np.ix_(inside, is_finding)] = population
    return finding


def discover(nesting: Nesting, p_values: np.ndarray) -> Discoveries:
    """Adjust `p_values`, of shape (populations, features), all together, and choose the findings."""
    weights = _weights(nesting)
    weighted_p = p_values / weights[:, None]
    fdr = _false_discovery_rates(nesting, weighted_p, weights @ np.isfinite(p_values).sum(1))
    return Discoveries(fdr, _strongest_nested(nesting, np.where(fdr <= MAX_FINDING_FDR, weighted_p, np.inf)))
