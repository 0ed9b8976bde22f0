"""The parts that align batches which were embedded apart."""

import numpy as np
import ot
import pytest
from helpers import blobs, distances, make, same_share, transfer
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import spearmanr

import hypercell as hc
from hypercell._backend import to_device, to_host
from hypercell._core.embed.ranking import ranking_slopes
from hypercell._core.rotation import matching


def test_sinkhorn_matches_pots():
    rng = np.random.default_rng(0)
    cost, a, b = 3 * rng.random((7, 9)), rng.dirichlet(np.ones(7)), rng.dirichlet(np.ones(9))
    expected = ot.unbalanced.sinkhorn_unbalanced(a, b, cost, matching.BLUR, matching.MASS, reg_type="kl", stopThr=1e-12)
    assert_allclose(matching.couple(cost, a, b, 300)[0], expected / expected.sum(), rtol=1e-6)


def test_the_ranking_loss_has_the_slopes_of_its_definition(backend):
    def loss(d):
        return sum(-np.log(np.exp(-d[j]) / np.exp(-d[j:]).sum()) for j in range(len(d)))

    d = np.random.default_rng(0).uniform(0, 4, 8)
    assert_allclose(to_host(ranking_slopes(to_device(d[None])))[0], approx_fprime(d, loss), atol=1e-5)


@pytest.mark.parametrize("size", [100, 700])
def test_the_ranking_loss_keeps_the_order_of_distances(backend, size):
    hc.tl.hyperbolic_embed(adata := make(blobs([size] * 5)[0]), method="neighbors")
    some = slice(None, None, size // 100)
    assert spearmanr(distances(adata.X[some]).ravel(), distances(adata.obsm["X_lorentz"][some]).ravel())[0] > 0.8
    assert same_share(adata.obsm["X_lorentz"], np.arange(5 * size) // size).mean() > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_batches_embedded_apart_meet_in_any_frame(seed):
    (x, label), batch = blobs([500, 300, 160, 80, 400]), np.arange(1440) % 2
    hc.tl.hyperbolic_embed(adata := make(x, batch=batch), method="neighbors", per_batch="batch", rng=seed)
    hc.tl.hpa_align(adata, "batch")
    assert transfer(adata.obsm["X_lorentz_hpa"], batch, label) > 0.97
