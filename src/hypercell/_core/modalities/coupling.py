"""Coupling two sides' prototypes by unbalanced transport, and testing the links on which that rests."""

from __future__ import annotations

import numpy as np

from hypercell._core.clusters import squared_distances
from hypercell._core.modalities.side import Side
from hypercell._core.rotation import find_rotation

BLUR, MASS = 0.03, 0.5  # the prices of entropy and of changed proportions, in mean costs
N_FOLDS = 5


def directions(x: np.ndarray) -> np.ndarray:
    """Scale rows to length 1. How far a cell stands out says more of the assay than of its type."""
    return x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12)


def relative_cost(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compare rows by direction, in units of the mean cost."""
    cost = squared_distances(directions(x), directions(y))
    return cost / (cost.mean() + 1e-12)


def transport(cost: np.ndarray, a: Side, b: Side) -> np.ndarray:
    """Find a plan of mass 1 between two sides' prototypes."""
    from ot.unbalanced import sinkhorn_unbalanced

    plan = sinkhorn_unbalanced(a.shares, b.shares, np.minimum(cost, 100 * BLUR), BLUR, MASS, stopThr=1e-3)
    return plan / plan.sum()


def standardized(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre and scale columns under weights that add up to 1."""
    x = x - weights @ x
    return x / np.sqrt(weights @ x**2 + 1e-12)


def profiles(a: Side, b: Side, plan: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Give the prototypes' values of the links that both sides have, standardised on what a `plan` matched."""
    both = a.links.any(0) & b.links.any(0)
    own, other = (a.shares, b.shares) if plan is None else (plan.sum(1), plan.sum(0))
    return standardized(a.means(a.linked), own) * both, standardized(b.means(b.linked), other) * both


def guessed_cost(a: Side, b: Side, rng: np.random.Generator) -> np.ndarray:
    """Compare prototypes with no links, after the rotation that lays one cloud on the other."""
    x, y = (side.cells[:, : min(a.axes.shape[1], b.axes.shape[1])] for side in (a, b))
    turned = (y - y.mean(0)) @ find_rotation(y, x, rng)
    return relative_cost(a.means(x - x.mean(0)), b.means(turned))


def held_out(a: Side, b: Side) -> np.ndarray:
    """Correlate each link's two features across a plan that was made without it. NaN for the links that a side lacks.

    What any two features share, as when all rise with a cell's size, is taken off.
    """
    x, y = profiles(a, b)
    found = np.full(a.links.shape[1], np.nan)
    both = np.flatnonzero(x.any(0))
    for fold in range(min(N_FOLDS, len(both)) if len(both) > 1 else 0):
        hidden = both[fold::N_FOLDS]
        used = np.delete(both, np.s_[fold::N_FOLDS])
        plan = transport(relative_cost(x[:, used], y[:, used]), a, b)
        own, other = profiles(a, b, plan)
        correlations = own[:, hidden].T @ plan @ other
        paired = correlations[np.arange(len(hidden)), hidden]
        found[hidden] = paired - np.maximum((correlations.sum(1) - paired) / (len(both) - 1), 0)
    return found
