"""Designs in which aligning can do harm."""

import anndata as ad
import numpy as np
import pytest
from helpers import align, blobs, distances, make, mixing, predicted, same_share, transfer
from numpy.testing import assert_allclose, assert_array_equal

import hypercell as hc


def task(shared, name):
    adata = ad.read_h5ad(shared / "tasks" / f"{name}.h5ad")
    return adata, adata.obs["label"].to_numpy(object).astype(str)


@pytest.mark.parametrize("kind", ["B", "NK", "CD14"])
def test_a_sorted_sample_without_a_batch_effect_stays_where_it_is(shared, kind):
    adata, label = task(shared, "pbmc3k")
    adata.obs["batch"] = np.char.startswith(label.astype(str), kind) & (np.arange(len(label)) % 2 == 0)
    assert_array_equal(align(adata), adata.obsm["X_lorentz"])
    assert not hc.metrics.alignment_report(adata)["suspect"].any()


def test_skewed_proportions_without_a_batch_effect_cost_little_purity(shared):
    (adata, label), rng = task(shared, "pbmc3k"), np.random.default_rng(0)
    shares = {name: rng.dirichlet([0.5] * 4) for name in np.unique(label)}
    adata.obs["batch"] = [rng.choice(4, p=shares[name]) for name in label]
    assert same_share(align(adata), label).mean() > same_share(adata.X, label).mean() - 0.02


@pytest.mark.parametrize("kind", ["beta", "alpha"])
def test_an_enriched_real_batch_joins_its_own_type(shared, kind):
    adata, label = task(shared, "pancreas_3studies")
    own = (adata.obs["batch"].cat.codes == 1).to_numpy()
    keep = ~own | (label == kind) | (np.arange(len(label)) % 10 == 0)
    z, own, label = align(adata[keep].copy()), own[keep], label[keep]
    assert (predicted(z[~own], label[~own], z[own & (label == kind)]) == kind).mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_bulk_cohorts_meet_for_any_seed(shared, seed):
    adata, label = task(shared, "breast")
    z, known = align(adata, rng=seed), label != "nan"
    assert transfer(z[known], adata.obs["batch"][known], label[known]) > 0.68
    assert mixing(z, adata.obs["batch"]) > 0.75


@pytest.mark.filterwarnings("ignore:No population")
@pytest.mark.parametrize("columns", ["batch", ["donor", "species"]])
def test_species_that_share_genes_are_not_rotated(shared, columns):
    adata, label = task(shared, "pancreas_species")
    hc.tl.hyperbolic_embed(adata, use_rep="X")
    hc.tl.hpa_align(adata, columns)
    assert not hc.metrics.alignment_report(adata)["rotated"].any()
    assert (
        transfer(adata.obsm["X_lorentz_hpa"], adata.obs["donor"], label)
        > transfer(adata.X, adata.obs["donor"], label) - 0.02
    )
    assert mixing(adata.obsm["X_lorentz_hpa"], adata.obs["donor"]) > 1.3 * mixing(adata.X, adata.obs["donor"])


def test_mouse_endocrine_types_meet_their_human_counterparts(shared):
    adata, label = task(shared, "pancreas_species")
    mouse, found = adata.obs["batch"].str.startswith("mouse").to_numpy(), []
    for seed in range(5):
        z = align(adata, rng=seed)
        right = predicted(z[~mouse], label[~mouse], z[mouse]) == label[mouse]
        found.append([right[label[mouse] == kind].mean() for kind in ("alpha", "beta", "delta")])
    assert (np.median(found, axis=0) > 0.8).all()
    species = adata.obs["batch"].str[:5].astype("category")
    assert mixing(z, species) > 0.15 > 10 * mixing(adata.X, species)


@pytest.mark.parametrize("strength", [1, 3])
def test_a_state_that_runs_through_all_types_of_one_batch_stays(strength):
    adata, genes = hc.datasets.tree(2400, n_batches=2), np.arange(50) % 2
    own = (adata.obs["batch"] == adata.obs["batch"].iloc[0]).to_numpy()
    adata.X[state := own & (np.arange(2400) % 8 == 0)] += strength * genes
    after, before = (
        (z[state].mean(0) - z[own & ~state].mean(0))[1:] @ genes for z in (align(adata), adata.obsm["X_lorentz"])
    )
    assert after > 0.7 * before


@pytest.mark.parametrize("column", ["technology", "batch"])
def test_technologies_mix_and_a_kept_stimulation_stays(shared, column):
    adata = task(shared, "pbmc_cite_asap")[0][::4].copy()
    hc.tl.hyperbolic_embed(adata, use_rep="X")
    hc.tl.hpa_align(adata, column, keep="condition")
    z, obs = adata.obsm["X_lorentz_hpa"], adata.obs
    assert mixing(z, obs["technology"]) > 0.75 > 3 * mixing(adata.X, obs["technology"])
    assert mixing(z, obs["condition"]) < mixing(adata.X, obs["condition"]) + 0.1


def test_a_batch_that_shares_no_population_stays_and_is_named():
    x, label = blobs([400, 400, 400, 300], gap=12)
    with pytest.warns(UserWarning, match="No population in 'sorted'"):
        z = align(adata := make(x, batch=np.where(label == 3, "sorted", "whole")))
    assert_array_equal(z, adata.obsm["X_lorentz"])
    with pytest.warns(UserWarning, match="'sorted': matches no population"):
        assert list(hc.metrics.alignment_report(adata)["suspect"]) == [True, False]


@pytest.mark.filterwarnings("ignore:Check this")
def test_a_batch_of_one_type_borrows_its_runs_shift():
    x, label = blobs([900, 900, 900])
    donor, run = np.arange(2700) % 3, np.arange(2700) % 2
    lonely = (donor == 2) & (run == 1)
    x += run[:, None] * (x[label == 1].mean(0) - x[label == 0].mean(0))  # the run lays type 0 just where type 1 is
    keep = ~lonely | (label == 0)
    hc.tl.hyperbolic_embed(adata := make(x[keep], donor=donor[keep], run=run[keep]), use_rep="X")
    hc.tl.hpa_align(adata, ["run", "donor"], reference=(0, 0))
    z, lonely, label = adata.obsm["X_lorentz_hpa"], lonely[keep], label[keep]
    assert (predicted(z[~lonely], label[~lonely], z[lonely]) == 0).mean() > 0.95
    assert hc.pl.alignment(adata, show=False)


def test_small_batches_without_an_effect_are_not_contracted():
    x = blobs([200, 200])[0]
    z = align(adata := make(x, batch=np.arange(400) % 2))
    assert distances(z).mean() == pytest.approx(distances(adata.obsm["X_lorentz"]).mean(), rel=0.02)


def test_the_report_objects_without_labels_when_a_sorted_batch_is_laid_on_other_cells(shared):
    adata, label = task(shared, "pbmc3k")
    adata.obs["batch"] = np.where((label == "B") & (np.arange(len(label)) % 2 == 0), "sorted", "whole")
    align(adata, method="published", steps=["translate"])
    with pytest.warns(UserWarning, match="'sorted'.*other cells than before"):
        assert hc.metrics.alignment_report(adata).loc["sorted", "suspect"]
    with pytest.warns(UserWarning, match="'sorted'.*labels agree less"):
        hc.metrics.alignment_report(adata, label_key="label")


@pytest.mark.parametrize("effect", [0, 0.7])
def test_patients_own_tumours_stay_apart_and_their_immune_cells_mix(effect):
    (x, label), batch = blobs([200, 200, 200, 200, 2400], n_dims=20), np.arange(3200) % 4
    x += (label == 4)[:, None] * 8 * np.eye(20)[batch] + effect * np.random.default_rng(1).normal(size=(4, 20))[batch]
    z = align(adata := make(x, batch=batch))
    assert mixing(z[label < 4], batch[label < 4]) > 0.9 > 0.05 > mixing(z[label == 4], batch[label == 4])
    assert_allclose(hc.metrics.alignment_report(adata)["matched"], 0.25, atol=0.03)


def days(blur):
    rng = np.random.default_rng(0)
    t = rng.random(3000)
    day = (3 * (t + rng.normal(0, blur, 3000)).clip(0, 0.999)).astype(int)
    x = 20 * np.c_[np.cos(2 * t), np.sin(2 * t), t] @ np.eye(3, 20) + rng.normal(size=(3000, 20))
    return make(x, batch=day, time=t)


def test_overlapping_days_stay_where_they_are():
    assert_array_equal(align(adata := days(0.08)), adata.obsm["X_lorentz"])


def test_days_that_do_not_overlap_are_named():
    adata = days(0)
    with pytest.warns(UserWarning, match="No population in"):
        align(adata[adata.obs["batch"] != 1].copy())


def test_shallow_cells_that_lie_inside_deep_ones_are_spread_out_to_them():
    x, batch = blobs([500] * 4, gap=6)[0], np.arange(2000) % 2
    z = align(make(x := (x - x.mean(0)) * np.where(batch, 0.6, 1)[:, None], batch=batch))
    assert mixing(z, batch) > 0.9 > 0.5 > mixing(x, batch)


def test_runs_leave_the_contrast_between_conditions_and_the_conditions_effect_stays():
    (x, _), rng = blobs([1200] * 4), np.random.default_rng(0)
    sample, effect = rng.integers(12, size=4800), np.eye(10)[0]
    run, ill = sample // 6, np.isin(sample, [5, 7, 8, 9, 10, 11])
    x = x + rng.normal(size=(2, 10))[run] + ill[:, None] * effect
    hc.tl.hyperbolic_embed(adata := make(x, run=run, sample=sample, ill=ill), use_rep="X")
    hc.tl.hpa_align(adata, ["run", "sample"], keep="ill")
    values = hc.get.corrected(adata).to_numpy() - blobs([1200] * 4)[0]
    assert_allclose(values[ill].mean(0) - values[~ill].mean(0), effect, atol=0.3)


def test_the_stored_loss_falls_by_round_and_an_infinite_stiffness_keeps_all_neighbours(cells):
    align(cells)
    loss = cells.uns["X_lorentz_hpa"]["loss"]
    assert np.isnan(loss).all(1).sum() == 1
    assert np.nanmax(np.diff(loss)) <= 0 < np.nanmin(loss[:, 0] - loss[:, -1])
    align(cells, stiffness=np.inf)
    assert hc.metrics.alignment_report(cells)["neighbors_kept"].min() > 0.98
