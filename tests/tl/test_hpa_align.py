from itertools import combinations, product

import anndata as ad
import numpy as np
import pytest
from helpers import align, blobs, make, mixing, nearest, overlap, refused, same_share, transfer
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ortho_group, wasserstein_distance

import hypercell as hc

TASKS = [(1, "baseline"), (1, "3month"), (2, "baseline"), (2, "3month")]


def batches(*compositions, shift=1.0):
    parts = [blobs(sizes, seed=b) for b, sizes in enumerate(compositions)]
    shifts = np.random.default_rng(5).normal(size=(len(parts), 10)) * shift
    batch = np.repeat(range(len(parts)), [len(label) for _, label in parts])
    x, label = map(np.concatenate, zip(*parts, strict=True))
    return make(x + shifts[batch], batch=batch, label=label)


def scramble(adata, rows, seed=0):
    """Give some rows of the embedding a random isometry and scale."""
    z, g = adata.obsm["X_lorentz"], hc.geometry
    n_dims = z.shape[1] - 1
    v = 1.4 * g.to_tangent(g.frechet_mean(z[rows]), z[rows]) @ ortho_group.rvs(n_dims, random_state=seed)
    z[rows] = g.from_tangent(g.from_space(np.random.default_rng(seed).normal(size=n_dims) * 0.2), v)
    hc.pp.to_lorentz(adata)


def test_batches_mix_and_keep_their_own_neighbours(backend, cells, analysed):
    z, own = align(cells), (cells.obs["batch"] == "batch 2").to_numpy()
    assert mixing(cells.X, cells.obs["batch"]) < 0.3
    assert mixing(z, cells.obs["batch"]) > 0.9
    assert overlap(nearest(z[own]), nearest(cells.X[own])) > 0.85
    assert_allclose(z, analysed.obsm["X_lorentz_hpa"], atol=1e-4)


def test_a_type_in_one_batch_stays_apart(backend):
    adata = batches([300, 300, 300, 0], [100, 500, 200, 200], [400, 100, 300, 0])
    z, label = align(adata), adata.obs["label"].to_numpy()
    assert same_share(z, label)[label == 3].mean() > 0.98
    assert mixing(z[label == 0], adata.obs["batch"][label == 0]) > 0.85


def test_a_batch_of_one_type_joins_that_type(backend):
    adata = batches([300, 300, 300], [0, 300, 0], shift=1.0)
    z, label = align(adata), adata.obs["label"].to_numpy()
    assert same_share(z, label).mean() > 0.98
    assert mixing(z[label == 1], adata.obs["batch"][label == 1]) > 0.85


@pytest.mark.parametrize("size", [1, 2, 5, 30])
@pytest.mark.parametrize("method", ["multilevel", "published"])
def test_a_tiny_batch_keeps_its_type(size, method):
    adata = batches([300, 300, 300], [300, 300, 300], [0, 0, size], shift=0.4)
    z = align(adata, method=method)
    assert np.isfinite(z).all()
    if method == "multilevel":
        assert same_share(z, adata.obs["label"])[-size:].mean() > 0.95


def test_a_hundred_batches_mix():
    adata = batches(*[[15, 15, 15]] * 100)
    assert mixing(align(adata), adata.obs["batch"]) > 0.98 > mixing(adata.X, adata.obs["batch"])


@pytest.mark.parametrize("method", ["multilevel", "published"])
def test_the_reference_batch_keeps_its_bits(backend, cells, method):
    z, own = align(cells, method=method, reference="batch 3"), cells.obs["batch"] == "batch 3"
    assert_array_equal(z[own], cells.obsm["X_lorentz"][own])
    assert mixing(z, cells.obs["batch"]) > mixing(cells.X, cells.obs["batch"])


def test_fitting_on_controls_keeps_a_real_difference():
    adata = batches([400, 400], [400, 400])
    adata.obs["control"] = np.arange(1600) % 2 == 0
    treated = (~adata.obs["control"] & (adata.obs["batch"] == 1)).to_numpy()
    adata.X[treated, 0] += 3
    z = align(adata, fit_on="control", reference=0)
    values = hc.get.corrected(adata).to_numpy()
    assert values[treated, 0].mean() - values[:800, 0].mean() == pytest.approx(3, abs=0.5)
    for same in (adata.obs["control"].to_numpy(), adata.obs["control"][::-1], ("control", True)):
        assert_array_equal(align(adata, fit_on=same, reference=0), z)
    with refused(adata, "no cell of '0'"):
        hc.tl.hpa_align(adata, "batch", fit_on=treated)


def test_a_planted_isometry_is_undone_only_when_asked():
    adata = batches([600, 300, 150, 80, 400], [600, 300, 150, 80, 400])
    align(adata)
    assert not adata.uns["X_lorentz_hpa"]["model"]["rotated"].any()
    scramble(adata, (adata.obs["batch"] == 1).to_numpy())
    hc.tl.hpa_align(adata, "batch")
    assert not adata.uns["X_lorentz_hpa"]["model"]["rotated"].any()
    hc.tl.hpa_align(adata, "batch", rotate=True)
    assert transfer(adata.obsm["X_lorentz_hpa"], adata.obs["batch"], adata.obs["label"]) > 0.97


@pytest.mark.parametrize("task", TASKS)
def test_cytof_days_mix_with_or_without_a_planted_isometry(shared, task):
    adata = hc.datasets.cytof(*task)
    batch, label = adata.obs["batch"], adata.obs["cell_type"]
    plain = transfer(z := align(adata), batch, label)
    assert mixing(z, batch) > 0.72
    assert plain > transfer(adata.X, batch, label) - 0.02
    scramble(adata, (batch == "day 2").to_numpy())
    hc.tl.hpa_align(adata, "batch", rotate=True)
    assert transfer(adata.obsm["X_lorentz_hpa"], batch, label) > plain - 0.03


@pytest.mark.parametrize(("task", "lonely"), [("pancreas_3studies", "beta"), ("pbmc_3chem", "B")])
def test_a_real_type_left_in_one_batch_stays_apart(shared, task, lonely):
    adata = ad.read_h5ad(shared / "tasks" / f"{task}.h5ad")
    is_lonely = adata.obs["label"].str.lower().str.startswith(lonely.lower()).to_numpy(bool)
    keep = ~is_lonely | (adata.obs["batch"] == adata.obs["batch"][is_lonely].mode()[0]).to_numpy()
    assert same_share(align(adata[keep].copy()), is_lonely[keep])[is_lonely[keep]].mean() > 0.9


def test_a_real_task_cut_into_25_uneven_batches_keeps_its_types(shared):
    adata, rng = ad.read_h5ad(shared / "tasks" / "pancreas_3studies.h5ad"), np.random.default_rng(0)
    study, label, batch = adata.obs["batch"].cat.codes.to_numpy(), adata.obs["label"].to_numpy(), np.zeros(adata.n_obs)
    for (s, _), rows in adata.obs.groupby([study, label]).indices.items():
        batch[rows] = rng.choice(own := np.arange(s, 25, 3), len(rows), p=rng.dirichlet(np.full(len(own), 0.5)))
    adata.obs["batch"] = batch
    z = align(adata)
    assert same_share(z, label).mean() > same_share(adata.X, label).mean() - 0.02
    assert transfer(z, study, label) > transfer(adata.X, study, label)
    assert mixing(z, study) > 3 * mixing(adata.X, study)


def test_a_fit_on_few_controls_does_not_shrink_a_treatment():
    kept = []
    for seed in range(8):
        batch, control = np.repeat([0, 1], 800), np.arange(1600) % 4 == 0
        x = np.vstack([blobs([400, 400], seed=2 * seed + b)[0] for b in (0, 1)])
        treated = (batch == 1) & ~control
        x[treated, 0] += 3
        x[batch == 1] += np.random.default_rng(seed).normal(size=10)
        align(adata := make(x, batch=batch, control=control), fit_on="control", reference=0)
        both = np.c_[hc.get.corrected(adata)["0"], x[:, 0]]
        after, before = both[treated].mean(0) - both[(batch == 1) & control].mean(0)
        kept.append(after / before)
    assert np.mean(kept) > 0.96


def largest_distance(x, batch):
    pairs = list(combinations(set(batch), 2))
    return np.mean([max(wasserstein_distance(v[batch == a], v[batch == b]) for a, b in pairs) for v in x.T])


def test_fcs_controls_bring_the_other_samples_as_close_as_quantile_normalisation_does(shared):
    readfcs = pytest.importorskip("readfcs")
    adata = ad.concat(
        {f.stem: readfcs.read(f) for f in sorted(shared.glob("fcs/*.fcs"))}, label="file", index_unique="-"
    )
    adata.obs["batch"], adata.obs["control"] = adata.obs["file"].str[6:13], adata.obs["file"].str.endswith("1")
    with refused(adata, "channel 'Time'"):
        hc.tl.hyperbolic_embed(adata)
    adata = adata[:, ~adata.var_names.str.contains("Time|Event|Di$|^BC|DNA|bead")].copy()
    with refused(adata, "intensities.*arcsinh"):
        hc.tl.hyperbolic_embed(adata)
    hc.pp.arcsinh(adata)
    align(adata, fit_on="control")
    x, batch, control = adata.X, adata.obs["batch"].to_numpy(), adata.obs["control"].to_numpy(bool)
    quantiles = {name: np.quantile(x[control & (batch == name)], np.linspace(0, 1, 101), axis=0) for name in set(batch)}
    goal, normalised = np.mean(list(quantiles.values()), axis=0), np.zeros_like(x)
    for name, j in product(quantiles, range(adata.n_vars)):
        normalised[batch == name, j] = np.interp(x[batch == name, j], quantiles[name][:, j], goal[:, j])
    values = hc.get.corrected(adata).to_numpy()
    ours, theirs = (largest_distance(v[~control], batch[~control]) for v in (values, normalised * (x > 0)))
    assert ours <= theirs < largest_distance(x[~control], batch[~control])
    assert values.min() == 0
    assert not values[x == 0].any()
    assert_allclose(hc.get.corrected(adata, raw=True), 5 * np.sinh(values))
