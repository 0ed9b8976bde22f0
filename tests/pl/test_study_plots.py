"""The plots of a study show the numbers of its tables, and the user's text as it was typed."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import cohort, refused
from matplotlib.text import Text
from numpy.testing import assert_allclose

import hypercell as hc
from hypercell.pl._study import format_fdr


@pytest.fixture(scope="module")
def _study():
    adata = cohort([0.25, 1, 1, 1, 1, 1])
    adata.X[adata.obs["ill"] & (adata.obs["kind"] == 3), 7] -= 1
    hc.tl.hierarchy(adata)
    hc.tl.poincare_map(adata)
    for test in (hc.tl.abundance, hc.tl.expression):
        test(adata, "ill", "sample", donor="donor")
    return adata


@pytest.fixture
def study(_study):
    return _study.copy()


def joined(ax):
    """The two ends of each line, sorted."""
    return sorted(tuple(line.get_ydata()) for line in ax.lines)


def test_abundance_joins_each_donors_shares_beside_a_disk_on_a_centred_scale(study):
    disk, first, *_ = hc.pl.abundance(study, show=False)
    cells = hc.get.members(study, hc.get.abundance(study).index[0])
    shares = 100 * cells.groupby(study.obs["sample"]).mean().to_numpy()
    assert_allclose(joined(first), sorted(map(tuple, shares.reshape(6, 2))))
    dots = disk.collections[0]
    assert np.isfinite(dots.get_array().filled(np.nan)).sum() == (study.obs["abundance_fdr"] < 0.1).sum()
    assert dots.norm(0) == 0.5


def test_a_rate_just_over_a_threshold_is_not_printed_as_the_threshold():
    assert [format_fdr(rate) for rate in (0.104, 0.0503, 3.2e-7)] == ["0.104", "0.0503", "3.2e-07"]


def test_the_heat_map_has_the_tables_changes_and_marks_the_significant_ones(study):
    ax = hc.pl.expression(study, ["7", "2"], show=False)
    table = hc.get.expression(study).query("kind == 'default'").pivot(index="population", columns="feature")
    _, tiles, dots, _ = ax.collections
    assert_allclose(tiles.get_array(), table["change"][["7", "2"]])
    assert tiles.norm(0) == 0.5
    assert_allclose(dots.get_offsets()[:, ::-1] - 0.5, np.argwhere(table["fdr"][["7", "2"]] < 0.05))
    assert len(dots.get_offsets())


def test_one_feature_is_drawn_as_each_samples_mean(study):
    ax = hc.pl.expression(study, "7", 3, show=False)
    cells = study[hc.get.members(study, 3)]
    means = cells.to_df()["7"].groupby(cells.obs["sample"]).mean().to_numpy()
    assert_allclose(joined(ax), sorted(map(tuple, means.reshape(6, 2))))
    with refused(study, "no result for 'CD99'"):
        hc.pl.expression(study, "CD99")


def test_values_are_drawn_by_the_tested_design_and_never_from_other_data(study):
    before = joined(hc.pl.expression(study, "7", 3, show=False))
    study.obs["ill"] = np.where(study.obs["ill"], "Healthy", "Ill")
    assert joined(hc.pl.expression(study, "7", 3, show=False)) == before
    with refused(study, "changed since the test"):
        hc.pl.expression(study[study.obs["donor"] < 2], "7")
    study.layers["copy"] = study.X.copy()
    hc.tl.expression(study, "ill", "sample", layer="copy")
    study.layers["copy"] *= 2
    with refused(study, "changed since the test"):
        hc.pl.expression(study, "7")


def test_markers_are_scaled_means_beside_a_tree_that_joins_the_siblings(study):
    ax = hc.pl.markers(study, ["3", "0"], show=False)
    means = study.to_df()[["3", "0"]].groupby(study.obs["population"], observed=True).mean()
    assert_allclose(ax.collections[1].get_array(), (means - means.min()) / (means.max() - means.min()), atol=0.03)
    forks = [tuple(line.get_ydata()[1:3]) for line in ax.lines]
    assert len(forks) == 5
    assert {(0.5, 1.5), (2.5, 3.5), (4.5, 5.5)} < set(forks)


def test_the_bars_are_the_samples_shares_grouped_by_condition(study):
    ax = hc.pl.composition(study, "sample", "ill", show=False)
    shares = 100 * pd.crosstab(study.obs["population"], study.obs["sample"], normalize="columns")
    assert_allclose([[bar.get_height() for bar in bars] for bars in ax.containers], shares)
    x = np.array([bar.get_x() for bar in ax.containers[0]])
    assert x[::2].max() < x[1::2].min()


def test_the_map_of_samples_has_their_coordinates_and_joins_donors(study):
    ax = hc.pl.samples(study, "sample", "ill", donor="donor", show=False)
    points = hc.get.samples(study, "sample").obsm["X_mds"]
    assert_allclose(ax.collections[-1].get_offsets(), points[1::2])
    assert_allclose([line.get_xydata() for line in ax.lines[:6]], points.reshape(6, 2, 2))
    with refused(study, "'kind'. varies within"):
        hc.pl.samples(study, "sample", "kind")


def test_all_plots_fit_in_one_figure_and_show_names_as_typed(study):
    name = r"_a $\frac$ b"
    study.obs["population"] = study.obs["population"].cat.rename_categories({"1": name})
    study.obs[name] = np.where(study.obs["ill"], name, "well")
    study.var_names = [name, *study.var_names[1:]]
    for test in (hc.tl.abundance, hc.tl.expression):
        test(study, name, "sample")
    plots = [
        lambda ax: hc.pl.abundance(study, name, ax=ax, show=False),
        lambda ax: hc.pl.expression(study, ax=ax, show=False),
        lambda ax: hc.pl.expression(study, name, name, ax=ax, show=False),
        lambda ax: hc.pl.markers(study, ax=ax, show=False),
        lambda ax: hc.pl.hierarchy(study, ax=ax, show=False),
        lambda ax: hc.pl.composition(study, "sample", name, ax=ax, show=False),
        lambda ax: hc.pl.samples(study, "sample", name, ax=ax, show=False),
    ]
    figure, axes = plt.subplots(len(plots), figsize=(10, 30), layout="constrained")
    drawn = [np.atleast_1d(plot(ax))[-1] for plot, ax in zip(plots, axes, strict=True)]
    figure.canvas.draw()
    assert plt.get_fignums() == [figure.number]
    for ax in drawn:
        assert any(name in text.get_text() for text in ax.findobj(Text))
