import mpmath
import numpy as np
import pytest
from helpers import is_lorentz, lorentz_points
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hypercell import geometry as g
from hypercell._backend import to_device, to_host

triples = st.builds(
    lambda n_dims, spread, seed: lorentz_points(15, n_dims, spread, seed).reshape(3, 5, -1),
    st.integers(1, 20),
    st.floats(1e-3, 3),
    st.integers(0, 999),
)


def exact_distance(x, y):
    with mpmath.workdps(80):
        a, b = ([mpmath.mpf(float(v)) for v in point[1:]] for point in (x, y))
        return float(mpmath.acosh(mpmath.sqrt((1 + mpmath.fdot(a, a)) * (1 + mpmath.fdot(b, b))) - mpmath.fdot(a, b)))


@pytest.mark.parametrize("radius", [0, 1, 5, 12])
@pytest.mark.parametrize("gap", [1e-10, 1e-5, 1, 20])
def test_distance_matches_mpmath_for_close_and_distant_points(radius, gap):
    first, second = np.random.default_rng(0).normal(size=(2, 5))
    x = g.from_tangent(g.origin(5), first / np.linalg.norm(first) * radius)
    y = g.from_tangent(x, second / np.linalg.norm(second) * gap)
    assert g.distance(x, y) == pytest.approx(exact_distance(x, y), rel=1e-9)


def test_operations_match_geoopt(backend, monkeypatch):
    torch = pytest.importorskip("torch")
    # geoopt compiles its functions with torch.jit.script, which torch 2.16 lacks. They run the same without compiling.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    geoopt = pytest.importorskip("geoopt")
    one = torch.tensor(1.0, dtype=torch.float64)
    space, ball = geoopt.Lorentz(one), geoopt.PoincareBall(one.clone())
    x, y, z = lorentz_points(60, 4).reshape(3, 20, 5)
    v, p, q = g.log(x, z), g.to_ball(x), g.to_ball(y)
    for ours, theirs, arguments in [
        (g.distance, space.dist, (x, y)),
        (g.log, space.logmap, (x, y)),
        (g.exp, space.expmap, (x, v)),
        (g.transport, space.transp, (x, y, v)),
        (g.ball_distance, ball.dist, (p, q)),
        (g.mobius_add, ball.mobius_add, (p, q)),
    ]:
        expected = theirs(*map(torch.tensor, arguments)).detach()
        assert_allclose(to_host(ours(*map(to_device, arguments))), expected, atol=1e-6)


@given(triples)
def test_inverse_operations_undo_each_other(points):
    x, y, _ = points
    assert_allclose(g.exp(x, g.log(x, y)), y, atol=1e-7)
    assert_allclose(g.from_tangent(x, g.to_tangent(x, y)), y, atol=1e-7)
    assert_allclose(g.from_ball(g.to_ball(x)), x, rtol=1e-10)


@given(triples)
def test_all_forms_of_the_distance_agree(points):
    x, y, _ = points
    d = g.distance(x, y)
    assert_allclose(g.ball_distance(g.to_ball(x), g.to_ball(y)), d, rtol=1e-8)
    assert_allclose(np.linalg.norm(g.to_tangent(x, y), axis=1), d, rtol=1e-8)
    assert_allclose(np.diag(g.pairwise_distance(x, y)), d, atol=1e-6)


@given(triples, st.floats(0, 1))
def test_a_geodesic_divides_the_distance(points, t):
    x, y, _ = points
    between = g.geodesic(x, y, t)
    assert is_lorentz(between)
    assert_allclose([g.distance(x, between), g.distance(between, y)], np.outer([t, 1 - t], g.distance(x, y)), atol=1e-8)


def test_coincident_points_give_zeros_not_nan():
    x = lorentz_points(4, 3)
    assert not g.distance(x, x).any()
    assert not g.log(x, x).any()
    assert_allclose(g.exp(x, 0 * x), x)
    assert_allclose(g.geodesic(x, x, 0.3), x)


@given(triples)
def test_logarithms_sum_to_zero_at_the_weighted_frechet_mean(points):
    x, weights = np.vstack(points), np.arange(1.0, 16)
    assert_allclose(weights @ g.to_tangent(g.frechet_mean(x, weights), x), 0, atol=1e-6)
