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


def tsne(adata: AnnData) -> np.ndarray:
    """Map `.X` with openTSNE."""
    from openTSNE import TSNE

    return np.asarray(TSNE(n_jobs=-1, random_state=0).fit(adata.X))


def kmeans(adata: AnnData, count: int | None = None) -> np.ndarray:
    """Cluster with faiss, by default with one cluster for 75 cells."""
    import faiss

    fitted = faiss.Kmeans(adata.n_vars, count or adata.n_obs // 75, min_points_per_centroid=1)
    fitted.train(x := np.ascontiguousarray(adata.X, np.float32))
    return fitted.assign(x)[1]


def dpt(adata: AnnData, root: str) -> np.ndarray:
    """Order cells by scanpy's diffusion pseudotime."""
    import scanpy as sc

    adata = AnnData(adata.X, uns={"iroot": adata.obs_names.get_loc(root)})
    sc.pp.neighbors(adata, use_rep="X")
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    return adata.obs["dpt_pseudotime"].to_numpy()


def palantir(adata: AnnData, root: str) -> np.ndarray:
    """Order cells by Palantir."""
    import palantir

    adata = AnnData(obs=adata.obs[[]], obsm={"X_pca": adata.X})
    palantir.utils.run_diffusion_maps(adata)
    palantir.utils.determine_multiscale_space(adata)
    return palantir.core.run_palantir(adata, root, use_early_cell_as_start=True, n_jobs=1).pseudotime.to_numpy()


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

    return sc.pl.legacy.embedding(adata, "poincare", color="branch", return_fig=True)
