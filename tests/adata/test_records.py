from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from helpers import analyse, contents, refused, reloaded
from numpy.testing import assert_allclose

import hypercell as hc

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_results_survive_saving(analysed, kind, tmp_path):
    loaded = reloaded(analysed, tmp_path, kind)
    assert contents(loaded) == contents(analysed)
    hc.tl.poincare_map(loaded)
    assert (loaded.obsm["X_poincare"] == analysed.obsm["X_poincare"]).all()


def test_a_second_run_replaces_the_first_cleanly(analysed):
    before = contents(analysed)
    hc.tl.distr_reduction(analysed, 30, solver="mirror_descent")
    hc.pl.poincare(analysed, "prototype", show=False)
    assert contents(analyse(analysed)) == before


@pytest.mark.parametrize("n_cells", [600, 5000])
def test_a_subset_is_not_stale_but_a_recomputed_source_is(n_cells):
    adata = analyse(hc.datasets.tree(n_cells))[::-3, :40].copy()
    hc.pp.neighbors(adata)
    hc.tl.hyperbolic_embed(adata)
    for tool in (hc.tl.poincare_map, hc.tl.distr_reduction, hc.pp.neighbors, hc.get.corrected):
        with refused(adata, "'X_lorentz_hpa' is stale.*hpa_align"):
            tool(adata)
    hc.pp.neighbors(adata, use_rep="X_lorentz_hpa")
    hc.tl.hpa_align(adata, "batch")
    with refused(adata, "'prototype' is stale"):
        hc.get.metacells(adata, layer="counts")
    with pytest.warns(UserWarning, match="'X_poincare' is stale"):
        hc.pl.poincare(adata, show=False)


def test_staleness_reaches_through_the_chain(analysed):
    analysed.X[:, 0] *= 2
    with refused(analysed, r"'X_lorentz' is stale: \.X"):
        hc.tl.poincare_map(analysed)
    with refused(query := hc.datasets.tree(10), "In the reference.*stale"):
        hc.tl.project(query, analysed)


@pytest.mark.parametrize("uns_merge", [None, "same", "unique", "first"])
def test_concatenated_results_are_refused_until_adopted(analysed, uns_merge):
    both = ad.concat([analysed, analyse(hc.datasets.tree(500, rng=1))], uns_merge=uns_merge, index_unique="-")
    for tool in (hc.tl.poincare_map, lambda adata: hc.tl.hpa_align(adata, "batch"), hc.metrics.prototype_report):
        with refused(both, r"Run tl\."):
            tool(both)
    hc.pp.to_lorentz(both, "X_lorentz_hpa")
    hc.tl.poincare_map(both)
    assert both.obsm["X_poincare"].shape == (1100, 2)


def test_a_newer_format_asks_for_an_upgrade(analysed):
    analysed.uns["X_lorentz_hpa"]["format"] = 3
    with refused(analysed, "format 3.*Upgrade"):
        hc.tl.poincare_map(analysed)


@pytest.mark.parametrize("change", [{"kind": "quantum"}, {"version": 99}])
def test_an_unknown_model_is_refused(analysed, change):
    analysed.uns["X_lorentz_hpa"]["model"] |= change
    with refused(analysed, "does not know.*Upgrade"):
        hc.tl.poincare_map(analysed)


@pytest.mark.parametrize("tool", [hc.tl.hyperbolic_embed, hc.tl.distr_reduction])
def test_any_small_subset_with_a_new_source_is_stale(tool):
    rng = np.random.default_rng(0)
    tool(adata := ad.AnnData(obsm={"X_pca": rng.normal(size=(5000, 5))}, shape=(5000, 0)))
    use = hc.pp.neighbors if tool is hc.tl.hyperbolic_embed else hc.metrics.prototype_report
    for start in range(0, 30, 3):
        use(part := adata[start : start + 3].copy())
        part.obsm["X_pca"] = rng.normal(size=(3, 5))
        with refused(part, "stale"):
            use(part)


def test_renaming_the_batch_column_or_saving_in_float32_makes_nothing_stale(analysed):
    analysed.obs = analysed.obs.rename(columns={"batch": "run"})
    for key in ("X_lorentz", "X_lorentz_hpa"):
        analysed.obsm[key] = analysed.obsm[key].astype(np.float32)
    hc.pp.neighbors(analysed)
    assert hc.get.metacells(analysed, layer="counts").n_obs == 8


@pytest.mark.parametrize("number", [1, 2])
def test_released_formats_open_plot_and_take_a_projection(number):
    """The files were made by the scripts beside them. They are never remade: later versions have to read them."""
    stored = ad.read_h5ad(DATA / f"format_{number}.h5ad")
    query = ad.AnnData(stored.X.copy(), stored.obs.filter(["batch", "half", "branch", "control"]), stored.var)
    query.obsm["adopted"] = stored.obsm["adopted"]
    hc.pp.to_lorentz(query, "adopted", key_added="adopted")
    hc.tl.project(query, stored, labels="branch")
    for key in ("X_lorentz", "X_lorentz_hpa", "few", "published", *["designed"] * (number > 1)):
        assert_allclose(query.obsm[key], stored.obsm[key], atol=1e-6)
    assert np.median(hc.geometry.ball_distance(query.obsm["X_poincare"], stored.obsm["X_poincare"])) < 0.2
    assert (query.obs["prototype"].to_numpy() == stored.obs["prototype"].to_numpy()).mean() > 0.8
    assert hc.get.corrected(stored).shape == stored.shape
    own = (stored.obs["batch"] == "batch 1").to_numpy()
    assert_allclose(hc.get.corrected(stored, raw=True)[own], stored.layers["counts"][own], rtol=1e-4)
    if "lineage" in stored.uns:
        assert_allclose(query.obs["lineage_time"], stored.obs["lineage_time"], atol=1e-4)
        assert hc.pl.trends(stored, "gene 1", show=False)
    assert hc.get.metacells(stored, layer="counts").X.sum() == stored.layers["counts"].sum()
    for basis in ("X_poincare", "ball", "few"):
        assert hc.pl.poincare(stored, "hyperbolic_pseudotime", basis=basis, edges=True, prototypes=True, show=False)
    for key in ("prototype", "grid", "soft"):
        assert hc.pl.prototypes(stored, "branch", key=key, show=False)
    assert hc.pl.alignment(stored, show=False)
    hc.tl.hpa_align(stored, "batch")
    with refused(stored, "'prototype' is stale"):
        hc.get.metacells(stored, layer="counts")


def test_a_released_study_and_its_shared_reference_open_and_take_a_projection():
    stored, reference = (ad.read_h5ad(DATA / f"{name}.h5ad") for name in ("study", "reference"))
    query, other = (ad.AnnData(stored.X.copy(), stored.obs[["batch"]], stored.var) for _ in range(2))
    hc.tl.project(query, stored)
    assert_allclose(query.obsm["X_lorentz_hpa"], stored.obsm["X_lorentz_hpa"], atol=1e-6)
    assert_allclose(query.obsm["lineage_fates"], stored.obsm["lineage_fates"], atol=1e-4)
    assert (query.obs["population"].to_numpy() == stored.obs["population"].to_numpy()).mean() > 0.9
    assert hc.get.populations(stored, 3).nunique() == 3
    assert hc.get.abundance(stored)["fdr"].min() > 0.05
    hc.tl.project(other, reference, batch_key="batch", labels="branch")
    assert (other.obs["branch_predicted"].astype(str) == stored.obs["branch"].astype(str)).mean() > 0.8
    assert np.corrcoef(other.obs["lineage_time"], stored.obs["lineage_time"])[0, 1] > 0.9


def test_results_from_before_the_alignment_say_so_unless_their_input_was_named(cells):
    hc.tl.hyperbolic_embed(cells)
    hc.tl.poincare_map(cells, use_rep="X_lorentz", key_added="unaligned")
    for tool in (hc.tl.poincare_map, hc.tl.distr_reduction, lambda adata: hc.tl.pseudotime(adata, 0)):
        tool(cells)
    hc.tl.hpa_align(cells, "batch")
    with pytest.warns(UserWarning, match="before the alignment"):
        hc.get.metacells(cells, func="mean")
    for options in ({}, {"basis": "unaligned", "color": "hyperbolic_pseudotime"}):
        with pytest.warns(UserWarning, match="before the alignment"):
            hc.pl.poincare(cells, show=False, **options)
    assert hc.pl.poincare(cells, basis="unaligned", show=False)


def test_a_change_to_a_few_rows_is_noticed_at_the_end_of_the_chain():
    adata = analyse(hc.datasets.tree(3000))
    adata.X[1001:1004] += 1
    with pytest.warns(UserWarning, match="'X_lorentz' is stale"):
        hc.get.metacells(adata, layer="counts")
    with pytest.warns(UserWarning, match="'X_lorentz' is stale"):
        hc.pl.poincare(adata, show=False)


def test_all_steps_can_be_run_again_after_concat(analysed):
    both = analyse(ad.concat([analysed, analysed[:100]], index_unique="-"))
    assert set(both.uns) == set(analysed.uns)
