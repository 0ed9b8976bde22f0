import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import align, blobs, make, refused, reloaded
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import wasserstein_distance

import hypercell as hc


@pytest.mark.parametrize("func", ["sum", "mean"])
@pytest.mark.parametrize("store", [np.uint8, np.float32, sparse.csr_matrix, sparse.csc_array])
def test_metacells_equal_scanpys_aggregate(analysed, store, func):
    analysed.X = counts = np.minimum(analysed.layers["counts"], 255).astype(float)
    expected = sc.get.aggregate(analysed, "prototype", func).layers[func]
    analysed.layers["counts"] = store(counts)
    meta = hc.get.metacells(analysed, layer="counts", func=func)
    assert sparse.issparse(meta.X)
    assert_allclose(meta.X.toarray(), expected)


def test_metacells_describe_their_cells_after_subsetting_and_go_back_into_scanpy(analysed, tmp_path):
    analysed.obs["branch"] = analysed.obs["branch"].where(
        (np.arange(600) % 2 == 0) & (analysed.obs["prototype"] != "3")
    )
    part = analysed[(analysed.obs["prototype"] != "1") & (analysed.obs["batch"] != "batch 1")]
    meta = reloaded(hc.get.metacells(part, layer="counts", obs_keys=["branch", "time"]), tmp_path)
    for name, row in meta.obs.iterrows():
        own = part.obs[part.obs["prototype"] == name]
        assert (row["size"], row["time"]) == (len(own), pytest.approx(own["time"].mean()))
        stored = analysed.uns["prototype"]["medoids"][int(name)]
        assert row["medoid"] == stored if stored in own.index else row["medoid"] in own.index
        if name == "3":
            assert pd.isna(row[["branch", "branch_purity"]]).all()
        else:
            assert row["branch_purity"] == pytest.approx((own["branch"].dropna() == row["branch"]).mean())
    assert_allclose(meta.obsm["X_poincare"][1], hc.geometry.to_ball(analysed.uns["prototype"]["positions"][2]))
    sc.pp.normalize_total(meta)
    assert len(hc.pl.poincare(meta, "branch", show=False).collections[0].get_offsets()) == 7


def test_metacells_split_by_sample_conserve_totals_also_from_a_backed_file(analysed, tmp_path):
    hc.tl.distr_reduction(analysed, use_rep="X_lorentz_hpa")
    analysed.X = sparse.csr_matrix(analysed.layers["counts"])
    analysed.write_h5ad(tmp_path / "a.h5ad")
    meta = hc.get.metacells(ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), groupby="batch")
    assert meta.n_obs == len(analysed.obs[["prototype", "batch"]].drop_duplicates())
    assert meta[meta.obs["batch"] == "batch 2"].X.sum() == analysed[analysed.obs["batch"] == "batch 2"].X.sum()


def test_fractional_counts_and_those_in_raw_are_summed_and_integer_measurements_averaged(analysed):
    counts = analysed.layers["counts"]
    analysed.layers["cleaned"], analysed.obs["depth"] = counts * 0.97, counts.sum(1)
    analysed.raw = ad.AnnData(sparse.csr_matrix(counts[:, :20]), var=analysed.var[:20])
    meta = hc.get.metacells(analysed, layer="cleaned", obs_keys="depth")
    assert_allclose(meta.X.sum(1).A1, 0.97 * meta.obs["depth"] * meta.obs["size"])
    assert hc.get.metacells(analysed, use_raw=True).X.sum() == counts[:, :20].sum()


def test_any_labels_give_pseudobulk_without_the_unlabelled_cells(analysed):
    analysed.obs["branch"] = analysed.obs["branch"].where(np.arange(600) % 5 > 0)
    bulk = hc.get.metacells(analysed, layer="counts", key="branch", groupby="batch", obs_keys="time")
    expected = analysed.to_df("counts").groupby([analysed.obs["branch"], analysed.obs["batch"]], observed=True).sum()
    assert_array_equal(bulk.X.toarray(), expected)
    assert list(zip(bulk.obs["branch"], bulk.obs["batch"], strict=True)) == list(expected.index)


def test_a_samples_metacell_has_a_medoid_of_its_own(analysed):
    meta = hc.get.metacells(analysed, layer="counts", groupby="batch").obs
    assert_array_equal(analysed.obs.loc[meta["medoid"], ["prototype", "batch"]], meta[["prototype", "batch"]])


@pytest.mark.parametrize("spoil", [np.log1p, lambda x: x - x.mean(0), lambda x: 1e4 * x / x.sum(1, keepdims=True)])
def test_what_are_not_counts_are_not_summed(analysed, spoil):
    analysed.X = spoil(analysed.layers["counts"])
    with refused(analysed, "not hold counts.*'counts'"):
        hc.get.metacells(analysed)


def test_corrected_values_undo_a_planted_shift_in_the_inputs_units(backend):
    clean, batch = blobs([700, 700, 600])[0] * 50 + 300, np.arange(2000) % 2
    adata = make(clean + batch[:, None] * np.linspace(-60, 60, 10), batch=batch)
    align(adata, reference=0)
    values = hc.get.corrected(adata)
    assert list(values.columns) == list(adata.var_names)
    assert_array_equal(values[batch == 0], clean[batch == 0])
    assert np.abs(values - clean)[batch == 1].to_numpy().mean() < 8
    hc.tl.project(query := make(adata.X[:100, :], batch=batch[:100]), adata)
    assert_allclose(hc.get.corrected(query), values[:100], atol=0.01)


def test_corrected_values_need_all_dimensions_of_the_variables(cells):
    cells.obsm["X_pca"] = cells.X
    for options in ({}, {"use_rep": "X", "n_comps": 5}):
        hc.tl.hyperbolic_embed(cells, **options)
        hc.tl.hpa_align(cells, "batch")
        with refused(cells, "all dimensions"):
            hc.get.corrected(cells)


def test_corrected_values_open_no_gap_above_zero():
    x, batch = np.abs(blobs([1000, 1000])[0]), np.arange(2000) % 2
    x[:, 0] = np.maximum(np.random.default_rng(0).normal(2, 1, 2000) - 1.5 * batch, 0)
    align(adata := make(x, batch=batch), reference=0)
    values = hc.get.corrected(adata)["0"].to_numpy()[batch == 1]
    assert_array_equal(values == 0, x[batch == 1, 0] == 0)
    assert np.diff(np.sort(values[values < 1])).max() < 0.1
    assert values.mean() > x[batch == 1, 0].mean() + 0.2


@pytest.mark.parametrize("reference", [0, 1])
def test_a_marker_that_one_batch_did_not_stain_is_neither_invented_nor_erased(reference):
    x, batch = blobs([700, 700, 600])[0], np.arange(2000) % 2
    x[:, 3] = np.where(batch, np.random.default_rng(0).normal(0, 0.05, 2000), x[:, 3] + 5)
    align(adata := make(x, batch=batch), reference=reference)
    with pytest.warns(UserWarning, match="'3': hardly any signal in '1'"):
        assert_array_equal(hc.get.corrected(adata)["3"], x[:, 3])


def test_further_channels_are_levelled_within_populations_by_the_controls_alone():
    (x, label), batch, control = blobs([1500, 1500]), np.arange(3000) % 2, np.arange(3000) % 4 < 2
    clean = np.random.default_rng(1).normal(size=3000) + 4 * label + 2 * batch * ~control
    full = make(np.c_[x + batch[:, None], clean + batch * np.where(label, 1.5, -1)], batch=batch, control=control)
    align(adata := full[:, :10].copy(), fit_on="control", reference=0)
    values = hc.get.corrected(adata, channels=full)
    assert np.abs(values["10"] - clean).mean() < 0.1
    found = hc.metrics.marker_distances(full[control], values, "batch").loc["10"]
    sides = (full.X[control & (batch == b), 10] for b in (0, 1))
    assert found["before"] == pytest.approx(wasserstein_distance(*sides) / 2, abs=0.02)
    assert found["after"] < found["before"] / 5
