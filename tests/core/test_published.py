"""The propositions of Lin, Kluger and Talmon (2021), by their numbers."""

import numpy as np
import pytest
from helpers import distances, lorentz_points
from numpy.testing import assert_allclose
from scipy.stats import special_ortho_group

from hypercell import geometry as g
from hypercell._core.align import STEPS, fit_published
from hypercell._core.align.published import axis_rotation
from hypercell._core.clusters import principal_axes


def cloud(seed):
    v = np.random.default_rng(seed).gamma(2, size=(200, 4)) * [0.8, 0.45, 0.25, 0.1]
    return g.from_tangent(lorentz_points(1, 4, seed=seed)[0], v)


@pytest.fixture(params=range(3))
def pair(request):
    return cloud(request.param), cloud(request.param + 10)


def moved(x, target, *steps, isometric=False):
    return fit_published([x, target], steps, isometric=isometric, reference=1).apply(x, np.zeros(len(x), int))


def test_1_translation_moves_the_mean(pair):
    assert_allclose(g.frechet_mean(moved(*pair, "translate")), g.frechet_mean(pair[1]), atol=1e-8)


def test_2_translation_is_the_linear_closed_form_with_positive_coefficients(pair):
    z, (x, y) = pair[0], map(g.frechet_mean, pair)
    alpha = -g.inner(x, y)
    beta, gamma = -g.inner(x + y, z) / (alpha + 1), g.inner(y - (2 * alpha + 1) * x, z) / (alpha + 1)
    assert (beta > 0).all()
    assert (gamma > 0).all()
    assert_allclose(g.exp(y, g.transport(x, y, g.log(x, z))), z - np.outer(beta, x) + np.outer(gamma, y), atol=1e-6)
    assert_allclose(moved(*pair, "translate"), g.translate(x, y, z), atol=1e-6)


def test_3_translation_is_an_isometry(pair):
    assert_allclose(distances(moved(*pair, "translate")), distances(pair[0]), atol=1e-4)


def test_4_translation_carries_the_geodesics_velocity(pair):
    x, y = map(g.frechet_mean, pair)
    assert_allclose(g.log(y, g.translate(x, y, y)), -g.log(y, x), atol=1e-6)


def test_5_translation_commutes_with_those_between_subsets_means(pair):
    z, (x, y) = pair[0], map(g.frechet_mean, pair)

    def between_halves(points):
        return g.translate(g.frechet_mean(points[:100]), g.frechet_mean(points[100:]), points)

    assert_allclose(between_halves(g.translate(x, y, z)), g.translate(x, y, between_halves(z)), atol=1e-6)


def test_6_scaling_gives_the_targets_dispersion(pair):
    assert g.dispersion(moved(*pair, "scale")) == pytest.approx(g.dispersion(pair[1]))


def test_7_the_rotations_inverse_is_its_transpose(pair):
    a, b = (principal_axes(g.to_tangent(g.frechet_mean(x), x)) for x in pair)
    assert_allclose(axis_rotation(a, b) @ axis_rotation(a, b).T, np.eye(4), atol=1e-12)
    assert_allclose(axis_rotation(b, a), axis_rotation(a, b).T, atol=1e-12)


@pytest.mark.parametrize("other", ["translate", "rotate"])
def test_8_and_9_scaling_commutes_with_the_other_steps(pair, other):
    x, target = pair
    first, second = (
        moved(moved(x, target, a, isometric=True), target, b, isometric=True)
        for a, b in [("scale", other), (other, "scale")]
    )
    assert_allclose(first, second, atol=1e-6)


def test_10_the_isometric_steps_undo_a_known_translation_scaling_and_rotation(pair):
    x, elsewhere = pair[0], g.frechet_mean(pair[1])
    left, _, right = np.linalg.svd(np.eye(4) + 0.3 * special_ortho_group.rvs(4, random_state=0))
    mean = g.frechet_mean(x)
    changed = g.translate(mean, elsewhere, g.from_tangent(mean, 1.7 * g.to_tangent(mean, x) @ left @ right))
    assert_allclose(moved(changed, x, *STEPS, isometric=True), x, atol=1e-6)


def test_the_wrapped_rotation_follows_its_formula_and_is_no_isometry(pair):
    x, target = moved(*pair, "translate"), pair[1]
    mean = g.frechet_mean(x)
    v, w = (g.log(mean, points)[:, 1:] for points in (x, target))
    u, u_target = (np.linalg.svd((a - a.mean(0)).T)[0] for a in (v, w))
    turned = (v - v.mean(0)) @ (u * np.sign((u * u_target).sum(0))) @ u_target.T + v.mean(0)
    expected = g.exp(mean, np.c_[turned @ mean[1:] / mean[0], turned])
    assert_allclose(moved(x, target, "rotate"), expected, rtol=1e-5, atol=1e-6)
    assert not np.allclose(distances(expected), distances(x), atol=1e-3)


def test_several_batches_meet_at_the_mean_of_their_means():
    batches = [cloud(seed) for seed in range(3)]
    model = fit_published(batches, STEPS, isometric=True, reference=None)
    results = np.split(model.apply(np.vstack(batches), np.repeat(range(3), 200)), 3)
    goal = g.frechet_mean(np.array([g.frechet_mean(x) for x in batches]))
    assert_allclose([g.frechet_mean(x) for x in results], [goal] * 3, atol=1e-7)
    assert np.ptp([g.dispersion(x) for x in results]) < 1e-8
