"""The populations' markers, and the distances between samples."""

import numpy as np
import pandas as pd
import pytest
from helpers import SEED, counted, make, refused
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import silhouette_score

import hypercell as hc

PANEL = ["CD3", "CD4", "CD8", "CD19", "IgM", "noise"]
TYPES = {
    "CD4 T": [6, 4, 0, 0, 0, 0],
    "CD8 T": [6, 0, 4, 0, 0, 0],
    "naive B": [0, 0, 0, 6, 4, 0],
    "B": [0, 0, 0, 6, 0, 0],
}


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


@pytest.fixture
def blood(rng):
    kind, sample = rng.choice(list(TYPES), 6400), np.arange(6400) % 16
    x = np.array([TYPES[name] for name in kind]) + rng.normal(0, 0.5, (6400, 6)) + rng.normal(0, 0.05, (16, 6))[sample]
    adata = make(x, kind=kind, sample=sample, run=sample % 2 == 1)
    adata.var_names = PANEL
    return adata


def test_a_description_names_the_lineage_and_what_differs_from_the_sibling(blood):
    hc.tl.hierarchy(blood)
    blood.obs["population"] = (
        blood.obs["kind"].groupby(blood.obs["population_prototype"], observed=True).transform("first")
    )
    table = hc.get.markers(blood)
    assert table.loc["CD8 T", ["relative", "higher", "lower"]].tolist() == ["CD4 T", "CD8", "CD4"]
    assert table.loc["CD8 T", "description"] == "CD8 T: CD8+ CD4-"
    assert table.loc["B", "description"] == "B: CD19+ IgM-"
    first, second = table.query("kind == 'family'").itertuples()
    assert (first.relative, second.relative) == (second.Index, first.Index)


def test_own_labels_are_compared_with_the_most_similar_one_on_the_embedded_markers(blood):
    assert hc.get.markers(blood, groupby="kind").loc["B", ["relative", "lower"]].tolist() == ["naive B", "IgM"]
    hc.tl.hyperbolic_embed(blood, mask_var=blood.var_names != "IgM")
    assert hc.get.markers(blood, groupby="kind").loc["B", "lower"] == ""
    assert hc.get.markers(blood, PANEL, groupby="kind").loc["B", "lower"] == "IgM"


def test_depth_is_no_marker(rng):
    deep = np.arange(600) % 2 == 1
    counts = rng.poisson(np.where(deep, 40, 20)[:, None] * np.c_[np.where(deep, 1, 3), np.ones((600, 49))])
    table = hc.get.markers(make(sparse.csr_matrix(counts), deep=deep), groupby="deep")
    assert table.loc["True", ["higher", "lower"]].tolist() == ["", "0"]


def test_samples_have_their_shares_and_their_constant_columns(blood):
    blood.obs["age"] = (blood.obs["sample"] * 2.5).where(blood.obs["sample"] > 0)
    blood.obs["nearly"] = np.arange(6400) == 6399
    found = hc.get.samples(blood, "sample", groupby="kind")
    assert_allclose(found.X, pd.crosstab(blood.obs["sample"], blood.obs["kind"], normalize="index"))
    assert list(found.obs) == ["n_cells", "deviation", "sample", "run", "age"]
    assert_array_equal(found.obs["run"], np.arange(16) % 2 == 1)
    with refused(blood, "one sample"):
        hc.get.samples(blood[blood.obs["sample"] == 0], "sample", groupby="kind")


def plant(adata, cells, what, rng):
    if what == "staining":
        adata.X[cells, :3] += 0.6
        return adata
    return adata[~(cells & (adata.obs["kind"] == "B") & (rng.random(adata.n_obs) < 0.85))].copy()


@pytest.mark.parametrize("what", ["staining", "composition"])
def test_a_planted_outlier_lies_furthest_out(blood, what, rng):
    found = hc.get.samples(plant(blood, blood.obs["sample"] == 5, what, rng), "sample", groupby="kind")
    assert found.obs["deviation"].idxmax() == "5"
    assert found.obs["deviation"].max() > 1.5
    assert found.obsp["distances"].mean(1).argmax() == np.linalg.norm(found.obsm["X_mds"], axis=1).argmax() == 5


@pytest.mark.parametrize("what", ["staining", "composition"])
def test_a_planted_effect_of_the_runs_shows_on_the_map_even_after_alignment(blood, what, rng):
    adata = plant(blood, blood.obs["run"], what, rng)
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "sample")
    hc.tl.hierarchy(adata)
    found = hc.get.samples(adata, "sample")
    assert silhouette_score(found.obsm["X_mds"], found.obs["run"]) > 0.3


def test_shares_that_differ_by_less_than_counting_noise_do_not_move_the_samples(rng):
    adata = counted(np.array([100, 200, 300]) + rng.integers(2, size=(6, 3)), run=np.zeros(6))
    adata = make(
        rng.normal(size=(adata.n_obs, 5)) + 5 * (adata.obs[["sample"]].to_numpy() > 2), **adata.obs.to_dict("list")
    )
    distances = hc.get.samples(adata, "sample", groupby="label").obsp["distances"]
    assert distances[:3, :3].max() < 0.1 * distances[:3, 3:].min()


def test_a_sample_of_few_cells_is_no_outlier(blood):
    few = blood[(blood.obs["sample"] != 5) | (np.arange(6400) < 200)]
    assert hc.get.samples(few, "sample", groupby="kind").obs.loc["5", "deviation"] < 1.5


def test_cells_without_variables_are_compared_by_their_shares(rng):
    ill = np.arange(10) > 4
    adata = counted(rng.poisson(np.c_[np.where(ill, 400, 100), np.full((10, 5), 200)]), ill=ill)
    assert (
        silhouette_score(hc.get.samples(adata, "sample", groupby="label").obsp["distances"], ill, metric="precomputed")
        > 0.4
    )
