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
EMPHASIS = (
    0.75  # the power of its size by which a node shares in the error rate, or the many small ones would use it up
)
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
    logs = np.log(variances + 1e-3 * variances.mean() + 1e-12) - digamma(freedom / 2) + np.log(freedom / 2)
    terms = np.vander(np.log(sizes), 2 if len(sizes) > 10 else 1)
    trend = terms @ np.linalg.lstsq(terms, logs)[0]
    options = np.geomspace(1, min(MOST_WORTH, len(sizes)), 30)
    worth = options[np.abs(polygamma(1, options / 2) + polygamma(1, freedom / 2) - np.var(logs - trend)).argmin()]
    return np.exp(trend + digamma(worth / 2) - np.log(worth / 2)), float(worth)


def _evened(counts: np.ndarray, totals: np.ndarray, model: LinearModel) -> np.ndarray:
    """Transform shares to an even variance: by a root for rare nodes, and a logarithm for others."""
    usual = 1 / np.mean(1 / totals)
    scaled = (counts + 0.5 * totals / totals.mean()) / totals * usual
    means = scaled.mean(1)
    excess = (((scaled @ model.basis[:, 1:]) ** 2).mean(1) - means) / means**2
    dispersion = max(np.median(excess), 1e-4)
    return 2 * np.arcsinh(np.sqrt(dispersion * scaled)) / np.sqrt(dispersion)


def _adjusted(counts: np.ndarray, totals: np.ndarray, model: LinearModel, rng: np.random.Generator) -> np.ndarray:
    """Give each row its p-value, that adjusted for all rows, and its strength among them."""
    parts = _evened(counts, totals, model) @ model.basis
    sizes = counts.sum(1)
    squares = np.vecdot(parts, parts)
    prior, worth = _prior((squares - parts[:, 0] ** 2) / model.freedom, sizes, model.freedom)
    freedom = model.freedom + worth
    weights = np.minimum(sizes / totals.sum(), 1 / 4) ** EMPHASIS

    def t_values(effects: np.ndarray) -> np.ndarray:
        return np.abs(effects) / np.sqrt((np.maximum(squares - effects**2, 0) + worth * prior) / freedom)

    grid = np.r_[0, np.geomspace(0.1, 1e3, 400)]
    surprise = -stats.t.logsf(grid, freedom) - np.log(2)
    turns = rng.normal(size=(ROTATIONS, model.basis.shape[1]))
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    null = np.sort((np.interp(t_values(turns @ parts.T), grid, surprise) + np.log(weights)).max(1))
    scores = np.interp(t_values(parts[:, 0]), grid, surprise) + np.log(weights)
    bound = np.exp(-scores) * weights.sum()  # Bonferroni's, which has no floor
    beaten = (ROTATIONS + 1 - np.searchsorted(null, scores)) / (ROTATIONS + 1)
    return np.c_[np.exp(-scores) * weights, np.minimum(beaten, bound), scores]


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
    tree: Dendrogram, calls: list[int], signs: np.ndarray, sizes: np.ndarray, adjusted: np.ndarray
) -> list[int]:
    """Replace calls by a node above them that they mostly fill, all in one direction, and that is as clear itself."""
    filled = np.zeros((len(sizes), 2))
    worst = np.zeros(len(sizes))
    filled[calls, signs.astype(int)] = sizes[calls]
    worst[calls] = adjusted[calls]
    for node, pair in enumerate(tree.children, tree.n_leaves):
        filled[node] = filled[node] + filled[pair].sum(0)
        worst[node] = max(worst[node], worst[pair].max())
    is_whole = (filled.min(1) == 0) & (filled.max(1) > FILLED * sizes) & (adjusted <= np.maximum(worst, 1 / ROTATIONS))
    joined = []
    for call in calls:
        node = highest = call
        while (node := tree.parents[node]) >= 0:
            highest = node if is_whole[node] and filled[node].max() > sizes[call] else highest
        joined.append(highest)
    return list(dict.fromkeys(joined))


def find_changes(tree: Dendrogram, leaves: np.ndarray, model: LinearModel, rng: np.random.Generator) -> Changes:
    """Test the nodes, given each prototype's cells in each sample.

    A node with over half of the cells is not tested: that it changes means that the others do.
    """
    counts = left = tree.totals(leaves.astype(float))
    sizes = counts.sum(1)
    found = np.full((len(counts), 3), np.nan)
    largest = np.argsort(-sizes, kind="stable")[:MAX_NODES]
    largest = largest[(sizes[largest] >= LEAST_CELLS * leaves.shape[1]) & (2 * sizes[largest] <= sizes[-1])]
    calls: list[int] = []
    while len(nodes := largest[(left[largest].sum(1) == sizes[largest]) & (sizes[largest] < 0.75 * left[-1].sum())]):
        found[nodes] = _adjusted(left[nodes], np.maximum(left[-1], 1), model, rng)
        found[nodes, 1] = np.maximum(found[nodes, 1], found[calls, 1].max(initial=0))
        if found[best := nodes[found[nodes, 2].argmax()], 1] > LAST_CALL:
            break
        calls.append(best)
        left = tree.totals(leaves * (tree.nearest_above(np.array(calls))[: tree.n_leaves, None] < 0))

    signs = _effects(counts[calls], left[-1] + 0 * counts[calls], model)[0] > 0
    calls = _joined(tree, calls, signs, sizes, found[:, 1])
    nodes = nodes[tree.nearest_above(np.array(calls, int))[nodes] < 0]
    rest = [node for node in np.argsort(-found[:, 2]) if np.isfinite(found[node, 2]) and node not in calls]
    tested = np.array([*calls, *rest], int)
    explaining = np.full(tree.n_leaves, -1)
    for place in np.flatnonzero(np.isin(tested, [*calls, *nodes]))[::-1]:
        explaining[np.char.startswith(tree.names[: tree.n_leaves].astype(str), tree.names[tested[place]])] = place
    change, margin = _effects(counts[tested], left[-1] - left[tested], model)
    return Changes(tested, len(calls), change, margin, found[tested, 0], found[tested, 1], explaining)
