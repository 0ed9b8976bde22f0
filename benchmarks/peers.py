"""The tools that a user would pick instead, at their defaults and on all cores."""

from __future__ import annotations

import numpy as np
from anndata import AnnData


def harmony(adata: AnnData) -> np.ndarray:
    """Correct `.X` for `obs["batch"]`."""
    import harmonypy

    z = np.asarray(harmonypy.run_harmony(adata.X - adata.X.mean(0), adata.obs, "batch", verbose=False).Z_corr)
    return z if len(z) == adata.n_obs else z.T


def umap(adata: AnnData) -> np.ndarray:
    """Map `.X`, with no seed, since one would hold umap-learn to a single thread."""
    from umap import UMAP

    return UMAP(min_dist=0.5).fit_transform(adata.X)


def kmeans(adata: AnnData) -> np.ndarray:
    """Make one cluster for 75 cells."""
    from sklearn.cluster import KMeans

    return KMeans(adata.n_obs // 75, random_state=0).fit_predict(adata.X)


def pca(adata: AnnData) -> np.ndarray:
    """Keep all components, as the embedding does."""
    from sklearn.decomposition import PCA

    return PCA().fit_transform(adata.X)


def pynndescent(adata: AnnData) -> np.ndarray:
    """Find 15 neighbours, as scanpy does for large data."""
    from pynndescent import NNDescent

    return NNDescent(adata.X, n_neighbors=15, n_jobs=-1).neighbor_graph[0]


def aggregate(adata: AnnData) -> AnnData:
    """Sum the prototypes' counts with scanpy."""
    import scanpy as sc

    return sc.get.aggregate(adata, "prototype", "sum", layer="counts")


def scatter(adata: AnnData) -> object:
    """Draw the map with scanpy."""
    import scanpy as sc

    return getattr(sc.pl, "legacy", sc.pl).embedding(adata, "poincare", color="branch", return_fig=True)
