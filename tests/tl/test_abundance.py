"""The test of abundance, through the public call."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import SEED, cohort, counted, findings, refused
from numpy.testing import assert_allclose, assert_array_equal

import hypercell as hc


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


def draw(rng, logs, n_cells=1000):
    """Counts of cells, of shape (samples, labels), from their log abundances."""
    return rng.multinomial(n_cells, np.exp(logs) / np.exp(logs).sum(1, keepdims=True))


def table_of(adata, *design, **options):
    hc.tl.abundance(adata, design[0], "sample", *design[1:], groupby="label", **options)
    return hc.get.abundance(adata)


@pytest.mark.parametrize("factors", [[0.25, 1, 1, 1, 1, 1], [1, 1, 0.25, 0.25, 1, 1], [1, 1, 1, 1, 1, 6]])
def test_a_planted_change_is_found_with_its_size_and_is_no_change_of_the_others(factors):
    hc.tl.abundance(adata := cohort(factors), "ill", "sample")
    planted = np.log2(factors)[adata.obs["kind"]]
    assert ((adata.obs["abundance_fdr"] < 0.01) == (planted != 0)).mean() > 0.9
    assert (adata.obs["abundance_change"] - planted).abs().groupby(adata.obs["kind"]).median().max() < 0.6


def test_a_change_in_one_part_of_a_population_is_reported_there(rng):
    adata = cohort(noise=0.05)
    part = hc.get.members(adata, "1.2")
    adata = adata[~(part & adata.obs["ill"] & (rng.random(adata.n_obs) < 0.85))].copy()
    hc.tl.abundance(adata, "ill", "sample")
    assert findings(hc.get.abundance(adata)).index[0] == "1.2"
    assert adata.obs["abundance_change"][hc.get.members(adata, "1.2")].max() < -1.5
    assert adata.obs["abundance_change"][hc.get.members(adata, "1.1")].abs().max() < 0.7


def test_a_change_that_a_family_shares_is_found_there_though_its_populations_trade_cells(rng):
    adata = cohort([1, 1, 0.4, 0.4, 1, 1], noise=0.05)
    first_kinds_share = np.repeat(np.linspace(0.05, 0.95, 6), 2)[adata.obs["sample"]]
    kept = np.select([adata.obs["kind"] == 2, adata.obs["kind"] == 3], [first_kinds_share, 1 - first_kinds_share], 1)
    adata = adata[rng.random(adata.n_obs) < kept].copy()
    hc.tl.abundance(adata, "ill", "sample")
    strongest = findings(hc.get.abundance(adata)).iloc[0]
    assert strongest["kind"] == "family"
    assert ((adata.obs["abundance_change"] == strongest["change"]) == (adata.obs["family"] == 1)).mean() > 0.99


def test_a_family_of_most_of_the_cells_is_not_tested():
    hc.tl.abundance(adata := cohort(), "ill", "sample")
    assert hc.get.markers(adata).query("kind == 'family'")["n_cells"].max() > adata.n_obs / 2
    assert adata.uns["abundance"]["n_cells"].max() <= adata.n_obs / 2


def test_on_real_data_intervals_agree_with_p_values_and_cells_move_as_their_own_population_does(shared):
    adata = ad.read_h5ad(shared / "studies" / "melanoma_ici.h5ad")
    hc.tl.hierarchy(adata, use_rep="X")
    hc.tl.abundance(adata, "condition", "sample", donor="patient")
    table = hc.get.abundance(adata)
    assert_array_equal(table["lower"] * table["upper"] > 0, table["p_value"] < 0.05)
    assert (table["fdr"] >= table["p_value"]).all()
    own = table.loc[adata.obs["population"]]
    is_not_split = ~own["explained_by"].str.contains(".", regex=False, na=False).to_numpy()
    assert (own["change"].to_numpy() * adata.obs["abundance_change"] > 0)[is_not_split].all()


def test_real_samples_that_are_grouped_at_random_keep_the_error_rate(shared, rng):
    adata, least = ad.read_h5ad(shared / "studies" / "covid_pbmc.h5ad"), []
    hc.tl.hierarchy(adata, use_rep="X")
    for _ in range(100):
        adata.obs["group"] = (rng.permutation(20) % 2 == 0)[adata.obs["sample"].cat.codes]
        hc.tl.abundance(adata, "group", "sample")
        least.append(adata.obs["abundance_fdr"].min())
    assert np.mean(np.array(least) < 0.1) <= 0.15 < np.mean(np.array(least) < 0.6)


def test_a_donors_samples_in_one_condition_count_once(rng):
    donor = np.repeat(np.arange(8), [1, 4, 2, 3] * 2)
    counts = draw(rng, rng.normal(0, 0.5, (8, 10))[donor])
    separate = table_of(counted(counts, ill=donor > 3, donor=101 + donor), "ill", donor="donor")
    summed = table_of(counted(pd.DataFrame(counts).groupby(donor).sum().to_numpy(), ill=np.arange(8) > 3), "ill")
    pd.testing.assert_frame_equal(separate, summed)


def test_pairing_finds_what_the_donors_variation_hides_and_unpaired_donors_add_to_it(rng):
    donor = np.r_[np.repeat(np.arange(6), 2), 6:36]
    ill = np.arange(42) % 2 == 1
    logs = rng.normal(0, 0.5, (36, 10))[donor] + rng.normal(0, 0.1, (42, 10)) + np.outer(ill, np.log(2) * np.eye(10)[0])
    adata = counted(draw(rng, logs, 3000), ill=ill, donor=donor)
    pairs = adata[adata.obs["donor"] < 6].copy()
    ignored, paired, all_donors = table_of(pairs, "ill"), *(table_of(a, "ill", donor="donor") for a in (pairs, adata))
    widths = [(table["upper"] - table["lower"]).mean() for table in (ignored, paired, all_donors)]
    assert widths[0] / 2 > widths[1] > widths[2]
    assert all_donors.loc["0", "fdr"] < 0.01
    assert all_donors.loc["0", "change"] == pytest.approx(1, abs=0.3)
    pairs.obs["donor"] = pairs.obs["donor"].astype(str)
    assert_allclose(table_of(pairs, "ill", "donor").loc[paired.index, "p_value"], paired["p_value"])


def test_groups_are_compared_with_the_baseline_and_a_cells_rate_does_not_depend_on_it(rng):
    """The patients are paired before and after treatment, and the healthy donors are others."""
    group, donor = np.repeat(["after", "before", "healthy"], 5), np.r_[:5, :5, 5:10]
    logs = rng.normal(0, 0.15, (15, 10)) + np.outer(group == "before", np.log(4) * np.eye(10)[0])
    adata, rates = counted(draw(rng, logs), group=group, donor=donor), []
    for baseline, expected in {"healthy": {"after": 0, "before": 2}, "before": {"after": -2, "healthy": -2}}.items():
        rows = table_of(adata, "group", donor="donor", baseline=baseline).loc["0"]
        assert dict(zip(rows["level"], rows["change"], strict=True)) == pytest.approx(expected, abs=0.6)
        assert abs(adata.obs["abundance_change"][adata.obs["label"] == 0]).min() > 1.4
        rates.append(adata.obs["abundance_fdr"].to_numpy())
    assert_allclose(*rates, rtol=1e-6)
    assert rates[0][adata.obs["label"] == 0].max() < 0.001


def test_a_quantity_gives_a_slope_and_a_covariate_takes_its_own_effect_away(rng):
    dose, run = np.arange(16.0), (np.arange(16) > 7) ^ (np.arange(16) % 4 == 0)
    logs = rng.normal(0, 0.1, (16, 10)) + np.log(2) * np.c_[0.2 * dose, 3 * run, np.zeros((16, 8))]
    adata = counted(draw(rng, logs, 3000), dose=dose, run=run)
    assert table_of(adata, "dose").loc["1", "change"] > 0.1
    assert_allclose(table_of(adata, "dose", "run").loc[["0", "1"], "change"], [0.2, 0], atol=0.04)


def test_a_population_of_a_few_cells_is_tested_and_unlabelled_cells_get_no_result(rng):
    counts = np.c_[draw(rng, rng.normal(0, 0.2, (12, 6))), np.arange(12) % 2 * 8, np.eye(12, dtype=int)[0]]
    adata = counted(counts, ill=np.arange(12) % 2 == 1)
    adata.obs["label"] = adata.obs["label"].cat.remove_categories(0).cat.add_categories(99)
    table = table_of(adata, "ill")
    assert sorted(table.index) == list("1234567")
    assert table.loc["6", "fdr"] < 0.01
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    for column in ("abundance_fdr", "abundance_change"):
        assert_array_equal(adata.obs[column].isna(), adata.obs["label"].isna())


@pytest.mark.parametrize("tool", [hc.tl.abundance, hc.tl.expression])
def test_designs_that_cannot_be_tested_are_refused_by_their_columns(tool):
    adata = cohort()
    sample = adata.obs["sample"]
    adata.obs = adata.obs.assign(
        first=sample == 0, run=np.where(adata.obs["ill"], "inf", "mock"), stage=sample % 3, same="a"
    )
    adata.obs = adata.obs.assign(age=np.where(sample == 3, np.nan, 50.0), side=sample % 2)
    for design, options, message in [
        (("first", "sample"), {}, "'first'.*one sample.*'sample'"),
        (("ill", "sample"), {"donor": "side"}, "'ill'.*one donor.*'side'"),
        (("ill", "donor"), {}, "'ill'.*varies within.*'donor'"),
        (("ill", "sample", "run"), {}, "'ill'.*'run'.*coincide"),
        (("stage", "sample"), {}, "'stage'.*integers.*category.*float"),
        (("ill", "sample", "donor"), {}, "'donor'.*integers.*as `donor`"),
        (("ill", "sample", "age"), {}, "'age'.*missing"),
        (("same", "sample"), {}, "'same'.*nothing to compare"),
        (("ill", "sample"), {"baseline": "well"}, "'ill'.*no cells of 'well'"),
        (("ill", "sample"), {"groupby": "kind", "key": "population"}, "not both"),
    ]:
        with refused(adata, message):
            tool(adata, *design, **options)
    tool(adata, "stage", "sample", baseline=0)
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "sample", keep="ill")
    hc.tl.hierarchy(adata)
    with refused(adata, "'ill' apart.*without `keep`"):
        tool(adata, "ill", "sample")


def test_runs_that_were_aligned_become_covariates_but_donors_that_count_once_do_not():
    adata = cohort()
    adata.obs["late"] = adata.obs["donor"] > 2
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "donor")
    hc.tl.hierarchy(adata)
    hc.tl.abundance(adata, "ill", "sample")
    assert adata.uns["abundance"]["params"]["covariates"] == "donor"
    hc.tl.abundance(adata, "late", "sample", donor="donor")
    assert "covariates" not in adata.uns["abundance"]["params"]


def test_a_result_follows_renamed_labels_and_says_when_they_were_merged_or_its_tree_is_gone():
    adata = cohort()
    hc.tl.abundance(adata, "ill", "sample")
    hc.tl.abundance(adata, "ill", "sample", groupby="kind", key_added="by_kind")
    hc.tl.hierarchy(adata, rng=1)
    adata.obs["kind"] = adata.obs["kind"].replace({5: "inf"})
    assert "inf" in hc.get.abundance(adata, key="by_kind").index
    adata.obs["kind"] = adata.obs["kind"].replace({1: 0})
    for key in ("abundance", "by_kind"):
        with pytest.warns(UserWarning, match=f"'{key}' is stale"):
            hc.get.abundance(adata, key=key)
