from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import read_batches, read_classes
from hypercell._adata.labels import Labels
from hypercell._adata.options import Seed, as_seed, whole
from hypercell._adata.reader import read_cells
from hypercell._adata.values import on_hyperboloid
from hypercell._backend import Array, like, map_blocks, namespace, segment_sum, session, to_host
from hypercell._core.neighbors import MAX_NEIGHBORS, Cloud
from hypercell.metrics._sampled import K, scored_cells, votes

if TYPE_CHECKING:
    from anndata import AnnData

MMD_REPEATS, MMD_WIDTH = 10, 10.0  # the HPA paper's
MMD_CELLS, MMD_LEAST = 2000, 30  # in all batches' subsets together, and in each if the batch has them


def _several(adata: AnnData, batch_key: str) -> Labels:
    if len(batches := read_batches(adata, batch_key)) < 2:
        raise ValueError(f"obs[{batch_key!r}] has one batch, so there is nothing to compare.")
    return batches


def _mmd(cloud: Cloud, sizes: np.ndarray) -> float:
    """Average the biased estimate over all pairs of batches, whose rows follow one another."""
    xp = namespace(cloud.points)
    n = len(sizes)
    batch = like(np.repeat(np.arange(n), sizes), cloud.points)
    some = cloud[:: len(cloud) // 500 + 1]
    distances = to_host(some.pairwise(some))[np.triu_indices(len(some), 1)]
    median = float(np.median(distances)) or float(distances.max()) or 1.0
    width = MMD_WIDTH * (median if cloud.hyperbolic else median**2)

    def kernel_sums(rows: Array) -> Array:
        return segment_sum(xp.exp(cloud.pairwise(replace(cloud, points=rows)) ** 2 / -width), batch, n).T

    means = to_host(segment_sum(map_blocks(kernel_sums, cloud.points, width=len(cloud)), batch, n))
    means = means / np.outer(sizes, sizes)
    return 2 * (n * means.trace() - means.sum()) / (n * (n - 1))


@session()
def mmd(adata: AnnData, batch_key: str, *, use_rep: str | None = None, rng: Seed = 0) -> float:
    """Measure the squared maximum mean discrepancy between batches, averaged over their pairs. Lower is closer.

    As in the HPA paper, the kernel is exp(−d² / (10 · median d)), on ten random subsets of half the smallest batch;
    but they hold 2,000 cells in all at most. Euclidean distances are in units of their median. A low value does not
    show that the right populations met: check labels too.

    Parameters
    ----------
    adata
        The cells.
    batch_key
        The column of `.obs` that names each cell's batch.
    use_rep
        As in :func:`hypercell.tl.poincare_map`.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.metrics.mmd(adata, "batch") < hc.metrics.mmd(adata, "batch", use_rep="X_lorentz")
    True
    """
    source = read_cells(adata, use_rep)
    batches = _several(adata, batch_key)
    seed = as_seed(rng)
    size = max(min(int(np.bincount(batches.codes).min()) // 2, MMD_CELLS // len(batches)), MMD_LEAST)
    pools = [source.table.sample(size * MMD_REPEATS, seed, rows) for rows in batches.rows()]
    cloud = source.cloud(np.concatenate(pools))
    firsts = np.cumsum([0, *map(len, pools)])
    found = []
    sizes = np.minimum(np.diff(firsts), size)
    for repeat in range(MMD_REPEATS):
        subsets = [np.random.default_rng([seed, repeat]).permutation(len(pool))[:size] for pool in pools]
        found.append(_mmd(cloud[like(np.concatenate(subsets) + np.repeat(firsts[:-1], sizes), cloud.points)], sizes))
    return max(float(np.mean(found)), 0.0)


@session()
def knn_auc(
    adata: AnnData,
    label_key: str,
    batch_key: str | None = None,
    *,
    n_neighbors: int | None = None,
    use_rep: str | None = None,
    rng: Seed = 0,
) -> float:
    """Measure how well a cell's nearest cells in the other batches predict its label, as the area under the ROC curve.

    It is the mean over batches and labels, each label against the rest. Cells with no label are left out.

    Parameters
    ----------
    adata
        The cells.
    label_key
        The column of `.obs` with the labels.
    batch_key
        The column with the batches. Without it, one cell is left out at a time.
    n_neighbors
        By default 15.
    use_rep
        As in :func:`hypercell.tl.poincare_map`.
    rng
        A seed or generator, for the sample of 10,000 cells.

    Examples
    --------
    >>> hc.metrics.knn_auc(adata, "branch", "batch") > 0.9
    True
    """
    from sklearn.metrics import roc_auc_score

    source = read_cells(adata, use_rep)
    labels = read_classes(adata, label_key)
    batches = _several(adata, batch_key) if batch_key else Labels.uniform(adata.n_obs)
    k = whole("n_neighbors", n_neighbors, 1, min(adata.n_obs - 1, MAX_NEIGHBORS), default=K)
    rows = scored_cells(source, batches, as_seed(rng))
    labels = labels[rows]
    batch = batches.codes[rows]
    shares = votes(source.cloud(rows), labels, batch if batch_key else None, k)
    areas = []
    for b in range(len(batches)):
        own = (batch == b) & ~np.isnan(shares[:, 0])
        truth = labels.codes[own, None] == np.arange(len(labels))
        if (scored := truth.any(0) & ~truth.all(0) & shares[own].any(0)).any():
            areas.append(np.mean([roc_auc_score(truth[:, j], shares[own, j]) for j in np.flatnonzero(scored)]))
    if not areas:
        raise ValueError(f"obs[{label_key!r}] needs two labels in one batch, and labelled cells to compare them with.")
    return float(np.mean(areas))


@session()
def discrepancy(x: np.ndarray, y: np.ndarray) -> float:
    """Measure the mean squared geodesic distance between paired points.

    Parameters
    ----------
    x, y
        Lorentz coordinates of the same shape, paired row by row.

    Examples
    --------
    >>> hc.metrics.discrepancy(adata.obsm["X_lorentz"], adata.obsm["X_lorentz"])
    0.0
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    if x.shape != y.shape or x.ndim != 2 or not len(x):
        raise ValueError(f"`x` and `y` must be matrices of one shape with some rows, not {x.shape} and {y.shape}.")
    if not all(np.isfinite(z).all() and on_hyperboloid(z) for z in (x, y)):
        raise ValueError("`x` and `y` must be finite Lorentz coordinates, with the time coordinate first.")
    return float(np.mean(map_blocks(geometry.distance, x, y, width=x.shape[1]) ** 2))
