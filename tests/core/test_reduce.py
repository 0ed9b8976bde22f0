import numpy as np
import ot
import pytest
from helpers import blobs, distances, lorentz_points
from numpy.testing import assert_allclose
from scipy.stats import entropy

from hypercell._backend import to_device, to_host
from hypercell._core.neighbors import Cloud, find_neighbors
from hypercell._core.reduce import Model, Request, reduce, solver
from hypercell._core.reduce.affinities import Sparse, make_affinity, symmetric_entropic
from hypercell._core.reduce.model import plane_width
from hypercell._core.reduce.plans import HardPlan, Problem, SoftPlan
from hypercell._core.reduce.solver import alternate

MODELS = [
    ("entropic", Model(True, "student", "kl", plane_width(5))),
    ("entropic", Model(False, "gaussian", "kl")),
    ("symmetric_entropic", Model(False, "student", "squared")),
    ("entropic", Model(True, "gaussian", "squared", plane_width(5))),
    ("linear", Model(False, "inner_product", "squared")),
]
X = blobs([15, 15, 10], 4, gap=4)[0]


def affinities(name):
    """The product's affinity, and its dense matrix."""
    cloud = Cloud(to_device(X), False)
    found = make_affinity(name, cloud, find_neighbors(cloud, 15))
    if isinstance(found, Sparse):
        return found, (matrix := found.graph.to_scipy().toarray().astype(float)) / matrix.mean()
    return found, to_host(found.factor @ found.factor.T)


def output_matrix(model, z, masses):
    if model.kernel == "inner_product":
        return z @ z.T
    squares = 2 * (np.cosh(distances(z)) - 1) / plane_width(5) ** 2 if model.hyperbolic else distances(z) ** 2
    kernel = np.exp(-squares) if model.kernel == "gaussian" else 1 / (1 + squares)
    return kernel / (masses @ kernel @ masses)


def four_index_sum(cx, cz, plan, loss):
    a, b = cx[:, :, None, None], cz[None, None]
    losses = (a - b) ** 2 if loss == "squared" else a * np.log(np.maximum(a, 1e-300) / b) - a + b
    return np.einsum("ijkl,ik,jl->", losses, plan, plan)


def positions(model):
    return lorentz_points(5, 2, 0.1 if model.hyperbolic else 0.3)[:, 1 - model.hyperbolic :]


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("affinity", "model"), MODELS)
def test_the_recorded_objective_is_the_four_index_sum_and_never_rises(backend, affinity, model, soft):
    asked = Request(affinity, model, np.array([5]), (1, 40), 2, soft=soft)
    found = reduce(asked, Cloud(to_device(X), False), np.zeros(40, int), np.random.default_rng(0))
    plan = (found.plan.astype(float) if soft else np.eye(5)[found.assignment]) / 40
    expected = four_index_sum(
        affinities(affinity)[1], output_matrix(model, found.positions, plan.sum(0)), plan, model.loss
    )
    assert found.objective[-1] == pytest.approx(expected, rel=1e-5)
    assert (np.diff(found.objective) <= 0).all()


@pytest.mark.parametrize(("affinity", "model"), MODELS)
def test_the_gradient_in_the_positions_matches_finite_differences(affinity, model):
    objective = HardPlan(Problem(affinities(affinity)[0], model, 5, (1, 40)), np.arange(40) % 5).objective
    z, direction = positions(model), np.random.default_rng(1).normal(size=(5, 2))
    ahead, behind = (objective(model.descend(z, step * direction)).value for step in (1e-6, -1e-6))
    assert np.vdot(objective(z).gradient, direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("affinity", "model"), [MODELS[0], MODELS[-1]])
def test_the_plan_is_as_good_as_pots_from_the_same_start(affinity, model, soft):
    (ours, cx), z, start = affinities(affinity), positions(model), np.arange(40) // 8
    plan = HardPlan(Problem(ours, model, 5, (0, 40)), start)
    history = alternate(SoftPlan.near(plan) if soft else plan, z, fixed=True)[2]

    first, name = np.eye(5)[start] / 40, {"kl": "kl_loss", "squared": "square_loss"}[model.loss]
    theirs = ot.gromov.semirelaxed_gromov_wasserstein(
        cx, output_matrix(model, z, first.sum(0)), loss_fun=name, G0=first
    )
    before, after = (four_index_sum(cx, output_matrix(model, z, t.sum(0)), t, model.loss) for t in (first, theirs))
    assert history[-1] <= after + 0.01 * abs(before - after)


def test_local_moves_are_the_dense_ones_among_a_cells_options(backend):
    (affinity, _), model, start = affinities("entropic"), MODELS[0][1], to_device(np.arange(40) // 8)
    z = to_device(positions(model))
    local, dense = (HardPlan(Problem(affinity, model, 5, (1, 40), local=flag), start) for flag in (True, False))
    (wanted, gain), (best, most) = (map(to_host, plan.best_moves(plan.objective(z))) for plan in (local, dense))
    assert (gain > 0).sum() > 3
    assert (gain <= most + 1e-9).all()
    assert_allclose(gain[wanted == best], most[wanted == best], atol=1e-9)


def test_the_descent_stops_at_its_tolerance_and_the_sampled_objective_is_near_the_exact_one():
    cloud, m = Cloud(blobs([600] * 5)[0], False), 1100
    asked = Request("entropic", Model(True, "student", "kl"), np.array([m]), (1, 3000), 2)
    found = reduce(asked, cloud, np.zeros(3000, int), np.random.default_rng(0))
    gains = -np.diff(found.objective[1:]) / found.objective[2:]
    assert gains[-1] < solver.TOLERANCE <= gains[:-1].min(initial=1)

    cx = make_affinity("entropic", cloud, find_neighbors(cloud, 15)).graph.to_scipy().tocoo()
    masses, p = np.bincount(found.assignment) / 3000, cx.data / cx.data.sum()
    kernel = 1 / (1 + 2 * (np.cosh(distances(found.positions)) - 1) / plane_width(m) ** 2)
    cz = kernel[found.assignment[cx.row], found.assignment[cx.col]] / (masses @ kernel @ masses)
    assert not found.exact
    assert found.objective[-1] == pytest.approx(p @ np.log(np.maximum(p, 1e-300) * 3000**2 / cz), rel=0.03)


def test_the_symmetric_entropic_affinity_is_doubly_stochastic_with_the_perplexity():
    cloud = Cloud(blobs([100], 4)[0], False)
    p = symmetric_entropic(cloud, find_neighbors(cloud, 30), 8).toarray()
    assert_allclose(p, p.T)
    assert_allclose(p.sum(1), 1, atol=0.01)
    assert np.exp(entropy(p, axis=1)).min() > 7.9
    assert np.median(np.exp(entropy(p, axis=1))) == pytest.approx(8, rel=0.02)
