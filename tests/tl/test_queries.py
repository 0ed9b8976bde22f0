"""Queries as users have them: unusual, small, new, scaled, or from other tools."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, distances, make, refused, reloaded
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
    del logged.layers["counts"]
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
    with refused(few := ad.AnnData(scaled.X[:20], var=scaled.var[[]]), "no counts or logged values"):
        hc.tl.project(few, reference)


@pytest.mark.parametrize("form", ["other key", "padded with NaN", "no loadings", "layer"])
def test_the_references_loadings_are_found_however_they_are_stored(form):
    reference = hc.datasets.tree(400, n_genes=120)
    query, key = reference[:100].copy(), "X_hvg" if form == "other key" else "X_pca"
    reference.var["highly_variable"] = np.arange(120) < 80
    options = {"other key": {"out": f"obsm.{key}"}, "layer": {"use": "layers.half"}}.get(form, {})
    for adata in (reference, query):
        adata.layers["half"] = adata.X**0.5
        sc.pp.pca(adata, 10, **options)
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


@pytest.fixture
def counts(shared):
    cells = ad.read_h5ad(shared / "counts" / "pbmc3k.h5ad")
    return cells[~cells.obs["query"]].copy(), cells[cells.obs["query"]].copy()


def logged(counts, total=1e4, base=None):
    sc.pp.normalize_total(adata := counts.copy(), target_sum=total)
    sc.pp.log1p(adata, base=base)
    return adata


def atlas(counts, *steps):
    adata = logged(counts)
    sc.pp.highly_variable_genes(adata, n_top_genes=1000, subset=True)
    for step in steps:
        step(adata)
    return prepared(adata)


def projected(query, reference, labels="label"):
    hc.tl.project(query := query.copy(), reference, labels=labels)
    return query


def test_counts_and_any_total_and_base_get_the_same_places_and_a_panel_its_labels(counts):
    reference, query = atlas(counts[0]), counts[1]
    plain = projected(query, reference)
    assert right(plain, "label") > 0.87
    for other in (logged(query, None), logged(query, 1e6, 2)):
        assert_allclose(projected(other, reference).obsm["X_lorentz"], plain.obsm["X_lorentz"], atol=1e-3)
    half, padded = np.arange(query.n_vars) % 2 == 0, query.copy()
    padded.X = padded.X.multiply(half).tocsr()
    assert min(right(projected(cells, reference), "label") for cells in (query[:, half], padded)) > 0.83


def test_references_that_were_regressed_scaled_twice_or_embedded_by_another_tool_take_counts(counts):
    def regress(adata):
        adata.raw, adata.obs["total"] = adata.copy(), adata.X.sum(1).A1
        sc.pp.regress_out(adata, "total")

    other = atlas(counts[0])
    other.obsm["X_other"] = np.tanh(other.obsm.pop("X_pca") / 20)
    hc.tl.hyperbolic_embed(other, use_rep="X_other")
    for reference in (atlas(counts[0], regress), atlas(counts[0], sc.pp.scale), other):
        assert right(projected(counts[1], reference), "label") > 0.85


def test_a_shallow_query_is_as_sure_as_it_is_right_and_a_foreign_one_is_not_sure(counts):
    reference, query = counts
    query.X.data = np.random.default_rng(0).binomial(query.X.data.astype(int), 0.3).astype("f4")
    shallow = projected(query, atlas(reference))
    assert right(shallow[shallow.obs["label_confidence"] > 0.8], "label") > 0.85
    myeloid = reference.obs["label"].str.contains("Mono|DC")
    foreign = projected(query[query.obs["label"].str.contains("Mono")], atlas(reference[~myeloid])).obs
    assert foreign["label_confidence"].max() < 0.8


def test_a_query_of_another_tissue_is_left_without_labels(shared):
    cells = ad.read_h5ad(shared / "counts" / "pancreas_human.h5ad")
    endocrine = cells.obs["label"].isin(["alpha", "beta", "delta", "gamma"])
    query = projected(cells[endocrine & cells.obs["query"]], atlas(cells[~endocrine & ~cells.obs["query"]]))
    assert query.obs["label_predicted"].isna().mean() > 0.9


def test_a_type_with_ten_cells_in_the_reference_is_known(counts):
    is_b = (counts[0].obs["label"] == "B").to_numpy()
    query = projected(counts[1], atlas(counts[0][~is_b | (is_b.cumsum() <= 10)]))
    assert right(query[query.obs["label"] == "B"], "label") > 0.7


def test_a_new_subtype_gets_its_family_and_no_subtype_and_levels_agree():
    x, family = blobs([900, 900], n_dims=20, gap=20)
    cells = make(x + 7 * np.eye(20)[part := np.arange(1800) % 3], family=family.astype(str), kind=3 * family + part)
    hc.tl.hyperbolic_embed(reference := cells[(np.arange(1800) % 2 == 0) & (cells.obs["kind"] != 0)].copy())
    query = projected(cells[1::2], reference, ["kind", "family"])
    new = (query.obs["kind"] == 0).to_numpy()
    assert right(query, "family") == 1
    assert query.obs["kind_predicted"][new].isna().mean() > 0.9
    assert right(query[~new], "kind") > 0.97


def test_markers_that_are_raw_or_have_another_cofactor_get_the_references_transform():
    raw = make(np.random.default_rng(0).lognormal(3, 2, (300, 3)))
    hc.pp.arcsinh(reference := raw.copy(), 5)
    hc.pp.arcsinh(other := raw.copy(), 150)
    hc.tl.hyperbolic_embed(reference)
    for query in (raw, other):
        assert_allclose(projected(query, reference, None).obsm["X_lorentz"], reference.obsm["X_lorentz"], atol=1e-8)


def test_a_query_in_a_condition_that_the_reference_lacks_is_aligned():
    x, kind = blobs([600, 600, 600])
    reference = make(x[::2], batch=np.arange(900) % 2, state=np.arange(900) % 3, kind=kind[::2])
    hc.tl.hyperbolic_embed(reference)
    hc.tl.hpa_align(reference, "batch", keep="state")
    assert right(projected(make(x[1::2] + 2, batch=7, state=7, kind=kind[1::2]), reference, "kind"), "kind") > 0.98


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_shared_reference_labels_as_well_as_its_atlas_on_all_genes_or_half(counts, tmp_path):
    reference, query = atlas(counts[0]), counts[1]
    small = reloaded(hc.get.reference(reference, "label"), tmp_path)
    for cells in (query, query[:, ::2]):
        assert right(projected(cells, small), "label") > right(projected(cells, reference), "label") - 0.04


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_shared_reference_holds_no_cell_and_gives_the_map_the_lineage_and_novelty(backend, kind, tmp_path):
    cells, query = hc.datasets.tree(1500), hc.datasets.tree(400, n_batches=1)
    query.X[:40] += 3 * (np.arange(50) % 2)
    hc.tl.hyperbolic_embed(cells)
    hc.tl.hpa_align(cells, "batch")
    with hc.settings.override(backend="numpy"):
        hc.tl.poincare_map(cells, root=(root := cells.obs["time"].idxmin()))
    hc.tl.lineage(cells, root)
    small = reloaded(hc.get.reference(cells, "branch"), tmp_path, kind)
    assert (small.obs["size"].min() >= 5, small.obs["size"].sum(), "cell " in str(small.uns)) == (True, 1500, False)
    assert distances(small.obsm["X_lorentz"], cells.obsm["X_lorentz_hpa"]).min() > 0.01
    ours, exact = projected(query, small, "branch"), projected(query, cells, "branch")
    assert ours.obs["branch_predicted"][:40].isna().all()
    assert right(ours[40:], "branch") > right(exact[40:], "branch") - 0.04
    assert ours.obs["lineage_time"].corr(exact.obs["lineage_time"]) > 0.98
    assert np.median(np.linalg.norm(ours.obsm["X_poincare"] - exact.obsm["X_poincare"], axis=1)) < 0.06
    assert hc.pl.poincare(ours, "branch_predicted", reference=small, show=False)


def test_a_type_with_ten_cells_in_the_reference_is_not_taken_for_a_new_one(shared):
    cells = ad.read_h5ad(shared / "tasks" / "pbmc3k.h5ad")
    reference, query = cells[1::2], cells[::2].copy()
    is_b = (reference.obs["label"] == "B").to_numpy()
    reference = reference[~is_b | (is_b.cumsum() <= 10)].copy()
    hc.tl.hyperbolic_embed(reference, use_rep="X")
    hc.tl.project(query, reference, labels="label")
    assert (query.obs["novelty"][query.obs["label"] == "B"] < 0.5).mean() > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_query_of_a_shallower_assay_is_spread_over_the_references_types(shared, seed):
    pytest.importorskip("rdata")
    reference, query = hc.datasets.pbmc(), hc.datasets.teaseq()["rna"]
    reference = reference[reference.obs["cell_type"] != "HSC"].copy()
    reference.raw = reference
    reference.X = reference.X.toarray()
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 20)
    hc.tl.hyperbolic_embed(reference)
    hc.tl.hpa_align(reference, "batch", rng=seed)
    hc.tl.project(query, hc.get.reference(reference, "cell_type"), labels="cell_type", rng=seed)
    found = query.obs["cell_type_predicted"].astype(object)
    assert (found[query.obs["cell_type"] == "NK"] == "NK").mean() > 0.6
