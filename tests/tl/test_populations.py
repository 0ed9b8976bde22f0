"""The tree of populations, and their names."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import SEED, blobs, cohort, make, nested, refused, reloaded
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import linkage
from sklearn.metrics import adjusted_mutual_info_score as agreement

import hypercell as hc
from hypercell._core.dendrogram import Dendrogram


def relabel(adata, names):
    adata.obs["population"] = adata.obs["population"].astype(str).replace(names).astype("category")


def test_the_tree_holds_families_and_types_and_names_show_the_nesting(backend):
    hc.tl.hierarchy(adata := nested())
    families, kinds = (hc.get.populations(adata, n) for n in (3, 6))
    assert agreement(families, adata.obs["family"]) == 1
    assert min(agreement(found, adata.obs["kind"]) for found in (kinds, adata.obs["population"])) > 0.97
    assert list(kinds.cat.categories) == list("123456")
    assert list(families.cat.categories) == ["1-2", "3-4", "5-6"]
    finer = hc.get.populations(adata, 20)
    assert (finer.str.split(".").str[0] == adata.obs["population"].astype(str)).all()
    for cut in (families, kinds, finer):
        for name in cut.cat.categories:
            assert_array_equal(hc.get.members(adata, name), cut == name)


def test_fifty_distinct_cells_in_200_000_get_a_population():
    x, label = blobs([90_000, 60_000, 49_950, 50], n_dims=8, gap=10, seed=SEED)
    hc.tl.hierarchy(adata := make(x.astype(np.float32)), rng=SEED)
    table = pd.crosstab(adata.obs["population"], label == 3)
    assert (2 * table[True] / (table.sum(axis=1) + 50)).max() > 0.9


@given(st.integers(2, 30), st.integers(1, 6), st.integers(0, 1000))
def test_any_labels_of_the_leaves_become_a_cut_of_the_regrouped_tree(n_leaves, n_labels, seed):
    rng = np.random.default_rng(seed)
    tree = Dendrogram(linkage(rng.normal(size=(n_leaves, 2)), "ward")[:, :2].astype(int))
    labels = rng.integers(n_labels, size=n_leaves)
    regrouped = tree.regrouped(labels)
    members = regrouped.members(regrouped.cut(len(set(labels))))
    assert {tuple(row) for row in members} == {tuple(labels == label) for label in labels}
    cut = tree.place_in_cut(min(n_labels, n_leaves))[:n_leaves]
    assert_array_equal(tree.regrouped(cut).children, tree.children)


def test_names_given_after_the_tests_reach_their_tables_and_survive_subsetting():
    adata = cohort([0.25, 1, 1, 1, 1, 1])
    hc.tl.abundance(adata, "ill", "sample")
    hc.tl.expression(adata, "ill", "sample")
    before = hc.get.abundance(adata)
    relabel(adata, {"1": "T $cells$", "2": "NK"})
    for part in (adata, adata[adata.obs["population"] != "4"][::7]):
        after = hc.get.abundance(part)
        assert_array_equal(after.loc[["T $cells$", "NK", "4"], "change"], before.loc[["1", "2", "4"], "change"])
        assert {"T $cells$", "NK", "3"} <= set(hc.get.expression(part)["population"])
        assert_array_equal(hc.get.members(part, "T $cells$ to NK"), part.obs["population"].isin(["T $cells$", "NK"]))
    assert "NK.1" in hc.get.markers(adata).index
    with refused(adata, "obs.'population'. holds something"):
        hc.tl.hierarchy(adata)


def test_distant_populations_that_were_merged_are_tested_as_one_and_make_earlier_tests_stale():
    adata = cohort()
    hc.tl.abundance(adata, "ill", "sample")
    relabel(adata, {"1": "both", "6": "both"})
    with pytest.warns(UserWarning, match="'abundance' is stale: the groups"):
        assert "6" in hc.get.abundance(adata).index
    hc.tl.abundance(adata, "ill", "sample")
    table = hc.get.abundance(adata)
    assert table.query("kind == 'default'")["n_cells"].to_dict() == adata.obs["population"].value_counts().to_dict()
    assert all(hc.get.members(adata, name).sum() == n_cells for name, n_cells in table["n_cells"].items())
    assert agreement(hc.get.populations(adata), adata.obs["population"]) == pytest.approx(1)


def test_renumbering_a_subset_does_not_merge_its_populations_with_those_that_were_left_out():
    adata = cohort()
    hc.tl.abundance(adata, "ill", "sample")
    part = adata[~hc.get.members(adata, "1-2")].copy()
    relabel(part, {"3": "1", "4": "2", "5": "3", "6": "4"})
    assert hc.get.markers(part).loc["1-2", ["n_cells", "relative"]].tolist() == [
        hc.get.members(adata, "3-4").sum(),
        "3-4",
    ]
    assert hc.get.abundance(part).loc["1", "change"] == hc.get.abundance(adata).loc["3", "change"]


def test_a_column_that_no_longer_follows_the_tree_is_not_taken_for_its_names():
    hc.tl.hierarchy(adata := nested())
    original = adata.obs["population"]
    adata.obs["population"] = pd.Categorical(np.arange(adata.n_obs) % 7).rename_categories(str)
    with pytest.warns(UserWarning, match="no longer follows the tree.*groupby"):
        assert_array_equal(hc.get.populations(adata), original)
    with refused(adata, "holds something"):
        hc.tl.hierarchy(adata)


def test_a_name_that_is_unknown_or_means_two_things_is_refused():
    adata = cohort()
    hc.tl.abundance(adata, "ill", "sample", groupby="family")
    with refused(adata, "No population is named '99'"):
        hc.get.members(adata, 99)
    with refused(adata, "'1' means different cells"):
        hc.get.members(adata, 1)
    assert_array_equal(hc.get.members(adata, 1, key="abundance"), adata.obs["family"] == 1)


def test_a_large_tree_is_stable_under_the_seed_and_finds_a_rare_type():
    x, label = blobs([12_000, 8000, 5000, 100], gap=10)
    for seed in (0, 1):
        hc.tl.hierarchy(adata := make(x), rng=seed)
        assert agreement(hc.get.populations(adata, 4), label) > 0.99


def test_real_clusters_are_as_good_as_leidens_and_feed_scanpy(shared):
    adata = ad.read_h5ad(shared / "tasks" / "pbmc3k.h5ad")
    hc.tl.hierarchy(adata, use_rep="X")
    hc.pp.neighbors(adata, use_rep="X")
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    assert (
        agreement(adata.obs["population"], adata.obs["label"])
        > agreement(adata.obs["leiden"], adata.obs["label"]) - 0.02
    )
    sc.tl.rank_genes_groups(adata, "population")
    assert hc.get.metacells(adata, key="population", func="mean").n_obs == adata.obs["population"].nunique()


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_saved_tree_extends_to_projected_cells(kind, tmp_path):
    hc.tl.hyperbolic_embed(reference := nested())
    hc.tl.hierarchy(reference)
    relabel(reference, {"1": "B cells"})
    hc.tl.project(query := nested(600, seed=1), reloaded(reference, tmp_path, kind))
    names = hc.get.populations(reference, 6).groupby(reference.obs["kind"]).agg(lambda cut: cut.mode()[0])
    assert (hc.get.populations(query, 6).astype(str) == query.obs["kind"].map(names).astype(str)).mean() > 0.97
    assert "B cells" in query.obs["population"].cat.categories


def test_the_tree_is_drawn_with_geodesic_edges_and_mean_values():
    hc.tl.hierarchy(adata := nested())
    ax, g = hc.pl.hierarchy(adata, "kind", n=6, show=False), hc.geometry
    arcs = np.array(next(part for part in ax.collections if part.get_label() == "_edges").get_segments())
    assert len(arcs) == 10
    assert_allclose(g.ball_distance(arcs[:, 1:], arcs[:, :-1]).sum(1), g.ball_distance(arcs[:, 0], arcs[:, -1]))
    assert_array_equal(ax.collections[0].get_array().round(), range(6))
