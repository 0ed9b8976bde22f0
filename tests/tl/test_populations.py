"""The tree of populations, and the test of their abundance."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import blobs, make, refused, reloaded
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score as agreement

import hypercell as hc


def nested(n_cells=1800, seed=0):
    """Three families of two types each."""
    x, family = blobs([n_cells // 3] * 3, n_dims=15, gap=14, seed=seed)
    part = np.arange(n_cells) % 2
    return make(x + 6 * part[:, None] * np.eye(15)[family], family=family, kind=2 * family + part)


def study(factors, n_samples=12, noise=0.2, seed=0):
    """Samples of the six types. In the odd ones, each type's abundance is multiplied by its factor."""
    rng, cells = np.random.default_rng(seed), nested(9000, seed)
    sample = rng.integers(n_samples, size=9000)
    rates = rng.lognormal(0, noise, (n_samples // 2, 6)).repeat(2, 0) * np.tile(
        [np.ones(6), factors], (n_samples // 2, 1)
    )
    cells.obs = cells.obs.assign(sample=sample, donor=sample // 2, ill=sample % 2 == 1)
    hc.tl.hierarchy(adata := cells[rng.random(9000) < (rates / rates.max())[sample, cells.obs["kind"]]].copy())
    return adata


def test_the_tree_holds_families_and_types_and_names_show_the_nesting(backend):
    hc.tl.hierarchy(adata := nested())
    families, kinds = (hc.get.populations(adata, n) for n in (3, 6))
    assert agreement(families, adata.obs["family"]) == 1
    assert min(agreement(found, adata.obs["kind"]) for found in (kinds, adata.obs["population"])) > 0.97
    assert all(kind.startswith(family) for kind, family in zip(kinds, families, strict=True))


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
    hc.tl.project(query := nested(600, seed=1), reloaded(reference, tmp_path, kind))
    names = hc.get.populations(reference, 6).groupby(reference.obs["kind"]).agg(lambda cut: cut.mode()[0])
    assert (hc.get.populations(query, 6).astype(str) == query.obs["kind"].map(names).astype(str)).mean() > 0.97


@pytest.mark.parametrize("factors", [[0.25, 1, 1, 1, 1, 1], [1, 1, 0.25, 0.25, 1, 1]])
def test_a_change_is_reported_at_its_level_with_its_size_and_is_no_gain_of_the_others(factors):
    hc.tl.abundance(adata := study(factors), "ill", "sample")
    hit = np.array(factors)[adata.obs["kind"]] < 1
    assert ((adata.obs["abundance_fdr"] < 0.05) == hit).mean() > 0.98
    (found,) = hc.get.abundance(adata).query("fdr < 0.05 and explained_by.isna()").itertuples()
    assert found.lower < -2 < found.upper < -1.4
    assert abs(adata.obs["abundance_change"][~hit].median()) < 0.3


def test_effects_and_intervals_are_those_of_a_t_test_on_log_ratios():
    hc.tl.abundance(adata := study(np.ones(6)), "ill", "sample")
    counts = pd.crosstab(adata.obs["sample"], hc.get.populations(adata, 2))
    ratios, row = np.log2(counts["b"] / counts["a"]), hc.get.abundance(adata).loc["b"]
    assert_allclose(
        [row["lower"], row["upper"]], stats.ttest_ind(ratios[1::2], ratios[::2]).confidence_interval(), atol=0.01
    )


def test_pairing_finds_what_the_donors_variation_hides_and_a_number_gives_a_slope():
    adata = study([0.5, 1, 1, 1, 1, 1], noise=0.6)
    adata.obs["dose"], hit = 10.0 * adata.obs["ill"] + adata.obs["donor"], adata.obs["kind"] == 0
    hc.tl.abundance(adata, "ill", "sample")
    assert not (adata.obs["abundance_fdr"] < 0.05).any()
    hc.tl.abundance(adata, "dose", "sample", "donor")
    assert (adata.obs["abundance_fdr"][hit] < 0.05).mean() > 0.9
    assert adata.obs["abundance_change"][hit].median() == pytest.approx(-0.1, abs=0.04)


def test_real_samples_that_are_grouped_at_random_keep_the_error_rate(shared):
    adata, rng, found = ad.read_h5ad(shared / "studies" / "covid_pbmc.h5ad"), np.random.default_rng(0), []
    hc.tl.hierarchy(adata, use_rep="X")
    for _ in range(60):
        adata.obs["group"] = (rng.permutation(20) % 2 == 0)[adata.obs["sample"].cat.codes]
        hc.tl.abundance(adata, "group", "sample")
        found.append(adata.obs["abundance_fdr"].min())
    assert np.mean(np.array(found) < 0.1) <= 0.15 < np.mean(np.array(found) < 0.6)


def test_designs_that_cannot_be_tested_are_refused_by_their_columns():
    adata = study(np.ones(6))
    adata.obs = adata.obs.assign(
        first=adata.obs["sample"] == 0, run=adata.obs["ill"].astype(str), three=adata.obs["donor"].astype(str)
    )
    for design, message in {
        ("first", "sample"): "'first'.*one sample.*'sample'",
        ("ill", "donor"): "'ill'.*varies within.*'donor'",
        ("ill", "sample", "run"): "'ill'.*'run'.*coincide",
        ("three", "sample"): "'three'.*two groups",
    }.items():
        with refused(adata, message):
            hc.tl.abundance(adata, *design)
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "sample", keep="ill")
    hc.tl.hierarchy(adata)
    with refused(adata, "'ill' apart.*without `keep`"):
        hc.tl.abundance(adata, "ill", "sample")


def test_a_saved_test_is_drawn_with_each_samples_share_and_says_when_its_tree_is_gone(tmp_path):
    hc.tl.poincare_map(adata := study([0.25, 1, 1, 1, 1, 1]))
    hc.tl.abundance(adata, "ill", "sample")
    disk, first, *_ = hc.pl.abundance(adata := reloaded(adata, tmp_path), label_key="kind", show=False)
    called = adata.obs["abundance_fdr"] == adata.obs["abundance_fdr"].min()
    shares = np.concatenate([dots.get_offsets()[:, 1] for dots in first.collections[::2]])
    assert_allclose(np.sort(shares), np.sort(100 * called.groupby(adata.obs["sample"]).mean()))
    assert np.isfinite(disk.collections[0].get_array().filled(np.nan)).sum() == (adata.obs["abundance_fdr"] < 0.1).sum()
    hc.tl.hierarchy(adata, rng=1)
    with pytest.warns(UserWarning, match="'abundance' is stale"):
        hc.get.abundance(adata)


def test_the_tree_is_drawn_with_geodesic_edges_and_mean_values():
    hc.tl.hierarchy(adata := nested())
    ax, g = hc.pl.hierarchy(adata, "kind", n=6, show=False), hc.geometry
    arcs = np.array(next(part for part in ax.collections if part.get_label() == "_edges").get_segments())
    assert len(arcs) == 10
    assert_allclose(g.ball_distance(arcs[:, 1:], arcs[:, :-1]).sum(1), g.ball_distance(arcs[:, 0], arcs[:, -1]))
    assert_array_equal(ax.collections[0].get_array().round(), range(6))
