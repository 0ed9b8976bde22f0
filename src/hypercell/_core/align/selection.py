"""Telling a batch effect from a selection of cells.

A sorted sample differs from the others as a whole, yet each of its cells lies among theirs. A displaced batch lies
beside them. So the evidence for an effect is the cells' mean offset from their nearest cells in the other batch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hypercell._backend import run_all
from hypercell._core.align.batch import Batch, covered, populations
from hypercell._core.cloud import Cloud
from hypercell._core.neighbors import search

PROBES, HOST_CELLS = 400, 6000  # the offset is then known to about 0.1
NEIGHBORS = 8  # more reach into neighbouring types, so that a few cells of a known batch look displaced
# Without any effect, cells at the edge of a sorted type still find other types among their neighbours. On real data
# that fakes an offset of up to about 2 · (the share of the host that is not covered)^1.5; real effects start at 4.
FAKED_OFFSET, FAKED_POWER = 2.8, 1.5


def _nearest(cells: np.ndarray, host: np.ndarray, k: int) -> np.ndarray:
    return search(Cloud(host, hyperbolic=False), Cloud(cells, hyperbolic=False), k, recall=1).indices


def offset(cells: np.ndarray, host: np.ndarray) -> float:
    """Measure how far the cells lie beside the host's, beyond chance, in Mahalanobis units of its own scatter."""
    cells, host = cells[:PROBES], host[:HOST_CELLS]
    k, n_dims = min(NEIGHBORS, len(host) - 1), host.shape[1]
    if not k:
        return 0.0
    near = _nearest(cells, host, k)
    # The neighbours' own residuals are what a slope of density gives. Further cells make their scatter estimable.
    peers, places = np.unique(np.append(near[:, :3], np.arange(min(len(host), PROBES // 2))), return_inverse=True)
    usual = host[peers] - host[_nearest(host[peers], host, k + 1)[:, 1:]].mean(1)
    residuals = cells - host[near].mean(1) - usual[places[: near[:, :3].size].reshape(len(cells), -1)].mean(1)
    scatter = usual.T.astype(float) @ usual / len(usual)
    precision = np.linalg.inv(scatter + (0.05 * scatter.trace() / n_dims + 1e-12) * np.eye(n_dims))
    mean = residuals.mean(0)
    spread = max(np.vecdot((residuals - mean) @ precision, residuals - mean).mean(), n_dims)
    chance = spread / len(cells) * (1 + np.sqrt(8 / n_dims))  # a chi-square's mean, and two standard deviations
    return float(np.sqrt(max(mean @ precision @ mean - chance, 0)))


def is_selection(batch: Batch, host: Batch, seed: int, leeway: float = 0.0) -> bool:
    """Tell whether the batch looks like a part of the host, with no effect of its own beyond an offset of `leeway`."""

    def inside(cells: np.ndarray, theirs: np.ndarray) -> bool:
        found = populations(theirs, seed)
        missing = max(1 - covered(cells[:HOST_CELLS], found.centers, found.shares), 0)
        return offset(cells, theirs) < leeway + FAKED_OFFSET * missing**FAKED_POWER

    verdicts = [inside(*pair) for pair in batch.beside(host)]
    return bool(verdicts) and all(verdicts)


def find_hosts(batches: Sequence[Batch], parents: np.ndarray, seed: int) -> np.ndarray:
    """Give each batch the earliest one that it is a selection of, through its parents, or else itself."""

    def host_of(b: int) -> int:
        return parents[b] if parents[b] != b and is_selection(batches[b], batches[parents[b]], seed) else b

    hosts = np.array(run_all(host_of, range(len(batches)), parents))
    for b, host in enumerate(hosts):
        hosts[b] = hosts[host]
    return hosts
