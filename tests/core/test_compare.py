"""The steps of the linear model, each against an independent oracle or a planted answer."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import SEED
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.cluster.hierarchy import linkage

from hypercell._adata.named_tree import NamedTree
from hypercell._core.compare.counts import count_effects, log_rates, robust_offsets
from hypercell._core.compare.design import Design
from hypercell._core.compare.discoveries import DEFAULT, Nesting, discover, shared_p_values, simes
from hypercell._core.compare.linear_model import Effects, WeightedFit, biological_variance, estimate_effects, moderate
from hypercell._core.dendrogram import Dendrogram


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


def two_groups(n_first, n_second):
    n = n_first + n_second
    return Design(np.arange(n), (np.arange(n) >= n_first) * 1.0, np.zeros((n, 0)), np.zeros(n, int), np.zeros(n, bool))


def pairs(n_donors):
    n = 2 * n_donors
    return Design(np.arange(n), np.arange(n) % 2 * 1.0, np.zeros((n, 0)), np.arange(n) // 2, np.ones(n, bool))


def random_nesting(rng, n_default):
    tree = Dendrogram(linkage(rng.normal(size=(40, 2)), "ward")[:, :2].astype(int))
    named = NamedTree.of(tree, tree.place_in_cut(n_default)[:40].astype(str).astype(object))
    nodes, kinds = named.main_nodes()
    return Nesting(named.tree.members(nodes), kinds)


def test_coefficients_and_sandwich_variances_are_statsmodels_and_degrees_of_freedom_follow_their_definition(rng):
    block = np.r_[[0] * 7, np.repeat([1, 2, 3, 4], 2)]
    condition, age = np.arange(15) % 2 * 1.0, rng.normal(size=(15, 2))
    repeats_the_blocks = np.eye(5)[block]
    design = Design(np.arange(15), condition, np.c_[age, repeats_the_blocks], block, block > 0)
    values, weights = rng.normal(size=(4, 15)), rng.lognormal(size=(4, 15))
    fit = WeightedFit.of(values, weights, design)
    matrix = np.c_[repeats_the_blocks, age, condition]
    for y, w, change, variance, df in zip(values, weights, fit.change, *fit.sandwich_variance(), strict=True):
        oracle = sm.WLS(y, matrix, w).fit(cov_type="HC2")
        assert_allclose([change, variance], [oracle.params[-1], oracle.bse[-1] ** 2])
        solver = np.linalg.pinv(whitened := matrix * np.sqrt(w)[:, None])
        residual_maker = np.eye(15) - whitened @ solver
        form = residual_maker @ np.diag(solver[-1] ** 2 / residual_maker.diagonal()) @ residual_maker
        assert df == pytest.approx(np.trace(form) ** 2 / np.trace(form @ form))


def test_one_feature_gets_welchs_t_test_or_the_paired_one(rng):
    y, equal = rng.normal(size=(1, 12)), np.full((1, 12), 1e-9)
    oracles = stats.ttest_ind(y[0, 6:], y[0, :6], equal_var=False), stats.ttest_rel(y[0, 1::2], y[0, ::2])
    for design, oracle in zip((two_groups(6, 6), pairs(6)), oracles, strict=True):
        found = estimate_effects(y, equal, design)
        assert found.p_value[0] == pytest.approx(oracle.pvalue, rel=1e-4)
        interval = found.change + np.array([-1, 1]) * found.margin
        assert_allclose(interval, oracle.confidence_interval(), rtol=1e-4, atol=1e-6)


def test_each_groups_biological_variance_is_recovered_beside_the_sampling_variance(rng):
    true, sampling = np.repeat([0.1, 1.0], [12, 6]), rng.uniform(0, 0.2, (200, 18))
    values = rng.normal(size=(200, 18)) * np.sqrt(true + sampling)
    assert_allclose(biological_variance(values, sampling, two_groups(12, 6)), true, rtol=0.25)


def test_a_few_wild_features_do_not_decide_a_groups_variance(rng):
    values = rng.normal(size=(100, 12))
    values[:3, 6:] *= 30
    assert biological_variance(values, np.full((100, 12), 1e-3), two_groups(6, 6)).max() < 1.5


def test_noisy_replicates_get_less_weight(rng):
    sampling = np.tile([0.01, 0.01, 4.0], (300, 4))
    values = rng.normal(size=(300, 12)) * np.sqrt(sampling + 0.01)
    unweighted = values[:, 6:].mean(1) - values[:, :6].mean(1)
    assert estimate_effects(values, sampling, two_groups(6, 6)).change.std() < unweighted.std() / 4


def test_moderation_recovers_a_planted_prior_and_gives_the_posterior_variance(rng):
    df = np.full(20_000, 4.0)
    variance = 2 * 5 / rng.chisquare(5, len(df)) * rng.chisquare(df) / df
    moderated, total_df = moderate(variance, df)
    assert total_df[0] == pytest.approx(4 + 5, abs=1)
    assert_allclose(moderated, (4 * variance + 5 * 2) / 9, rtol=0.12)


def test_moderation_finds_a_change_with_two_replicates_a_group(rng):
    values = rng.normal(size=(100, 4))
    values[:10, 2:] += 8
    assert np.median(estimate_effects(values, np.full((100, 4), 1e-6), two_groups(2, 2)).p_value[:10]) < 1e-3


def test_log_rates_do_not_depend_on_the_depth_as_plain_logs_do(rng):
    depth = np.repeat([100.0, 0.5], 30)
    counts = rng.poisson(depth * rng.lognormal(0, 0.5, (300, 60)))

    def bias(values):
        return abs(values[:, 30:].mean() - values[:, :30].mean())

    found = log_rates(counts, np.log(depth), two_groups(30, 30))
    assert bias(found.values) < 0.05 < 0.4 < bias(np.log((counts + 0.5) / depth))


def test_each_donors_counts_are_weighted_by_that_donors_own_abundance(rng):
    means = np.repeat([400.0, 1.0, 1.0, 1.0], 4) * np.tile([1, 2], 8)  # Two donors of eight have nearly all the cells.
    found = count_effects(rng.poisson(means, (300, 16)), np.zeros(16), pairs(8))
    best_error = np.sqrt(1 / 800 + 1 / 1600) / np.log(2)  # This is the Poisson error from those two donors alone.
    assert np.sqrt(np.mean((found.change - 1) ** 2)) < 4 * best_error


@pytest.mark.parametrize("design", [two_groups(40, 40), pairs(40)])
def test_a_rare_population_that_shallow_samples_happen_to_lack_is_not_called(rng, design):
    depth = np.where(design.condition, 1.0, 30.0)
    counts = rng.poisson(depth * rng.lognormal(-3, 1, (2000, 1)) * rng.lognormal(0, 0.3, (2000, 80)))
    assert (count_effects(counts, np.log(depth), design).p_value < 0.005).mean() < 0.011


def test_offsets_follow_the_features_that_do_not_change(rng):
    depth, design = rng.uniform(200, 800, 12), two_groups(6, 6)
    rates = rng.lognormal(0, 0.1, (15, 12))
    rates[:5, 6:] *= 2
    errors = robust_offsets(rng.poisson(rates * depth), design) - np.log(depth)
    assert abs(errors[6:].mean() - errors[:6].mean()) < 0.065


@pytest.mark.parametrize(
    ("sizes", "depths", "spreads"),
    [
        ((2, 2), (1, 1), (0.3, 0.3)),
        ((12, 4), (1, 0.1), (0.3, 0.3)),
        ((12, 4), (1, 1), (0.2, 0.7)),
    ],
)
def test_p_values_are_uniform_under_the_null_and_intervals_cover_a_planted_change(rng, sizes, depths, spreads):
    design, n_features = two_groups(*sizes), 4000
    change = np.where(np.arange(n_features) < 400, 1.0, 0.0)
    noise = (
        rng.normal(size=(n_features, sum(sizes))) * np.repeat(spreads, sizes) * rng.lognormal(0, 0.3, (n_features, 1))
    )
    means = rng.lognormal(4, 1, (n_features, 1)) * np.repeat(depths, sizes) * np.exp(noise)
    counts = rng.poisson(means * 2 ** np.outer(change, design.condition))
    found = count_effects(counts, np.log(np.repeat(depths, sizes)), design)
    assert 0.025 < (found.p_value[400:] < 0.05).mean() < 0.07
    assert (found.p_value[400:] < 0.005).mean() < 0.011
    assert (abs(found.change - 1) < found.margin)[:400].mean() > 0.9


def test_without_a_tree_the_rates_are_benjamini_hochbergs_and_simes_is_the_least_of_those(rng):
    p_values = rng.random((20, 3)) ** 4
    flat = Nesting(np.eye(20, dtype=bool), np.full(20, DEFAULT, object))
    assert_allclose(discover(flat, p_values).fdr, stats.false_discovery_control(p_values, axis=None).reshape(20, 3))
    assert_allclose(simes(p_values), stats.false_discovery_control(p_values, axis=1).min(1))


def test_families_and_parts_share_the_error_rate(rng):
    nesting = random_nesting(rng, 10)
    least = [discover(nesting, rng.random((len(nesting.kinds), 1))).fdr.min() for _ in range(1500)]
    assert 0.07 < np.mean(np.array(least) < 0.1) < 0.125


@given(st.integers(2, 12), st.integers(0, 1000))
def test_findings_are_what_is_left_when_the_strongest_removes_those_nested_with_it(n_default, seed):
    rng = np.random.default_rng(seed)
    nesting = random_nesting(rng, n_default)
    fdr, finding = discover(nesting, p_values := rng.random((len(nesting.kinds), 1)) ** 8)
    overlaps = nesting.members @ nesting.members.T
    counts = {kind: max((nesting.kinds == kind).sum(), n_default) for kind in nesting.kinds}
    weights = np.array([(8 if kind == DEFAULT else 1) / counts[kind] for kind in nesting.kinds])
    expected = []
    for population in np.argsort(p_values[:, 0] / weights):
        if fdr[population, 0] <= 0.2 and not overlaps[population, expected].any():
            expected.append(population)
    first_overlapping = [next((other for other in expected if row[other]), -1) for row in overlaps]
    assert finding[:, 0].tolist() == first_overlapping


def test_a_family_is_no_finding_if_one_of_its_populations_moves_the_other_way():
    members = np.array([[1, 1], [1, 0], [0, 1]], bool)
    nesting = Nesting(members, np.array(["family", DEFAULT, DEFAULT], object))
    change = np.array([[9.0, 9.0], [2.0, 2.0], [1.0, -0.1]])
    p_values = shared_p_values(nesting, Effects(change, np.ones((3, 2)), np.full((3, 2), 20.0)))
    assert discover(nesting, p_values).finding[2].tolist() == [0, -1]
