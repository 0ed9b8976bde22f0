from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from helpers import analyse, contents, refused, reloaded
from numpy.testing import assert_allclose

import hypercell as hc
from hypercell._adata.records import find_record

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


def test_a_released_abundance_result_keeps_its_names_and_numbers_and_its_tree_takes_new_tests():
    stored = ad.read_h5ad(DATA / "study.h5ad")
    table, record = hc.get.abundance(stored), stored.uns["abundance"]
    assert list(table.index) == list(record["names"])
    assert_allclose(table[["change", "fdr"]], np.c_[record["change"], record["adjusted"]])
    assert_allclose(table["upper"] - table["change"], record["margin"])
    assert [hc.get.members(stored, name).sum() for name in table.index] == list(record["counts"].sum(1))
    assert hc.pl.abundance(stored, show=False)
    hc.tl.abundance(stored, "ill", "sample")
    assert set(hc.get.abundance(stored).query("kind == 'default'").index) == set(stored.obs["population"])
    del stored.obs["population"]
    assert hc.get.populations(stored).cat.categories[0] == "1"


def test_released_tests_of_abundance_and_expression_open_under_the_names_that_were_given():
    stored = ad.read_h5ad(DATA / "comparisons.h5ad")
    assert hc.get.abundance(stored)["level"].unique().tolist() in (["low", "high"], ["high", "low"])
    strongest = hc.get.expression(stored).iloc[0]
    assert (strongest["feature"], strongest["level"]) == ("gene 1", "high")
    assert strongest["lower"] < 3 < strongest["upper"]
    assert (hc.get.members(stored, "first") == (stored.obs["population"] == "first")).all()
    assert hc.pl.expression(stored, "gene 1", show=False)


@pytest.fixture(scope="module")
def everything():
    """The results of all tools, with options that store lists of names."""
    adata = hc.datasets.tree(600, n_genes=20)
    sample = np.arange(600) % 12
    adata.obs = adata.obs.assign(sample=sample, donor=sample // 3, dose=list("abc") * 200, age=sample**2 / 2)
    adata.obs = adata.obs.assign(site=sample % 2 == 0, half=np.arange(600) % 5 < 2)
    hc.tl.hyperbolic_embed(adata, mask_var=np.arange(20) < 15)
    hc.tl.hpa_align(adata, ["batch", "half"])
    for tool in (hc.tl.poincare_map, hc.tl.distr_reduction, hc.tl.hierarchy, hc.pp.neighbors):
        tool(adata)
    hc.tl.lineage(adata, ("branch", "stem"), tips=[("branch", "AA"), ("branch", "BB")])
    hc.tl.pseudotime(adata, ("branch", "stem"))
    hc.tl.abundance(adata, "dose", "sample", ["age", "site"])
    hc.tl.expression(adata, "dose", "sample", donor="donor", baseline="b", layer="counts")
    return adata


def projected(reference):
    hc.tl.project(query := hc.datasets.tree(100, n_genes=20), reference, labels="branch")
    return query.obs


def drawn(plot, *arguments):
    return lambda adata: [
        (ax.get_title(), len(ax.get_children())) for ax in plot(adata, *arguments, return_fig=True).axes
    ]


READERS = [
    *(hc.get.abundance, hc.get.expression, hc.get.markers, hc.get.corrected, hc.get.trends),
    *(hc.metrics.prototype_report, projected),
    lambda adata: hc.get.drivers(adata, "AA"),
    lambda adata: hc.get.populations(adata, 12),
    lambda adata: hc.get.members(adata, "1-2"),
    lambda adata: hc.get.samples(adata, "sample"),
    lambda adata: hc.get.metacells(adata, layer="counts"),
    lambda adata: projected(hc.get.reference(adata, "branch")),
    *map(drawn, (hc.pl.abundance, hc.pl.expression, hc.pl.markers, hc.pl.hierarchy, hc.pl.prototypes)),
    *(drawn(hc.pl.expression, "gene 1"), drawn(hc.pl.trends, "gene 1"), drawn(hc.pl.poincare, "lineage")),
]


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_every_reader_gives_the_same_after_a_round_trip(everything, kind, tmp_path):
    loaded = reloaded(everything, tmp_path, kind)
    for read in READERS:
        assert contents(read(loaded)) == contents(read(everything.copy()))
    assert hc.get.expression(loaded).equals(hc.get.expression(everything))
    assert find_record(loaded, "abundance").results["names"].dtype == object
    released = ad.read_h5ad(DATA / "study.h5ad")
    assert hc.get.abundance(reloaded(released, tmp_path, kind)).equals(hc.get.abundance(released))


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
