"""Queries as users have them: unusual, small, new, scaled, or from other tools."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, make, refused
from numpy.testing import assert_allclose

import hypercell as hc

pytestmark = pytest.mark.filterwarnings("ignore:zero-centering")


def right(query, label="cell_type"):
    return (query.obs[f"{label}_predicted"].astype(str) == query.obs[label].astype(str)).mean()


@pytest.fixture
def pbmc(shared):
    adata = ad.read_h5ad(shared / "expression" / "pbmc3k.h5ad")
    adata.X = adata.X.astype("f4")
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    return adata[::2].copy(), adata[1::2].copy()


def prepared(reference):
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 30)
    hc.tl.hyperbolic_embed(reference)
    return reference


@pytest.mark.parametrize(("kind", "n_cells", "least"), [("NK", 999, 0.75), ("B", 999, 0.95), ("B", 3, 1), ("B", 1, 1)])
def test_a_query_of_one_type_or_of_a_few_cells_lands_where_it_belongs(pbmc, kind, n_cells, least):
    reference, query = pbmc
    hc.tl.project(
        query := query[query.obs["cell_type"] == kind][:n_cells].copy(), prepared(reference), labels="cell_type"
    )
    assert right(query) >= least


def test_a_type_that_the_reference_lacks_gets_no_label_and_the_others_an_honest_confidence(backend, pbmc):
    reference, query = pbmc
    prepared(reference)
    hc.tl.project(query, reference[reference.obs["cell_type"] != "B"].copy(), labels="cell_type")
    new, obs = (query.obs["cell_type"] == "B").to_numpy(), query.obs
    assert obs["cell_type_predicted"][new].isna().mean() > 0.9 > 0.05 > obs["cell_type_predicted"][~new].isna().mean()
    assert obs["cell_type_confidence"][new].median() < 0.2
    sure = obs["cell_type_confidence"].between(0.8, 0.97).to_numpy()
    assert right(query[sure]) == pytest.approx(obs["cell_type_confidence"][sure].mean(), abs=0.06)


@pytest.mark.parametrize("stored", ["var", "raw", "uncentred"])
def test_logged_values_get_the_references_scaling_and_a_querys_own_is_undone(stored):
    logged = hc.datasets.tree(400, n_genes=120)
    logged.X = np.maximum(logged.X - 3, 0)
    reference = logged.copy()
    reference.raw = logged
    sc.pp.scale(reference, zero_center=stored != "uncentred", max_value=None if stored == "uncentred" else 2.5)
    reference.var = reference.var[[]] if stored == "raw" else reference.var
    sc.pp.pca(reference, 10)
    hc.tl.hyperbolic_embed(reference)
    plain, scaled = (logged[:100].copy() for _ in range(2))
    sc.pp.scale(scaled)
    for query in (plain, scaled):
        hc.tl.project(query, reference)
        assert_allclose(query.obsm["X_lorentz"], reference.obsm["X_lorentz"][:100], atol=4e-3)
    if stored != "uncentred":
        with refused(scaled := ad.AnnData(scaled.X, var=scaled.var[[]]), "was scaled.*logged values"):
            hc.tl.project(scaled, reference)


@pytest.mark.parametrize("form", ["other key", "padded with NaN", "no loadings", "layer"])
def test_the_references_loadings_are_found_however_they_are_stored(form):
    reference = hc.datasets.tree(400, n_genes=120)
    query, key = reference[:100].copy(), "X_hvg" if form == "other key" else "X_pca"
    reference.var["highly_variable"] = np.arange(120) < 80
    for adata in (reference, query):
        adata.layers["half"] = adata.X**0.5
        sc.pp.pca(adata, 10, key_added=key if form == "other key" else None, layer="half" if form == "layer" else None)
        if form == "no loadings":
            del adata.varm["PCs"]
    if form == "padded with NaN":
        reference.varm["PCs"][80:] = np.nan
    hc.tl.hyperbolic_embed(reference, use_rep=key)
    hc.tl.project(query, reference)
    assert_allclose(query.obsm["X_lorentz"], reference.obsm["X_lorentz"][:100], atol=1e-3)


def test_two_pcas_are_not_taken_for_one():
    reference, query = (
        ad.AnnData(obsm={"X_pca": sc.pp.pca(blobs([200], seed=s)[0], 5)}, shape=(200, 0)) for s in (0, 1)
    )
    hc.tl.hyperbolic_embed(reference)
    with refused(query, "the query's own is unrelated"):
        hc.tl.project(query, reference)


def test_an_object_from_an_old_scanpy_works_as_a_reference():
    reference = sc.datasets.pbmc68k_reduced()
    query = reference.raw.to_adata()[::2].copy()
    query.obsm.clear()
    query.uns.clear()
    hc.tl.hyperbolic_embed(reference)
    hc.pp.neighbors(reference)
    hc.tl.project(query, reference, labels="louvain")
    assert right(query, "louvain") > 0.85


@pytest.mark.parametrize("steps", ["aligned", "embedded", "mapped"])
def test_a_shifted_query_is_aligned_whatever_its_name_and_whatever_the_reference_had(steps):
    x, label = blobs([500, 500, 500])
    reference = make(x[::2], batch=np.arange(750) % 2, kind=label[::2])
    query = make(x[1::2] + 0.8 * (x[label == 1].mean(0) - x[label == 0].mean(0)), batch=0, kind=label[1::2])
    hc.tl.poincare_map(reference) if steps == "mapped" else hc.tl.hyperbolic_embed(reference)
    if steps == "aligned":
        hc.tl.hpa_align(reference, "batch")
    hc.tl.project(query, reference, labels="kind")
    assert right(query, "kind") > 0.97
    hc.tl.project(query, reference)  # again, over its own results
    assert ("X_lorentz_hpa" in query.obsm) == (steps != "mapped")


def test_a_reference_fitted_on_controls_keeps_the_querys_treatment():
    def batch(name, effect, seed):
        x, control = blobs([400, 400], seed=seed)[0], np.arange(800) % 4 == 0
        x[~control, 0] += effect
        return make(x + np.random.default_rng(seed).normal(size=10), batch=name, control=control)

    reference, query = ad.concat([batch("a", 0, 1), batch("b", 0, 2)], index_unique="-"), batch("c", 3, 3)
    hc.tl.hyperbolic_embed(reference)
    hc.tl.hpa_align(reference, "batch", fit_on="control", reference="a")
    with refused(unmarked := make(query.X, batch="c"), "learns from controls.*'c'.*fit_on"):
        hc.tl.project(unmarked, reference)
    hc.tl.project(query, reference)
    hc.tl.project(unmarked, reference, fit_on=query.obs["control"].to_numpy())
    shifts = (hc.get.corrected(query)["0"] - reference.X[:800, 0].mean()).groupby(query.obs["control"]).mean()
    assert_allclose(shifts, [3, 0], atol=0.3)
    assert_allclose(unmarked.obsm["X_lorentz_hpa"], query.obsm["X_lorentz_hpa"])
