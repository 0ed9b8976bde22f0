import numpy as np
import pytest
from helpers import blobs, is_lorentz, lorentz_points
from numpy.testing import assert_allclose
from scipy.stats import ortho_group
from sklearn.metrics import homogeneity_score

import hypercell as hc
from benchmarks.baselines import alignment, reduction
from hypercell import geometry as g

TARGET, ELSEWHERE = lorentz_points(60, 3, 0.7), g.from_space(np.array([0.8, 0, 0]))


def test_pah_undoes_an_isometry_and_tangent_procrustes_nearly_does():
    source = g.translate(g.origin(3), ELSEWHERE, g.from_space(TARGET[:, 1:] @ ortho_group.rvs(3, random_state=0)))
    assert_allclose(alignment.pah(source, TARGET), TARGET, atol=1e-9)
    assert hc.metrics.discrepancy(alignment.tangent_procrustes(source, TARGET), TARGET) < 0.02


def test_hot_l_undoes_a_stretch():
    source = g.from_tangent(ELSEWHERE, g.to_tangent(g.frechet_mean(TARGET), TARGET) * [2, 1, 0.5])
    assert_allclose(alignment.hot_l(source, TARGET), TARGET, atol=1e-4)


@pytest.mark.parametrize("method", ["hot_f", "hot_me"])
def test_transport_undoes_most_of_a_translation(method):
    if method == "hot_me":
        pytest.importorskip("torch")
    source = g.translate(g.origin(3), ELSEWHERE, TARGET)
    moved = getattr(alignment, method)(source, TARGET, regularization=0.1)
    assert hc.metrics.discrepancy(moved, TARGET) < 0.1 * hc.metrics.discrepancy(source, TARGET)


@pytest.mark.parametrize("method", [reduction.reduce_then_cluster, reduction.cluster_then_reduce])
def test_sequential_reductions_find_planted_clusters(method):
    x, label = blobs([60, 60, 60])
    assignment, positions = method(x, 9)
    assert homogeneity_score(label, assignment) > 0.99
    assert len(positions) == 9
    assert is_lorentz(positions)
