import numpy as np
import pytest
from helpers import blobs, distances, lift, make, nearest, overlap, refused, same_share
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from scipy.stats import spearmanr
from sklearn.neighbors import radius_neighbors_graph

import hypercell as hc
from hypercell._core.layout import maps
from hypercell._core.neighbors import Neighbors


@pytest.mark.parametrize("n_comps", [2, 3])
def test_the_map_keeps_neighbours_and_order_and_uses_the_disk(backend, analysed, n_comps):
    x, on_numpy = analysed.obsm["X_lorentz_hpa"], lift(analysed.obsm["X_poincare"])
    hc.tl.poincare_map(analysed, n_comps)
    disk = analysed.obsm["X_poincare"]
    assert disk.shape == (600, n_comps)
    assert 0.75 < np.linalg.norm(disk, axis=1).max() < 1
    assert overlap(nearest(lift(disk)), nearest(x)) > max(overlap(nearest(on_numpy), nearest(x)) - 0.02, 0.55)
    assert spearmanr(distances(lift(disk)).ravel(), distances(x).ravel())[0] > 0.9


def test_many_cells_are_laid_out_in_two_levels(backend):
    x, label = blobs([1500] * 7)
    hc.tl.poincare_map(adata := make(x))
    assert same_share(lift(adata.obsm["X_poincare"][::5]), label[::5]).mean() > 0.98


def test_the_sketch_is_linked_as_the_cells_that_it_stands_for(monkeypatch):
    monkeypatch.setattr(maps, "SKETCH", 4)
    stand_in = np.array([0, 0, 1, 1, 2, 2, 3, 3])
    indices = np.array([1, 2, 1, 2, 5, 4, 7, 6])[:, None]  # only cells 1 and 2 are linked across
    links = maps._pooled_graph(Neighbors(indices, np.ones((8, 1))), stand_in).to_scipy(4).toarray()
    assert_allclose(links, [[0, 2, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], rtol=1e-6)


def test_disconnected_parts_lie_by_their_true_distances():
    label, places = np.repeat(range(4), 100), np.array([0, 30, 90, 200])
    hc.tl.poincare_map(adata := make(blobs([400])[0] + places[label, None]), use_rep="X")
    means = np.array([hc.geometry.frechet_mean(lift(adata.obsm["X_poincare"][label == k])) for k in range(4)])
    pairs = np.triu_indices(4, 1)
    assert spearmanr(distances(means)[pairs], np.abs(places - places[:, None])[pairs])[0] > 0.9


@pytest.mark.parametrize("root", ["cell 7", 7, np.int64(7)])
def test_recentring_is_an_isometry_that_puts_the_root_in_the_middle(analysed, root):
    before = distances(lift(analysed.obsm["X_poincare"]))
    hc.tl.recenter(analysed, root)
    assert_allclose(analysed.obsm["X_poincare"][7], 0, atol=1e-9)
    assert_allclose(distances(lift(analysed.obsm["X_poincare"])), before, atol=1e-4)


def test_a_group_as_root_is_centred_on_its_frechet_mean(analysed):
    hc.tl.poincare_map(analysed, root=("branch", "A"))
    group = lift(analysed.obsm["X_poincare"][analysed.obs["branch"] == "A"])
    assert_allclose(hc.geometry.frechet_mean(group), [1, 0, 0], atol=1e-8)


def test_pseudotime_needs_a_root(analysed):
    with refused(analysed, "no root"):
        hc.tl.pseudotime(analysed)


def test_a_rooted_maps_radius_follows_time_and_its_fates_spread_round_the_disk(backend):
    adata = hc.datasets.tree(1500, n_batches=1)
    hc.tl.poincare_map(adata, root=int(adata.obs["time"].argmin()))
    disk = adata.obsm["X_poincare"]
    assert spearmanr(np.linalg.norm(disk, axis=1), adata.obs["time"])[0] > 0.95
    leaves = np.array([disk[adata.obs["branch"] == name].mean(0) for name in ("AA", "AB", "BA", "BB")])
    assert np.sort(distances(leaves), axis=1)[:, 1].min() > 0.4


def test_a_distant_population_is_as_large_to_the_eye_as_a_central_one():
    x, label = blobs([400] * 4)
    x[label == 3] += 100
    hc.tl.poincare_map(adata := make(x), use_rep="X")
    sizes = [adata.obsm["X_poincare"][label == k].std(0).prod() ** 0.5 for k in range(4)]
    assert sizes[3] > 0.4 * max(sizes)


def test_a_continuum_with_thin_stretches_stays_in_one_piece_and_an_island_apart():
    rng = np.random.default_rng(0)
    along = np.r_[rng.normal(0, 1, 1000), rng.uniform(0, 12, 120), rng.normal(12, 1, 1000), rng.normal(40, 1, 300)]
    hc.tl.poincare_map(adata := make(along[:, None] * np.eye(20)[0] + rng.normal(size=(2420, 20))), use_rep="X")
    piece = connected_components(radius_neighbors_graph(adata.obsm["X_poincare"], 0.035))[1]
    first, second, island = (np.bincount(piece[rows]).argmax() for rows in np.split(np.arange(2420), [1000, 2120]))
    assert first == second != island
