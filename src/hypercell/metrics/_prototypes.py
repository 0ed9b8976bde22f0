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
from hypercell._core.clusters import group_centers

if TYPE_CHECKING:
    from anndata import AnnData

LAID_OUT = 3000  # prototypes whose positions are scored


def _silhouette(cloud: Cloud, label: np.ndarray, mass: np.ndarray) -> float:
    """Compute the silhouette of weighted points. One that is alone with its label scores 0."""
    members = (label[:, None] == np.unique(label)) * mass[:, None]
    if members.shape[1] < 2:
        return np.nan
    distances = cloud.pairwise(cloud)
    np.fill_diagonal(distances, 0)
    others = members.sum(0) - members
    means = distances @ members / np.maximum(others, 1e-300)
    own = means[members > 0]
    nearest = np.where(members > 0, np.inf, means).min(1)
    scores = (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-300)
    return float(np.average(scores * (others[members > 0] > 0), weights=mass))


def _clusters(cloud: Cloud, k: int, rng: np.random.Generator) -> np.ndarray:
    from sklearn.cluster import KMeans

    x = cloud.points
    v = geometry.to_tangent(geometry.frechet_mean(x), x) if cloud.hyperbolic else x - x.mean(0)
    return KMeans(min(k, len(np.unique(v, axis=0))), n_init=5, random_state=rng.integers(2**31)).fit_predict(v)


def _label_scores(prototypes: Prototypes, labels: Labels, rng: np.random.Generator) -> dict[str, float]:
    from sklearn.metrics import homogeneity_score, normalized_mutual_info_score

    group = prototypes.cells.codes
    m = len(prototypes.cells)
    known = labels.codes >= 0
    majority, purity = labels.majority(group, m)
    some = rng.permutation(np.flatnonzero(majority >= 0))[:LAID_OUT]
    cloud = Cloud(prototypes.positions[some], prototypes.hyperbolic)
    scored = np.isin(group, some) & known
    cluster = np.zeros(m, int)
    cluster[some] = _clusters(cloud, min(len(labels), len(some)), rng)
    return {
        "purity": np.nanmean(purity),
        "homogeneity": homogeneity_score(labels.codes[known], group[known]),
        "recovery": pd.Series(majority[group] == labels.codes)[known].groupby(labels.codes[known]).mean().mean(),
        "silhouette": _silhouette(cloud, majority[some], prototypes.sizes[some].astype(float)),
        "nmi": normalized_mutual_info_score(labels.codes[scored], cluster[group[scored]]),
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
    origin = prototypes.record.origin
    sizes = prototypes.sizes
    x = (read(adata, origin.slot) if origin else read_cells(adata, None)).cloud().flat()
    xp = namespace(x)
    means, counts = group_centers(x, like(prototypes.cells.codes, x), len(sizes))
    center = xp.mean(x, axis=0, dtype=xp.float64)
    n = len(x)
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
