import numpy as np
from helpers import blobs, lift
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from hypercell._backend import on_device, to_device, to_host
from hypercell._core.layout.formulas import NEAR
from hypercell._core.layout.optimizer import Tethers, gradients
from hypercell._core.neighbors import Cloud, entropic_graph, find_neighbors


def test_both_forms_of_the_gradient_match_finite_differences(backend):
    rng, n, (sharpness, attraction, repulsion, tension) = np.random.default_rng(0), 40, (4.0, 3.0, 0.7, 0.5)
    p, graph = rng.uniform(-0.6, 0.6, (n, 2)), entropic_graph(find_neighbors(Cloud(blobs([n])[0], False), 6), 4)
    crowd, beacons, lengths = np.arange(10, 30), np.arange(30, 36), rng.uniform(0.5, 3, (n, 6))
    cells = np.c_[p, 2 / (1 - (p**2).sum(1))].astype(np.float32)
    tethers = on_device(Tethers(beacons, np.exp(lengths, dtype=np.float32), np.arange(n)))
    ((_, gradient),) = gradients(to_device(cells), on_device(graph), tethers, len(crowd))
    inputs = cells, cells[np.r_[crowd, beacons]].T.copy(), np.float32([sharpness, attraction, repulsion, tension])
    found = to_host(gradient(*map(to_device, inputs)))

    for i in range(10):

        def chords(point, i=i):
            return 2 * (lift(p) @ (lift(point[None])[0] * [1, -1, -1]) - 1)

        def loss(point, i=i):
            s = chords(point)
            d, sinh = np.arccosh(1 + s[beacons] / 2), np.sinh(np.arccosh(1 + chords(p[i])[beacons] / 2))
            pulled = attraction * graph.to_scipy().toarray()[i] @ np.log1p(sharpness * s)
            pushed = repulsion * (1 / (1 + sharpness * s[crowd])).sum()
            tethered = (4 * np.log(np.cosh((d - lengths[i]) / 2)) * sinh / (sinh + NEAR)).sum()
            return (pulled + pushed) / sharpness + tension * tethered

        assert_allclose(found[:2, i], approx_fprime(p[i], loss, 1e-7) / cells[i, 2], rtol=2e-3, atol=2e-3)
