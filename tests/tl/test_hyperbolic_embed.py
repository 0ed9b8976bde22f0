import anndata as ad
import numpy as np
import pytest
from helpers import distances, is_lorentz, make, nearest, overlap, refused, same_share
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.manifold import smacof

import hypercell as hc


def stress(true, fitted):
    return np.sqrt(1 - np.vdot(true, fitted) ** 2 / np.vdot(true, true) / np.vdot(fitted, fitted))


def test_all_dimensions_keep_the_neighbours_and_agree_across_backends(backend, cells, analysed):
    hc.tl.hyperbolic_embed(cells)
    z = cells.obsm["X_lorentz"]
    assert (z.shape, z.dtype) == ((600, 51), np.float64)
    assert is_lorentz(z)
    assert overlap(nearest(z), nearest(cells.X)) > 0.97
    assert_allclose(z, analysed.obsm["X_lorentz"], atol=1e-8)


def test_few_dimensions_fit_a_tree_better_than_euclidean_mds(backend):
    cells = hc.datasets.tree(400, n_batches=1, depth=5)
    hc.tl.hyperbolic_embed(cells, n_comps=4)
    true = distances(cells.X)
    flat = smacof(true, n_components=4, init=PCA(4).fit_transform(cells.X), n_init=1, eps=1e-7)[0]
    assert stress(true, distances(cells.obsm["X_lorentz"])) < 0.8 * stress(true, distances(flat))


def test_a_given_curvature_is_the_recorded_scale(cells):
    hc.tl.hyperbolic_embed(cells, curvature=-0.01)
    curvature = cells.uns["X_lorentz"]["model"]["curvature"]
    assert curvature == pytest.approx(-0.01 / cells.X.var(0).sum(), rel=1e-4)
    assert_allclose(distances(cells.obsm["X_lorentz"]), distances(cells.X) * np.sqrt(-curvature), atol=2e-3)


@pytest.mark.parametrize("method", ["spectral", "neighbors"])
def test_a_per_batch_embedding_keeps_labels_and_only_alignment_takes_it(backend, cells, method):
    hc.tl.hyperbolic_embed(cells, method=method, per_batch="batch")
    one = cells[cells.obs["batch"] == "batch 2"]
    assert same_share(one.obsm["X_lorentz"], one.obs["branch"]).mean() > 0.75
    for tool in (hc.tl.poincare_map, hc.tl.distr_reduction, hc.pp.neighbors, hc.pl.poincare):
        with refused(cells, "per batch.*hpa_align"):
            tool(cells)
    with refused(cells, "frame for each"):
        hc.tl.hpa_align(cells, "branch")
    hc.tl.hpa_align(cells, "batch")
    assert cells.uns["X_lorentz_hpa"]["model"]["rotated"].sum() == 2


@pytest.mark.parametrize("key", ["X_pca", "pca"])
def test_the_pca_is_preferred_and_a_wide_matrix_needs_one(key):
    wide = make(np.random.default_rng(0).normal(size=(200, 101)))
    with refused(wide, "sc.pp.pca"):
        hc.tl.hyperbolic_embed(wide)
    wide.obsm[key] = wide.X[:, :7]
    hc.tl.hyperbolic_embed(wide)
    assert wide.obsm["X_lorentz"].shape == (200, 8)
    hc.tl.hyperbolic_embed(wide, use_rep="X")
    assert wide.obsm["X_lorentz"].shape == (200, 51)


def test_masked_variables_embed_and_project_as_a_subset_does_and_the_others_are_ignored(cells):
    cells.var["lineage"] = np.arange(50) % 2 == 0
    cells.obsm["X_pca"] = cells.X[:, :5].copy()
    subset = ad.AnnData(cells.X[:, ::2].copy(), cells.obs, cells.var.iloc[::2])
    cells.X[:, 1] = np.nan
    hc.tl.hyperbolic_embed(cells, mask_var="lineage")
    hc.tl.hyperbolic_embed(subset)
    assert_allclose(cells.obsm["X_lorentz"], subset.obsm["X_lorentz"])

    cells.X[:, 3] += 1
    results = []
    for adata in (cells[:, ::-1].copy(), subset):
        hc.tl.hpa_align(adata, "batch")
        hc.tl.project(query := hc.datasets.tree(100), adata)
        results.append(np.r_[query.obsm["X_lorentz_hpa"][:, 1:], hc.get.corrected(adata)])
    assert_allclose(*results, atol=1e-6)
    cells.X[:, 2] += 1
    with refused(cells, "'X_lorentz' is stale"):
        hc.tl.hpa_align(cells, "batch")


def test_a_mask_that_selects_nothing_or_is_no_mask_is_refused(cells):
    for mask in (np.zeros(50, bool), np.ones(49, bool), np.arange(50), ["gene 1"], "unknown"):
        with refused(cells, "`mask_var` must be|no var"):
            hc.tl.hyperbolic_embed(cells, mask_var=mask)


def test_arcsinh_values_of_markers_that_few_cells_have_are_not_taken_for_raw(shared):
    adata = hc.datasets.bcr_xl()
    with refused(adata, "intensities"):
        hc.tl.hyperbolic_embed(adata, mask_var="lineage")
    adata.X = np.arcsinh(adata.X / 5)
    hc.tl.hyperbolic_embed(adata, mask_var="lineage")
    assert adata.obsm["X_lorentz"].shape == (5428, 11)
