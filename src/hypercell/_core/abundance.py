"""Which nodes of a tree of populations change in abundance, with the sample as the replicate.

A node's counts are taken as negative binomial, and brought to an even variance. Each node gets a moderated t test
(Smyth 2004). The strongest is judged against the strongest under random rotations of the residuals (Langsrud 2005),
which allows for all nodes and their overlaps. Its cells then leave all totals, and the rest are tested again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import null_space
from scipy.special import digamma, polygamma

from hypercell._core.dendrogram import Dendrogram

ROTATIONS = 2000  # an adjusted p-value of 0.05 is then known to 0.005
LEAST_CELLS, MAX_NODES = 3, 300  # a tested node has so many cells in the mean sample, and is among the largest
LAST_CALL = 0.2  # the search ends at this adjusted p-value
EMPHASIS = 0.75  # the power of its size by which a node shares in the error rate, or small ones would use it up
FILLED = 2 / 3  # of a node, by calls in one direction: then the change is the node's own
MOST_WORTH = 30  # degrees of freedom that other nodes lend to a variance


@dataclass(frozen=True)
class LinearModel:
    """The design's residual space, the condition's direction in it, and the condition's length there."""

    basis: np.ndarray  # samples by (1 + degrees of freedom), the condition first
    length: float

    @classmethod
    def of(cls, condition: np.ndarray, covariates: np.ndarray) -> LinearModel:
        """Set up for one value of the condition and one row of covariates, with the intercept, for each sample."""
        free = null_space(covariates.T)
        direction = free @ (free.T @ condition)
        length = float(np.linalg.norm(direction))
        return cls(np.c_[direction / (length or 1), null_space(np.c_[covariates, condition].T)], length)

    @property
    def freedom(self) -> int:
        """The degrees of it that the residuals have."""
        return self.basis.shape[1] - 1


def _prior(variances: np.ndarray, sizes: np.ndarray, freedom: int) -> tuple[np.ndarray, float]:
    """Fit the variances' trend with the size of a node, and the degrees of freedom that it is worth."""
    floor = 1e-3 * variances.mean() + 1e-12
    logs = np.log(variances + floor) - digamma(freedom / 2) + np.log(freedom / 2)
    terms = np.vander(np.log(sizes), 2 if len(sizes) > 10 else 1)
    trend = terms @ np.linalg.lstsq(terms, logs)[0]
    options = np.geomspace(1, min(MOST_WORTH, len(sizes)), 30)
    expected_scatter = polygamma(1, options / 2) + polygamma(1, freedom / 2)
    worth = options[np.abs(expected_scatter - np.var(logs - trend)).argmin()]
    return np.exp(trend + digamma(worth / 2) - np.log(worth / 2)), float(worth)


def _evened(counts: np.ndarray, totals: np.ndarray, model: LinearModel) -> np.ndarray:
    """Transform shares to an even variance: by a root for rare nodes, and a logarithm for others."""
    usual = 1 / np.mean(1 / totals)
    scaled = (counts + 0.5 * totals / totals.mean()) / totals * usual
    means = scaled.mean(1)
    variances = ((scaled @ model.basis[:, 1:]) ** 2).mean(1)
    dispersion = max(np.median((variances - means) / means**2), 1e-4)
    return 2 * np.arcsinh(np.sqrt(dispersion * scaled)) / np.sqrt(dispersion)


def _test(counts: np.ndarray, totals: np.ndarray, model: LinearModel, rng: np.random.Generator) -> np.ndarray:
    """Give three numbers for each row: its p-value, that adjusted for all rows, and its strength among them."""
    parts = _evened(counts, totals, model) @ model.basis
    squares = np.vecdot(parts, parts)
    sizes = counts.sum(1)
    prior, worth = _prior((squares - parts[:, 0] ** 2) / model.freedom, sizes, model.freedom)
    freedom = model.freedom + worth
    weights = np.minimum(sizes / totals.sum(), 1 / 4) ** EMPHASIS
    grid = np.r_[0, np.geomspace(0.1, 1e3, 400)]
    surprises = -stats.t.logsf(grid, freedom) - np.log(2)

    def strength(effects: np.ndarray) -> np.ndarray:
        """Give log(weight / p-value)."""
        variances = (np.maximum(squares - effects**2, 0) + worth * prior) / freedom
        return np.interp(np.abs(effects) / np.sqrt(variances), grid, surprises) + np.log(weights)

    directions = rng.normal(size=(ROTATIONS, model.basis.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    null = np.sort(strength(directions @ parts.T).max(1))
    observed = strength(parts[:, 0])
    beaten = (ROTATIONS + 1 - np.searchsorted(null, observed)) / (ROTATIONS + 1)
    bonferroni = np.exp(-observed) * weights.sum()  # which has no floor
    return np.c_[np.exp(-observed) * weights, np.minimum(beaten, bonferroni), observed]


class Changes(NamedTuple):
    """The tested nodes, the calls first and in order. Changes are log2, for one unit of the condition."""

    nodes: np.ndarray
    n_calls: int
    change: np.ndarray
    margin: np.ndarray  # of its 95% interval
    p_value: np.ndarray
    adjusted: np.ndarray
    explaining: np.ndarray  # for each prototype, the place in `nodes` of the best explanation there, or −1


def _effects(counts: np.ndarray, others: np.ndarray, model: LinearModel) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's change against the `others`' counts, and the half width of its interval."""
    depth = (counts + others + 1) / (counts + others + 1).mean(1, keepdims=True)
    parts = np.log2((counts + depth / 2) / (others + depth / 2)) @ model.basis
    errors = np.sqrt((parts[:, 1:] ** 2).mean(1))
    return parts[:, 0] / model.length, errors / model.length * stats.t.ppf(0.975, model.freedom)


def _joined(
    tree: Dendrogram, calls: list[int], rises: np.ndarray, sizes: np.ndarray, adjusted: np.ndarray
) -> list[int]:
    """Replace calls by a node above them that they mostly fill, all in one direction, and that is as clear itself."""
    called = np.zeros((len(sizes), 2))  # each node's cells in calls that fall, and in those that rise
    called[calls, rises.astype(int)] = sizes[calls]
    weakest = np.zeros(len(sizes))
    weakest[calls] = adjusted[calls]
    for node, pair in enumerate(tree.children, tree.n_leaves):
        called[node] += called[pair].sum(0)
        weakest[node] = max(weakest[node], weakest[pair].max())
    is_filled = (called.min(1) == 0) & (called.max(1) > FILLED * sizes)
    is_clear = adjusted <= np.maximum(weakest, 1 / ROTATIONS)
    joined = []
    for call in calls:
        node = highest = call
        while (node := tree.parents[node]) >= 0:
            if is_filled[node] and is_clear[node] and called[node].max() > sizes[call]:
                highest = node
        joined.append(highest)
    return list(dict.fromkeys(joined))


def find_changes(tree: Dendrogram, leaves: np.ndarray, model: LinearModel, rng: np.random.Generator) -> Changes:
    """Test the nodes, given each prototype's cells in each sample.

    A node with over half of the cells is not tested: that it changes means that the others do.
    """
    counts = left = tree.totals(leaves.astype(float))
    sizes = counts.sum(1)
    largest = np.argsort(-sizes, kind="stable")[:MAX_NODES]
    is_testable = (sizes >= LEAST_CELLS * leaves.shape[1]) & (2 * sizes <= sizes[-1])
    testable = largest[is_testable[largest]]
    results = np.full((len(counts), 3), np.nan)
    p_values, adjusted, strengths = results.T
    calls: list[int] = []
    while True:
        is_open = (left.sum(1) == sizes) & (sizes < 0.75 * left[-1].sum())  # intact, with cells to compare it with
        if not len(nodes := testable[is_open[testable]]):
            break
        results[nodes] = _test(left[nodes], np.maximum(left[-1], 1), model, rng)
        adjusted[nodes] = np.maximum(adjusted[nodes], adjusted[calls].max(initial=0))
        best = nodes[strengths[nodes].argmax()]
        if adjusted[best] > LAST_CALL:
            break
        calls.append(best)
        is_left = tree.nearest_above(np.array(calls))[: tree.n_leaves] < 0
        left = tree.totals(leaves * is_left[:, None])

    changes, _ = _effects(counts[calls], left[-1], model)
    calls = _joined(tree, calls, changes > 0, sizes, adjusted)
    uncalled = nodes[tree.nearest_above(np.array(calls, int))[nodes] < 0]
    rest = [node for node in np.argsort(-strengths) if np.isfinite(strengths[node]) and node not in calls]
    tested = np.array([*calls, *rest], int)

    explaining = np.full(tree.n_leaves, -1)
    leaf_names = tree.names[: tree.n_leaves].astype(str)
    for place in np.flatnonzero(np.isin(tested, [*calls, *uncalled]))[::-1]:  # the strongest last, so that it stays
        explaining[np.char.startswith(leaf_names, tree.names[tested[place]])] = place
    changes, margins = _effects(counts[tested], left[-1] - left[tested], model)
    return Changes(tested, len(calls), changes, margins, p_values[tested], adjusted[tested], explaining)
