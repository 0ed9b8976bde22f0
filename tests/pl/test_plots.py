import io
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import lift, make, refused
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist

import hypercell as hc


def drawn(ax, label):
    return next(part for part in ax.collections if part.get_label() == label)


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def in_order(xy):
    return xy[np.lexsort(xy.T)]


def test_each_cell_is_drawn_at_its_place_with_its_value(analysed):
    labels, gene = hc.pl.poincare(analysed, ["branch", "gene 2"], layer="counts", show=False)
    disk = analysed.obsm["X_poincare"]
    assert_allclose(in_order(points(labels)), in_order(disk))
    found = np.c_[points(gene), gene.collections[0].get_array()]
    assert_allclose(in_order(found), in_order(np.c_[disk, analysed.layers["counts"][:, 1]]))
    assert_allclose(np.linalg.norm(drawn(gene, "_boundary").get_segments()[0], axis=1), 1)
    assert_allclose(hc.geometry.ball_distance(np.zeros(2), drawn(gene, "_rings").get_segments()[1]), 2)


def test_genes_come_from_raw_unless_told_otherwise_and_by_symbol(analysed):
    analysed.var["symbol"] = [f"S{j}" for j in range(50)]
    analysed.raw = AnnData(sparse.csr_matrix(analysed.X * 2), var=analysed.var)
    for options, factor in [({}, 2), ({"use_raw": False}, 1)]:
        ax = hc.pl.poincare(analysed, "S3", gene_symbols="symbol", show=False, **options)
        assert_allclose(ax.collections[0].get_array(), np.sort(analysed.X[:, 3]) * factor)


def test_palettes_are_read_from_and_kept_in_uns_and_missing_labels_are_grey(analysed):
    analysed.obs["batch"] = analysed.obs["batch"].where(analysed.obs["batch"] != "batch 1")
    analysed.uns["batch_colors"] = ["#ff0000", "#00ff00", "#0000ff"]
    batch, _ = hc.pl.poincare(analysed, ["batch", "branch"], show=False)
    assert set(map(to_hex, batch.collections[0].get_facecolors())) == {"#00ff00", "#0000ff", to_hex("lightgray")}
    assert len(analysed.uns["branch_colors"]) == 7
    assert list(analysed.uns["batch_colors"]) == ["#ff0000", "#00ff00", "#0000ff"]


def test_groups_ax_and_return_fig_work_as_in_scanpy(analysed):
    figure, ax = plt.subplots()
    options = {"groups": "A", "palette": dict.fromkeys(analysed.obs["branch"], "red"), "legend_loc": "on data"}
    assert hc.pl.poincare(analysed, "branch", ax=ax, return_fig=True, **options) is figure
    assert (
        list(map(to_hex, ax.collections[0].get_facecolors())).count("#ff0000") == (analysed.obs["branch"] == "A").sum()
    )
    assert "A" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("plot", [hc.pl.poincare, hc.pl.prototypes, hc.pl.alignment])
def test_users_text_stays_text(analysed, plot):
    names = ["_a/é", r"$5 \or $6", "$^$"]
    analysed.obs["$_$"] = analysed.obs["batch"].cat.rename_categories(names)
    figure = plot(analysed, "$_$", return_fig=True)
    figure.savefig(io.BytesIO())
    assert [text.get_text() for text in figure.axes[-1].get_legend().get_texts()] == names


@pytest.mark.parametrize("color", [None, "branch", "time"])
def test_options_for_each_cell_follow_their_cells(analysed, color):
    values = np.linspace(0.1, 1, 600)
    dots = hc.pl.poincare(
        analysed, color, alpha=values, size=9 * values, linewidths=2 * values, show=False
    ).collections[0]
    dots.figure.canvas.draw()
    found = np.c_[dots.get_offsets(), dots.get_facecolors()[:, 3], dots.get_sizes(), dots.get_linewidths()]
    expected = np.c_[analysed.obsm["X_poincare"], values, 9 * values, 2 * values]
    assert_allclose(found[np.argsort(found[:, 0])], expected[np.argsort(expected[:, 0])])


def test_a_query_is_drawn_over_its_reference_in_its_colours_with_novel_cells_crossed(analysed):
    query = hc.datasets.tree(300)
    query.X[:40] += 3 * (np.arange(50) % 2)
    hc.tl.project(query, analysed, labels="branch")
    analysed.uns["branch_colors"] = colors = [f"#0000{i}0" for i in range(7)]
    ax = hc.pl.poincare(query, "branch_predicted", reference=analysed, show=False)
    assert len(drawn(ax, "_reference").get_offsets()) == 600
    assert_allclose(drawn(ax, "_novel").get_offsets()[:40], query.obsm["X_poincare"][:40])
    assert len(points(ax)) + len(drawn(ax, "_novel").get_offsets()) == 300
    assert set(map(to_hex, ax.collections[0].get_facecolors())) == set(colors)
    hc.tl.poincare_map(analysed, rng=1)
    with refused(query, "not projected on to this"):
        hc.pl.poincare(query, reference=analysed)


def test_no_batch_is_drawn_on_top(analysed):
    ax = hc.pl.poincare(analysed[analysed.obs["batch"].argsort().to_numpy()], "batch", show=False)
    assert len(set(map(to_hex, ax.collections[0].get_facecolors()[-30:]))) == 3


def test_a_center_refocuses_the_view_but_not_the_data(analysed):
    before = analysed.obsm["X_poincare"].copy()
    assert np.linalg.norm(points(hc.pl.poincare(analysed, center="cell 3", show=False)), axis=1).min() < 1e-9
    assert (analysed.obsm["X_poincare"] == before).all()


def test_edges_are_geodesics_and_prototypes_lie_at_frechet_means(analysed):
    hc.pp.neighbors(analysed)
    ax, g = hc.pl.poincare(analysed, edges=True, prototypes=True, show=False), hc.geometry
    arcs = np.array(drawn(ax, "_edges").get_segments())
    assert len(arcs) == analysed.obsp["connectivities"].nnz / 2
    assert_allclose(g.ball_distance(arcs[:, 1:], arcs[:, :-1]).sum(1), g.ball_distance(arcs[:, 0], arcs[:, -1]))
    mean = g.frechet_mean(lift(analysed.obsm["X_poincare"][analysed.obs["prototype"] == "2"]))
    assert_allclose(drawn(ax, "_prototypes").get_offsets()[2], g.to_ball(mean), atol=1e-5)


def test_a_3d_map_is_drawn_in_a_ball(analysed):
    hc.tl.poincare_map(analysed, 3)
    hc.pp.neighbors(analysed, 3)
    figure = hc.pl.poincare(analysed, "branch", edges=True, prototypes=True, return_fig=True)
    figure.savefig(io.BytesIO())
    assert figure.axes[0].name == "3d"


def test_without_a_map_the_principal_directions_are_drawn_and_named(analysed):
    del analysed.obsm["X_poincare"]
    ax = hc.pl.poincare(analysed, show=False)
    assert "principal geodesic directions" in ax.texts[0].get_text()
    assert points(ax)[:, 0].var() > points(ax)[:, 1].var()


def test_thinning_a_crowd_keeps_the_rare_and_the_extreme():
    rng, n = np.random.default_rng(0), 150_000
    adata = make(rng.random((n, 1)), kind=pd.Categorical(np.where(np.arange(n) < 5, "rare", "common")))
    adata.obsm["X_poincare"] = rng.uniform(-0.3, 0.3, (n, 2))
    kind, value = hc.pl.poincare(adata, ["kind", "0"], groups="rare", palette=["blue", "red"], show=False)
    assert len(points(kind)) < n / 2
    assert list(map(to_hex, kind.collections[0].get_facecolors())).count("#ff0000") == 5
    assert np.ptp(value.collections[0].get_array()) == np.ptp(adata.X)


def test_prototypes_have_area_by_mass_with_pies_or_means(analysed):
    pies, means = hc.pl.prototypes(analysed, ["batch", "time"], show=False)
    groups = analysed.obs.groupby("prototype", observed=True)["time"].agg(["mean", "size"]).sort_values("mean")
    assert_allclose(means.collections[0].get_array(), groups["mean"])
    assert np.ptp(means.collections[0].get_sizes() / groups["size"].to_numpy()) < 1e-9
    assert len(drawn(pies, "_pies").get_paths()) == 8 * 3


def test_pies_do_not_cover_each_other_and_have_a_size_legend(analysed):
    hc.tl.distr_reduction(analysed, 150)
    ax = hc.pl.prototypes(analysed, "branch", show=False)
    ax.figure.canvas.draw()
    places, radii = ax.transData.transform(points(ax)), np.sqrt(ax.collections[0].get_sizes()) / 144 * ax.figure.dpi
    assert (pdist(places) >= 0.99 * (radii + radii[:, None])[np.triu_indices(150, 1)]).all()
    assert f"{analysed.obs['prototype'].value_counts().median():.0f} cells" in [
        text.get_text() for text in ax.artists[0].get_texts()
    ]


def test_labels_on_the_data_do_not_overlap(analysed):
    analysed.obs["fine"] = analysed.obs["branch"].astype(str) + " of " + analysed.obs["batch"].astype(str)
    ax = hc.pl.poincare(analysed, "fine", legend_loc="on data", legend_fontsize=7, show=False)
    boxes = [text.get_window_extent().shrunk(0.98, 0.9) for text in ax.texts if text.get_text()]
    assert len(boxes) == 21
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_rings_can_be_labelled_the_root_is_marked_and_a_region_enlarged(analysed):
    hc.tl.recenter(analysed, 0)
    analysed.obs["depth"] = 10 * np.linalg.norm(analysed.obsm["X_poincare"], axis=1)
    ax = hc.pl.poincare(analysed, rings="depth", show=False)
    radii = [np.linalg.norm(ring[0]) for ring in drawn(ax, "_rings").get_segments()]
    assert_allclose([float(text.get_text()) / 10 for text in ax.texts], radii, atol=0.03)
    assert_allclose(drawn(ax, "_root").get_offsets(), 0)
    ax, own = hc.pl.poincare(analysed, region=("branch", "AB"), show=False), analysed.obs["branch"] == "AB"
    assert np.ptp(ax.get_xlim()) < 1.5
    assert ax.get_xlim()[0] < np.median(analysed.obsm["X_poincare"][own, 0]) < ax.get_xlim()[1]


def test_markers_distributions_are_drawn_by_batch_before_and_after(analysed):
    before, after = hc.pl.alignment(analysed, markers="gene 1", show=False)
    centers = [[np.average(line.get_xdata(), weights=line.get_ydata()) for line in ax.lines] for ax in (before, after)]
    assert_allclose(
        centers[0], analysed.to_df()["gene 1"].groupby(analysed.obs["batch"], observed=True).mean(), atol=0.05
    )
    assert np.ptp(centers[1]) < np.ptp(centers[0]) / 2


def test_a_grid_is_an_image_of_means(analysed):
    hc.tl.distr_reduction(analysed, support=(4, 5))
    image = hc.pl.prototypes(analysed, "time", cmap="gray", show=False).images[0].get_array()
    means = analysed.obs.groupby(analysed.obs["prototype"].astype(int))["time"].mean()
    assert image.shape == (4, 5, 4)
    assert_allclose(image.reshape(20, 4)[means.index, 0], (means - means.min()) / np.ptp(means), atol=0.01)


def test_the_alignment_plot_quotes_the_report(analysed):
    panels = hc.pl.alignment(analysed, label_key="branch", show=False)
    report = hc.metrics.alignment_report(analysed, label_key="branch").mean(numeric_only=True)
    assert [ax.get_title() for ax in panels] == ["batch, before", "batch, after", "branch, before", "branch, after"]
    assert f"mixing {report['mixing_after']:.2f}" in panels[1].texts[0].get_text()


@pytest.mark.parametrize("options", [{"color": "nope"}, {"color": "branch", "groups": "nope"}, {"center": "nope"}])
def test_an_unknown_name_is_refused_before_a_figure_opens(analysed, options):
    with refused(analysed, "nope"):
        hc.pl.poincare(analysed, **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_has_one_colour_in_all_columns_and_plots(analysed, order):
    hc.tl.lineage(analysed, int(analysed.obs["time"].argmin()), tips=[("branch", "BB"), ("branch", "AB")])
    found = {}
    for key in ["branch", "lineage"][::order]:
        legend = hc.pl.poincare(analysed, key, show=False).get_legend()
        colors = [to_hex(handle.get_facecolor()) for handle in legend.legend_handles]
        found[key] = dict(zip([text.get_text() for text in legend.get_texts()], colors, strict=True))
    trends = [to_hex(line.get_color()) for line in hc.pl.trends(analysed, "gene 1", show=False).lines]
    assert trends == [found["lineage"]["BB"], found["lineage"]["AB"]] == [found["branch"]["BB"], found["branch"]["AB"]]
    assert found["lineage"]["trunk"] not in found["branch"].values()


@pytest.mark.parametrize("plot", [hc.pl.poincare, hc.pl.prototypes])
def test_no_legend_reaches_the_next_panel(analysed, plot):
    analysed.obs["long"] = "the many cells of the branch " + analysed.obs["branch"].astype(str)
    panels = plot(analysed, ["long", "time", "batch", "long"], ncols=2, show=False)
    assert not any(a.get_tightbbox().overlaps(b.get_tightbbox()) for a, b in combinations(panels[0].figure.axes, 2))


def test_novel_cells_keep_their_colour_for_a_number(analysed):
    query = hc.datasets.tree(300)
    query.X[:40] += 3 * (np.arange(50) % 2)
    hc.tl.project(query, analysed)
    colors = drawn(hc.pl.poincare(query, "novelty", cmap="Reds", show=False), "_novel").get_facecolors()
    assert_allclose(colors[:40], np.tile(plt.get_cmap("Reds")(1.0), (40, 1)), atol=0.05)


def test_scanpys_default_graph_key_is_understood(analysed):
    hc.pp.neighbors(analysed, 3)
    assert drawn(hc.pl.poincare(analysed, edges=True, neighbors_key="neighbors", show=False), "_edges").get_segments()
