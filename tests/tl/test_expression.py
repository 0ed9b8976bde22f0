"""The test of expression, through the public call."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import SEED, cohort, findings, make, refused
from numpy.testing import assert_allclose
from scipy import sparse, stats

import hypercell as hc


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


@pytest.fixture
def genes(rng):
    """Counts of two types in eight samples. The ill are a third as deep, and raise genes 0 to 29 fourfold in type 1."""
    sample, kind = np.arange(1600) % 8, np.arange(1600) // 800
    rates = rng.lognormal(0, 0.7, 200) * rng.lognormal(0, 0.15, (8, 200))[sample]
    rates[(sample > 3) & (kind == 1), :30] *= 4
    rates[:, -1] = 0.001
    counts = rng.poisson(rates / np.where(sample > 3, 3, 1)[:, None]).astype(np.float32)
    return make(sparse.csr_matrix(counts), sample=sample, ill=sample > 3, kind=kind)


def table_of(adata, **options):
    hc.tl.expression(adata, "ill", "sample", groupby="kind", **options)
    return hc.get.expression(adata)


def test_planted_genes_are_found_with_their_fold_change_and_depth_is_no_finding(genes):
    table = table_of(genes)
    is_planted = (table["population"] == "1") & (table["feature"].astype(int) < 30)
    assert (table["fdr"][is_planted] < 0.05).mean() > 0.9
    assert (table["fdr"][~is_planted] < 0.05).sum() <= 5
    assert table["change"][is_planted].mean() == pytest.approx(2, abs=0.15)
    assert "199" not in set(table["feature"])


def test_fold_changes_of_counts_agree_with_pydeseq2(genes):
    from pydeseq2.dds import DeseqDataSet

    cells = genes[genes.obs["kind"] == 0]
    sums = cells.to_df().groupby(cells.obs["sample"].astype(str)).sum().astype(int)
    oracle = DeseqDataSet(
        counts=sums, metadata=pd.DataFrame({"ill": list("aaaabbbb")}, sums.index), design="~ill", n_cpus=1
    )
    oracle.deseq2()
    ours = table_of(genes).query("population == '0'").set_index("feature")["change"]
    differences = ours - oracle.varm["LFC"].iloc[:, 1] / np.log(2)
    # The two estimate the samples' depths in different ways, which shifts all changes alike.
    assert abs(differences.median()) < 0.05
    assert (differences - differences.median()).abs().median() < 0.03


def test_a_change_of_markers_is_the_difference_of_the_samples_means_in_any_unit(rng):
    sample = np.arange(800) % 8
    x = rng.normal(size=(800, 1)) + rng.normal(size=(8, 1))[sample]
    oracle = stats.ttest_rel(*x.reshape(100, 2, 4).mean(0)[::-1])
    for scale, shift in ((1, 0), (1e-6, 0), (1e3, 1e6)):
        adata = make(
            np.c_[x * scale + shift, np.full(800, 0.1)], sample=sample, ill=sample > 3, donor=sample % 4, kind=0
        )
        (row,) = table_of(adata, donor="donor").itertuples()
        assert_allclose(np.array([row.lower, row.upper]) / scale, oracle.confidence_interval(), rtol=1e-4)


@pytest.mark.parametrize("logged", [False, True])
def test_dense_backed_lazy_and_shuffled_values_give_the_same_table(genes, logged, rng, tmp_path):
    genes.X = genes.X.log1p() if logged else genes.X
    expected = table_of(genes.copy()).set_index(["population", "feature"]).sort_index()
    genes.write_h5ad(tmp_path / "genes.h5ad")
    genes.write_zarr(tmp_path / "genes.zarr")
    forms = [
        ad.AnnData(x, genes.obs) for x in (genes.X.toarray(), genes.X.tocsc(), da.from_array(genes.X.toarray(), 300))
    ]
    forms += [ad.read_h5ad(tmp_path / "genes.h5ad", backed="r"), ad.experimental.read_lazy(tmp_path / "genes.zarr")]
    forms += [genes[rng.permutation(genes.n_obs)].copy()]
    for adata in forms:
        found = table_of(adata).set_index(["population", "feature"]).sort_index()
        pd.testing.assert_frame_equal(found, expected, rtol=1e-5)


def test_the_layer_or_raw_is_tested_as_scanpy_would_choose_it(genes):
    expected = table_of(genes.copy())
    genes.layers["counts"], genes.raw, genes.X = genes.X, genes.copy(), genes.X.log1p()
    for options in ({}, {"layer": "counts"}):
        pd.testing.assert_frame_equal(table_of(genes, **options), expected)
    assert table_of(genes, use_raw=False)["change"].max() < 1


def test_a_change_is_reported_at_the_level_of_the_tree_where_it_happens(rng):
    adata = cohort()
    ill, sample = adata.obs["ill"].to_numpy(), adata.obs["sample"].to_numpy()
    for feature, name in enumerate(["1-2", "3", "4.2"]):
        adata.layers["planted"] = adata.layers.get("planted", rng.normal(size=adata.shape))
        adata.layers["planted"][ill & hc.get.members(adata, name), feature] += 2
    # The family's two populations vary in opposite ways between samples, so that it is clearer than either.
    sides = hc.get.members(adata, "1") * 1.0 - hc.get.members(adata, "2")
    adata.layers["planted"][:, 0] += sides * np.linspace(-1, 1, 6).repeat(2)[sample]
    hc.tl.expression(adata, "ill", "sample", layer="planted")
    strongest = findings(hc.get.expression(adata)).drop_duplicates("feature").set_index("feature").loc[list("012")]
    assert list(strongest["population"]) == ["1-2", "3", "4.2"]
    assert_allclose(strongest["change"], 2, atol=0.4)


def test_a_state_that_the_alignment_removes_is_still_found():
    adata = cohort()
    adata.X[adata.obs["ill"] & (adata.obs["kind"] == 0), 7] += 3
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "sample")
    hc.tl.hierarchy(adata)
    hc.tl.expression(adata, "ill", "sample")
    strongest = hc.get.expression(adata).iloc[0]
    assert (strongest["feature"], strongest["change"]) == ("7", pytest.approx(3, abs=0.4))
    assert (adata.obs["kind"][hc.get.members(adata, strongest["population"])] == 0).mean() > 0.95


def test_a_population_of_which_one_group_has_two_cells_a_sample_is_not_tested(genes):
    table = table_of(genes[~genes.obs["ill"] | (genes.obs["kind"] == 1) | (np.arange(1600) < 16)].copy())
    assert set(table["population"]) == {"1"}


def test_unfit_values_are_refused(genes, rng):
    obs = genes.obs.to_dict("list")
    spoiled = rng.normal(size=(1600, 5))
    spoiled[777, 3] = np.nan
    for x, message in [
        (spoiled, "NaN.*'3'"),
        (rng.lognormal(3, 2, (1600, 5)), "intensities.*arcsinh"),
        (rng.poisson(3, (1600, 5)) - 1.0, "some of them negative"),
        (np.full((1600, 5), 0.5), "Nothing in .X can be tested"),
    ]:
        with refused(adata := make(x, **obs), message):
            table_of(adata)


def test_cross_linking_the_b_cell_receptor_raises_ps6_in_b_cells(shared):
    adata = hc.datasets.bcr_xl()
    hc.pp.arcsinh(adata)
    hc.tl.hyperbolic_embed(adata, mask_var="lineage")
    hc.tl.hpa_align(adata, "sample")
    hc.tl.hierarchy(adata)
    hc.tl.expression(adata, "condition", "sample", donor="donor")
    strongest = hc.get.expression(adata).query("feature == 'pS6'").iloc[0]
    assert strongest["lower"] > 1.5
    assert "CD20+" in hc.get.markers(adata).loc[strongest["population"], "description"]
