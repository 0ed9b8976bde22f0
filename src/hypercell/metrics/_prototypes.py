from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.columns import Prototypes, read_classes, read_prototypes
from hypercell._adata.labels import Labels
from hypercell._adata.options import Seed, as_seed
from hypercell._adata.reader import read, read_cells
from hypercell._backend import like, namespace, session
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import group_centers, lloyd, spread_out

if TYPE_CHECKING:
    from anndata import AnnData
    from scipy import sparse

LAID_OUT = 3000  # prototypes whose positions are scored
RESTARTS, STEPS = 5, 20  # of k-means on the positions


def _information(counts: sparse.csr_array) -> tuple[float, float, float]:
    """Return a sparse table's mutual information, and the entropies of its rows and of its columns."""
    from scipy.stats import entropy

    rows, columns = entropy(counts.sum(1)), entropy(counts.sum(0))
    return rows + columns - entropy(counts.data), rows, columns


def _silhouette(cloud: Cloud, label: np.ndarray, mass: np.ndarray) -> float:
    """Compute the silhouette of weighted points. One that is alone with its label scores 0."""
    members = (label[:, None] == np.unique(label)) * mass[:, None]
    if members.shape[1] < 2:
        return np.nan
    distances = cloud.pairwise(cloud)
    np.fill_diagonal(distances, 0)
    others = members.sum(0) - members
    means = distances @ members / np.maximum(others, 1e-300)
    own, nearest = means[members > 0], np.where(members > 0, np.inf, means).min(1)
    scores = (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-300)
    return float(np.average(scores * (others[members > 0] > 0), weights=mass))


def _clusters(cloud: Cloud, k: int, rng: np.random.Generator) -> np.ndarray:
    x = cloud.points
    v = geometry.to_tangent(geometry.frechet_mean(x), x) if cloud.hyperbolic else x - x.mean(0)
    tries = [lloyd(v, v[spread_out(v, k, rng)], STEPS) for _ in range(RESTARTS)]
    return min(tries, key=lambda found: ((v - found[0][found[1]]) ** 2).sum())[1]


def _label_scores(prototypes: Prototypes, labels: Labels, rng: np.random.Generator) -> dict[str, float]:
    group, m, known = prototypes.cells.codes, len(prototypes.cells), labels.codes >= 0
    majority, purity = labels.majority(group, m)
    information, _, label_entropy = _information(labels.tally(group, m))
    some = rng.permutation(np.flatnonzero(majority >= 0))[:LAID_OUT]
    cloud, scored = Cloud(prototypes.positions[some], prototypes.hyperbolic), np.isin(group, some)
    cluster = np.zeros(m, int)
    cluster[some] = _clusters(cloud, min(len(labels), len(some)), rng)
    shared, *entropies = _information(labels[scored].tally(cluster[group[scored]], len(labels)))
    return {
        "purity": np.nanmean(purity),
        "homogeneity": information / label_entropy if label_entropy else 1.0,
        "recovery": pd.Series(majority[group] == labels.codes)[known].groupby(labels.codes[known]).mean().mean(),
        "silhouette": _silhouette(cloud, majority[some], prototypes.sizes[some].astype(float)),
        "nmi": 2 * shared / sum(entropies) if sum(entropies) else 1.0,
    }


@session()
def prototype_report(
    adata: AnnData, label_key: str | None = None, *, key: str | None = None, rng: Seed = 0
) -> pd.Series:
    """Score prototypes: their sizes and compactness and, given labels, their purity and layout.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.distr_reduction`.
    label_key
        A column of cell types. Cells with no label are left out of the scores that use it.
    key
        The prototypes. By default `"prototype"`.
    rng
        A seed or generator.

    Returns
    -------
    The number of prototypes, their least, median and greatest size, and these scores, for which 1 is best.

    `compactness`
        The share of the input's variance that the prototypes' means explain.
    `purity`, `homogeneity`
        The mean share of a prototype's majority label, and the share of the labels' entropy that prototypes explain.
    `recovery`
        How often a cell's label is its prototype's majority. Each label weighs the same, however rare.
    `silhouette`, `nmi`
        The DistR paper's scores of the positions: their mass-weighted silhouette under the majority labels, and the
        normalised mutual information between the labels and k-means on them. They use 3,000 prototypes at most.

    Examples
    --------
    >>> bool(hc.metrics.prototype_report(adata, "branch")["compactness"] > 0.5)
    True
    """
    prototypes = read_prototypes(adata, key)
    labels = read_classes(adata, label_key) if label_key else None
    origin, sizes = prototypes.record.origin, prototypes.sizes
    x = (read(adata, origin.slot) if origin else read_cells(adata, None)).cloud().flat()
    xp, (means, counts) = namespace(x), group_centers(x, like(prototypes.cells.codes, x), len(sizes))
    center, n = xp.mean(x, axis=0, dtype=xp.float64), len(x)
    total = float(xp.sum(xp.vecdot(x, x), dtype=xp.float64) - n * center @ center)
    report = {
        "n_prototypes": len(sizes),
        "size_min": sizes.min(),
        "size_median": np.median(sizes),
        "size_max": sizes.max(),
        "compactness": min(float(xp.sum((means - center) ** 2 * counts[:, None])) / total, 1) if total > 0 else 1,
    }
    scores = _label_scores(prototypes, labels, np.random.default_rng(as_seed(rng))) if labels else {}
    return pd.Series(report | scores, dtype=float)
