import warnings

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import blobs, make, refused, reloaded
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import spearmanr

import hypercell as hc

LEAVES = ["AA", "AB", "BA", "BB"]


def traced(adata, **options):
    hc.tl.hyperbolic_embed(adata, use_rep="X")
    if adata.obs["batch"].nunique() > 1:
        hc.tl.hpa_align(adata, "batch")
    hc.tl.lineage(adata, int(adata.obs["time"].argmin()), **options)
    return adata


@pytest.fixture
def tree():
    return traced(hc.datasets.tree(1500), tips=[("branch", name) for name in LEAVES])


@pytest.mark.parametrize("seed", [0, 1])
def test_a_planted_tree_is_found_in_aligned_batches(backend, seed):
    adata = traced(hc.datasets.tree(1500), rng=seed)
    obs, found, fates = adata.obs, adata.uns["lineage"], adata.obsm["lineage_fates"]
    assert spearmanr(obs["lineage_time"], obs["time"])[0] > 0.95
    assert_allclose(fates.sum(axis=1), 1)
    names = pd.crosstab(obs["lineage"], obs["branch"]).idxmax(axis=1)
    parents = {
        names[child]: names.get(parent) for child, parent in zip(found["branches"], found["parents"], strict=True)
    }
    assert parents == {"stem": None, "A": "stem", "B": "stem"} | {leaf: leaf[0] for leaf in LEAVES}
    assert (names[obs["lineage"]].to_numpy() == obs["branch"].to_numpy()).mean() > 0.8
    assert found["support"].min() > 0.9
    assert fates[obs["time"] > 2.8].max(axis=1).mean() > 0.9 > 0.4 > fates[obs["time"] < 0.8].max(axis=1).mean()


@pytest.mark.parametrize(("n_dims", "length"), [(2, 0), (20, 0), (3, 20), (20, 30)])
def test_a_round_cluster_or_a_line_has_one_branch(n_dims, length):
    x, time = blobs([1500], n_dims)[0], np.linspace(0, 1, 1500)
    x[:, 0] += length * time
    assert list(traced(make(x, time=time, batch=0)).uns["lineage"]["parents"]) == [""]


def test_a_given_tip_that_is_none_has_no_support():
    adata = hc.datasets.tree(1500, n_batches=1, depth=2)
    traced(
        adata,
        tips={"real": ("branch", "A"), "other": ("branch", "B"), "none": int((adata.obs["time"] - 0.5).abs().argmin())},
    )
    support = dict(zip(*(adata.uns["lineage"][part] for part in ("branches", "support")), strict=True))
    assert support["none"] < 0.5 < support["real"]


def test_time_goes_on_across_gaps_and_an_island_has_none():
    rng = np.random.default_rng(0)
    t = np.sort(rng.random(2500))
    t = t[(abs(t - 0.35) > 0.05) & (abs(t - 0.65) > 0.05)]
    x = 5 * np.c_[np.cos(5 * t), np.sin(5 * t), t] @ np.eye(3, 10) + rng.normal(0, 0.15, (len(t), 10))
    adata = make(np.vstack([x, rng.normal(5, 0.15, (150, 10))]))
    hc.tl.lineage(adata, 0, use_rep="X")
    assert spearmanr(t, adata.obs["lineage_time"][:-150])[0] > 0.99
    for missing in (adata.obs["lineage_time"], adata.obs["lineage"], adata.obsm["lineage_fates"]["fate 1"]):
        assert_array_equal(missing.isna(), np.arange(adata.n_obs) >= len(t))
    with refused(adata, "tip 'cell .*not connected with the root"):
        hc.tl.lineage(adata, 0, tips=[adata.n_obs - 1], use_rep="X")


def test_a_root_in_two_places_starts_in_both_and_every_tool_has_the_same_time():
    rng, arm = np.random.default_rng(0), np.arange(900) % 3
    t = rng.random(900)
    x = 10 * np.where(arm < 2, 1 - t, t)[:, None] * np.eye(10)[arm] + rng.normal(0, 0.2, (900, 10))
    adata = make(x, state=np.where((t < 0.08) & (arm < 2), "stem", "other"))
    hc.tl.hyperbolic_embed(adata, use_rep="X")
    hc.tl.poincare_map(adata, root=("state", "stem"))
    hc.tl.pseudotime(adata)
    hc.tl.lineage(adata, ("state", "stem"))
    assert spearmanr(t + (arm == 2), adata.obs["lineage_time"])[0] > 0.97
    assert_array_equal(adata.obs["hyperbolic_pseudotime"], adata.obs["lineage_time"])


def test_time_is_as_true_as_dpt():
    adata = traced(hc.datasets.tree(1000, n_batches=1))
    adata.uns["iroot"] = int(adata.obs["time"].argmin())
    hc.pp.neighbors(adata)
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    ours, theirs = (spearmanr(adata.obs["time"], adata.obs[key])[0] for key in ("lineage_time", "dpt_pseudotime"))
    assert ours >= theirs


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_saved_lineage_passes_to_new_cells_but_not_to_novel_ones(tree, kind, tmp_path):
    query = hc.datasets.tree(400, n_batches=1)
    query.X[:40] += 3 * (np.arange(50) % 2)
    query.obs["batch"] = "new"
    hc.tl.project(query, reloaded(tree, tmp_path, kind))
    obs = query.obs[40:].dropna()
    assert query.obs["lineage_time"][:40].isna().all()
    assert len(obs) > 350
    assert spearmanr(obs["lineage_time"], obs["time"])[0] > 0.95
    assert (obs["lineage"].astype(str) == obs["branch"].astype(str))[obs["time"] > 2.5].mean() > 0.95
    assert list(hc.get.trends(reloaded(query, tmp_path, kind)).obs["fate"].unique()) == LEAVES


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_trends_recover_a_planted_peak_within_their_band_and_rank_a_planted_marker_first(tree, store):
    time, noise = tree.obs["lineage_time"].to_numpy(), np.random.default_rng(0).normal(0, 0.3, (1500, 50))
    noise[:, 0] += np.sin(np.pi * time) ** 2
    noise[:, 1] += tree.obs["lineage"] == "AB"
    tree.layers["planted"] = store(noise)
    found = hc.get.trends(tree, between=("AA", "AB"), layer="planted")
    peak, truth = found[:, "gene 1"], np.sin(np.pi * found.obs[["time"]].to_numpy()) ** 2
    assert np.abs(peak.X - truth).mean() < 0.04
    assert ((peak.layers["lower"] < truth) & (truth < peak.layers["upper"])).mean() > 0.85
    assert found.var_names[-1] == "gene 2"
    assert found.var["difference"].iloc[-1] == pytest.approx(-1, abs=0.1)
    panels = hc.pl.trends(tree, between=("AB", "AA"), n_genes=1, layer="planted", show=False)
    assert (panels[0].get_title(), len(panels), len(panels[0].lines)) == ("gene 2", 2, 2)


def test_the_tree_is_drawn_through_its_cells(tree):
    hc.tl.poincare_map(tree, root=("branch", "stem"))
    ax = hc.pl.poincare(tree, "lineage", tree=True, show=False)
    parts = {part.get_label(): part for part in ax.collections}
    assert len(parts["_tree"].get_segments()) == 7
    assert "_root" in parts
    for name, tip in zip(LEAVES, parts["_tips"].get_offsets(), strict=True):
        assert tree.obs["branch"].iloc[np.linalg.norm(tree.obsm["X_poincare"] - tip, axis=1).argmin()] == name


def test_pancreas_genes_follow_their_fates(shared):
    pytest.importorskip("rdata")
    adata = hc.datasets.pancreas()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata, 30)
    hc.tl.lineage(adata, ("cell_type", "Ductal"), tips=[("cell_type", "Beta"), ("cell_type", "Alpha")])
    found = hc.get.trends(adata, between=("Beta", "Alpha"))
    rise = found[found.obs["fate"] == "Beta", "Neurog3"].X.ravel()
    assert rise.max() > 4 * max(rise[0], rise[-1])
    assert "Ins1" in found.var_names[:10]
    assert "Gcg" in found.var_names[-10:]


@pytest.mark.parametrize("n_dims", [2, 3])
def test_a_round_cloud_has_no_sure_fork(n_dims):
    adata = make(blobs([2000], n_dims)[0])
    with warnings.catch_warnings(action="ignore"):
        hc.tl.lineage(adata, 0, use_rep="X")
    found = adata.uns["lineage"]
    assert (found["support"][np.isin(found["branches"], adata.obsm["lineage_fates"].columns)] >= 0.8).sum() < 2


def test_mature_types_with_no_cells_between_them_get_a_warning_and_no_sure_fork():
    x, label = blobs([400] * 4, gap=5)
    with pytest.warns(UserWarning, match="no well supported tree"):
        hc.tl.lineage(adata := make(x, label=label), ("label", 0), tips=[("label", k) for k in (1, 2, 3)], use_rep="X")
    found = adata.uns["lineage"]
    assert (found["support"][np.isin(found["branches"], list("123"))] >= 0.8).sum() < 2


def test_a_named_tip_in_two_places_gets_the_cells_of_both():
    adata = hc.datasets.tree(1500, n_batches=1)
    adata.obs["state"] = adata.obs["branch"].astype(str).replace({"AA": "joined", "BB": "joined"})
    hc.tl.lineage(adata, ("branch", "stem"), tips=[("state", name) for name in ("joined", "AB", "BA")])
    assert (adata.obs["lineage"] == "joined").groupby(adata.obs["branch"], observed=True).mean()[
        ["AA", "BB"]
    ].min() > 0.8


def test_depth_is_no_trend():
    rng = np.random.default_rng(0)
    time = rng.random(1000)
    adata = make(rng.poisson(np.exp(2 * time)[:, None] * rng.uniform(3, 10, 30)).astype("f4"))
    adata.obsm["X_pca"] = rng.normal(0, 0.3, (1000, 10)) + 10 * time[:, None] * np.eye(10)[0]
    hc.tl.lineage(adata, int(time.argmin()))
    assert np.median(np.ptp(hc.get.trends(adata).X, axis=0)) < 0.25


def test_a_gene_that_leans_to_a_fate_before_its_fork_ranks_first_and_one_that_follows_time_does_not(tree):
    rng, obs = np.random.default_rng(0), tree.obs
    tree.layers["planted"] = planted = rng.normal(size=(1500, 50))
    planted[:, 0] += 30 * obs["lineage_time"]
    planted[:, 1] += 30 * (tree.obsm["lineage_fates"]["AA"] - tree.obsm["lineage_fates"]["AB"])
    found = hc.get.drivers(tree, "AA", layer="planted")["correlation"]
    assert (found.index[0], abs(found["gene 1"]) < 0.2) == ("gene 2", True)
    assert hc.get.drivers(tree, "AB", layer="planted").index[-1] == "gene 2"


def test_the_heat_map_has_genes_in_the_order_of_their_peaks(tree):
    peaks = np.random.default_rng(0).permutation(np.linspace(0.1, 0.8, 5))
    tree.layers["planted"] = np.zeros((1500, 50))
    tree.layers["planted"][:, :5] = np.exp(-(((tree.obs[["lineage_time"]].to_numpy() - peaks) / 0.1) ** 2))
    ax = hc.pl.cascade(tree, "AA", n_genes=5, layer="planted", show=False)
    assert [text.get_text() for text in ax.get_yticklabels()] == list(tree.var_names[peaks.argsort()])


def test_epsilon_cells_are_on_their_branch_and_their_ghrelin_on_no_other(shared):
    pytest.importorskip("rdata")
    adata = hc.datasets.pancreas()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    adata.obsm["X_pca"] = sc.pp.pca(sc.pp.scale(adata.X.toarray(), max_value=10), 30)
    hc.tl.lineage(
        adata, ("cell_type", "Ductal"), tips=[("cell_type", t) for t in ("Alpha", "Beta", "Delta", "Epsilon")]
    )
    assert (adata.obs["lineage"][adata.obs["cell_type"] == "Epsilon"] == "Epsilon").mean() > 0.7
    found = hc.get.trends(adata, "Ghrl")
    peaks = found.to_df()["Ghrl"].groupby(found.obs["fate"], observed=True).max()
    assert peaks["Epsilon"] > 5 * peaks["Beta"]
