import numpy as np
import pytest
from helpers import blobs, lift
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from hypercell._backend import on_device, to_device, to_host
from hypercell._core.adam import MOMENTUM
from hypercell._core.layout.formulas import NEAR
from hypercell._core.layout.repulsion import Repulsion
from hypercell._core.layout.step import Springs, State, Stepper
from hypercell._core.neighbors import Cloud, entropic_graph, find_neighbors


@pytest.mark.parametrize("n_dims", [2, 3])
@pytest.mark.parametrize("repulsion", [False, True])
def test_both_forms_of_the_gradient_match_finite_differences(backend, n_dims, repulsion):
    rng, n, width = np.random.default_rng(0), 300, 0.05
    p, graph = rng.uniform(-0.4, 0.4, (n, n_dims)), entropic_graph(find_neighbors(Cloud(blobs([n])[0], False), 6))
    pivots, lengths, (attraction, tension) = p[30:36], rng.uniform(0.5, 3, (n, 6)), (0, 0) if repulsion else (3, 0.5)
    cells = to_device(p.astype(np.float32))
    state, pushes = State(cells, 0 * cells, 0 * cells, 0 * cells[:, 0]), Repulsion(cells, rng)(width)
    tethers = np.float32([*pivots.T, 2 / (1 - (pivots**2).sum(1))]), np.exp(lengths, dtype=np.float32), np.arange(n)
    numbers = np.float32([width**-2, attraction / width, tension])
    pushes = pushes._replace(strength=pushes.strength * repulsion)
    Stepper(state, on_device(graph))(Springs(*numbers, *map(to_device, tethers)), lambda: pushes, np.float32(0))
    found = to_host(state.velocity) / (1 - MOMENTUM)

    def kernel(points):
        return 1 / (1 + cdist(points, p, "sqeuclidean") / width**2)

    def loss(point, i):
        if repulsion:
            return width / 2 * kernel(point[None]).sum() / ((kernel(p).sum() - n) / n)
        d, now = (np.arccosh(lift(pivots) @ (lift(v[None])[0] * [1, *[-1] * n_dims])) for v in (point, p[i]))
        tethered = (4 * np.log(np.cosh((d - lengths[i]) / 2)) * np.sinh(now) / (np.sinh(now) + NEAR)).sum()
        pulled = -width / 2 * graph.to_scipy().toarray()[i] @ np.log(kernel(point[None])[0])
        return attraction * pulled + tension * tethered * (1 - p[i] @ p[i]) / 2

    expected = np.array([approx_fprime(p[i], loss, 1e-7, i) for i in range(30)])
    if repulsion:  # a grid's approximation
        assert np.linalg.norm(found[:30] - expected) < 0.25 * np.linalg.norm(expected)
    else:
        assert_allclose(found[:30], expected, rtol=2e-3, atol=2e-3)
