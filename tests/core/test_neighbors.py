import numpy as np
import pytest
from helpers import blobs, distances, lorentz_points, overlap
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import entropy

from hypercell import geometry
from hypercell._backend import on_device, to_device, to_host
from hypercell._core.neighbors import Cloud, Graph, Index, entropic_weights, find_neighbors, ordered_neighbors, search


@pytest.mark.parametrize("hyperbolic", [False, True])
def test_exact_search_equals_brute_force(backend, hyperbolic):
    x = lorentz_points(500, 5, 3.0)[:, 1 - hyperbolic :]
    near, d = find_neighbors(Cloud(to_device(x), hyperbolic), 10), distances(x) + np.diag(np.full(500, np.inf))
    assert overlap(to_host(near.indices), d.argsort(1)[:, :10]) > 0.999
    assert_allclose(to_host(near.distances), np.sort(d, 1)[:, :10], rtol=1e-3)


@pytest.mark.parametrize("radius", [0.25, 3, 8])
def test_indexed_search_has_its_recall_at_any_curvature(backend, radius):
    v = blobs([1000] * 14, 20)[0]
    x = geometry.from_tangent(geometry.origin(20), v * radius / np.linalg.norm(v, axis=1).mean())
    found = to_host(find_neighbors(Cloud(to_device(x), True), 14, 0.97).indices)
    assert overlap(found[::50], distances(x[::50], x).argsort(1)[:, 1:15]) >= 0.95


def test_a_querys_neighbours_do_not_depend_on_other_queries():
    cloud, queries = Cloud(blobs([1000] * 12)[0], False), Cloud(blobs([5] * 12, seed=1)[0], False)
    assert (search(cloud, queries, 5).indices[7] == search(cloud, queries[7:8], 5).indices).all()


def test_ordered_neighbours_are_the_same_neighbours(backend):
    cloud = Cloud(to_device(blobs([1000] * 12)[0]), False)
    order, near = ordered_neighbors(cloud, 5)
    assert (order[near.indices] == find_neighbors(cloud, 5).indices[order]).all()


def test_the_rough_index_finds_most_neighbours(backend):
    x, queries = blobs([300] * 12)[0], blobs([20] * 12, seed=1)[0]
    found = Index.rough(Cloud(to_device(x), False)).nearest(Cloud(to_device(queries), False), 5)
    assert overlap(to_host(found.indices), distances(queries, x).argsort(1)[:, :5]) > 0.8


def test_entropic_weights_have_the_perplexity(backend):
    d = np.sort(np.random.default_rng(0).random((50, 30), np.float32), 1)
    assert_allclose(np.exp(entropy(to_host(entropic_weights(to_device(d))), axis=1)), 20, rtol=0.01)


def test_graph_algebra_matches_scipy(backend):
    matrix, x = sparse.random_array((40, 40), density=0.05, rng=0).tocsr(), blobs([40])[0]
    graph = on_device(Graph.from_scipy(matrix))
    assert_allclose(to_host(graph @ to_device(x)), matrix @ x, atol=1e-12)
    assert_allclose(graph.symmetrized().to_scipy().toarray(), (matrix + matrix.T).toarray() / 2)


def test_copies_of_a_cell_choose_different_neighbours_among_themselves(backend):
    x = np.random.default_rng(0).normal(size=(3000, 5))
    x[:1500] = 3
    near = to_host(find_neighbors(Cloud(to_device(x), False), 10).indices)[:1500]
    assert near.max() < 1500
    assert np.bincount(near.ravel()).max() < 50
