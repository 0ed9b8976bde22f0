from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell import geometry
from hypercell._adata.columns import Cells, find_cells, read_column, read_mask, read_prototypes
from hypercell._adata.options import as_list
from hypercell._adata.reader import read, read_graph
from hypercell._adata.records import ALIGNMENT, EMBEDDING, MAP, NOVELTY, STEPS, find_record
from hypercell._adata.slots import read_table, slot_of, spelled
from hypercell._adata.staleness import warn_if_stale
from hypercell._adata.values import check_finite, on_hyperboloid
from hypercell._core.align.published import principal_axes
from hypercell._core.novelty import NOVEL
from hypercell.geometry.mean import centered, group_means
from hypercell.pl._disk import caption, draw_backdrop, draw_disk, draw_geodesics, draw_markers, draw_novel
from hypercell.pl._palettes import borrow_palette
from hypercell.pl._scatter import Drawn, finish, for_rows, read_colors, scatter, visible

if TYPE_CHECKING:
    from anndata import AnnData

MAX_EDGES = 30_000  # more are sampled
FIT_CELLS = 20_000  # for the principal directions
VIEW_RADIUS = 2.5  # a nearly flat embedding is magnified until its cells reach this far


def _principal_view(x: np.ndarray) -> tuple[np.ndarray, str]:
    some = x[:: len(x) // FIT_CELLS + 1]
    mean = geometry.frechet_mean(some)
    v = geometry.to_tangent(mean, x) @ principal_axes(geometry.to_tangent(mean, some))[:, :2]
    zoom = max(VIEW_RADIUS / (np.quantile(np.linalg.norm(v, axis=1), 0.99) or 1), 1)
    points = geometry.from_tangent(geometry.origin(2), np.pad(v * zoom, ((0, 0), (0, 2 - v.shape[1]))))
    return points, "principal geodesic directions 1 and 2" + f", magnified {zoom:.1f} times" * bool(zoom > 1)


def _view(adata: AnnData, key: str) -> tuple[np.ndarray, str | None]:
    """Give Lorentz coordinates in 2 or 3 dimensions, and a caption if they are not a map's."""
    table, record = read_table(adata, slot := slot_of(key)), find_record(adata, key)
    check_finite(table, adata.obs_names, spelled(slot))
    x = table.load().astype(float)
    if (record and record.step != STEPS[MAP]) or on_hyperboloid(x):
        source = read(adata, slot)
        if source.record and "per_batch" in source.record.params:
            raise ValueError(f"{spelled(slot)} was made per batch, so its frames are unrelated. Run tl.hpa_align.")
        return _principal_view(source.table.load())
    if x.shape[1] not in (2, 3) or np.vecdot(x, x).max() >= 1:
        raise ValueError(f"{spelled(slot)} does not lie in the unit disk or ball. Run {STEPS[MAP]}.")
    return geometry.from_ball(x), None


def _edges(adata: AnnData, neighbors_key: str | None) -> np.ndarray:
    graph = read_graph(adata, f"{neighbors_key}_connectivities" if neighbors_key else "connectivities")
    pairs = np.stack(sparse.triu(graph + graph.T, 1).nonzero())
    return pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:MAX_EDGES]]


def _backdrop(adata: AnnData, reference: AnnData, key: str) -> np.ndarray:
    """Read the reference's map, if the cells were projected on to that very one."""
    ours, theirs = (find_record(cells, key) for cells in (adata, reference))
    if not (
        ours and theirs and "projected" in ours.params and ours.params.get("reference_run", theirs.run) == theirs.run
    ):
        raise ValueError(f"obsm[{key!r}] was not projected on to this reference's present map. Run tl.project.")
    return _view(reference, key)[0]


def _novel(adata: AnnData, key: str) -> np.ndarray:
    record = find_record(adata, key)
    if record and "reference_run" in record.params and NOVELTY in adata.obs.columns:
        return read_column(adata, NOVELTY).to_numpy(float) > NOVEL
    return np.zeros(adata.n_obs, bool)


def poincare(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    basis: str | None = None,
    reference: AnnData | None = None,
    center: Cells | None = None,
    rings: bool = True,
    edges: bool = False,
    neighbors_key: str | None = None,
    prototypes: bool | str = False,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the cells in the Poincaré disk or ball, as :func:`scanpy.pl.umap` would.

    Cells are drawn in a random order. Of more than 100,000, those that others would cover are skipped.

    Parameters
    ----------
    adata
        The cells.
    color
        Columns of `.obs` or genes, a panel for each.
    basis
        A key of `.obsm`. By default the map, or else the embedding's two principal geodesic directions.
    reference
        For cells that were projected: draw them over this reference, in grey. Cells that it does not cover are crosses,
        with or without it.
    center
        Refocus the view on a cell's name or position, or on `(column, group)`. The data do not change.
    rings
        Draw circles at distances 1, 2 and 3 from the centre.
    edges
        Draw the neighbour graph as geodesic arcs: 30,000 of its edges at most.
    neighbors_key
        Which graph, if :func:`hypercell.pp.neighbors` had a `key_added`.
    prototypes
        Mark each prototype at the Fréchet mean of its cells, with area by mass. True, or the prototypes' key.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, such as `layer`, `groups`, `palette`, `legend_loc`, `size` and `ax`.

    Examples
    --------
    >>> axes = hc.pl.poincare(adata, ["branch", "gene 1"], center=("branch", "A"), show=False)
    """
    key = basis or next((key for key in (MAP, ALIGNMENT, EMBEDDING) if key in adata.obsm), None)
    if key is None:
        raise KeyError(f"There is nothing to draw. Run {STEPS[MAP]} first.")
    key = key if key in adata.obsm or f"X_{key}" not in adata.obsm else f"X_{key}"
    (points, note), frame = _view(adata, key), read_colors(adata, color := as_list(color), options)
    warn_if_stale(adata, key)
    if reference is not None and note:
        raise ValueError(f"Only a map can be drawn over its reference. Run {STEPS[MAP]} on that, and tl.project again.")
    backdrop = None if reference is None else _backdrop(adata, reference, key)
    for name in color if reference is not None else ():
        borrow_palette(adata, name, reference, name.removesuffix("_predicted"))
    if center is not None:
        focus = points[find_cells(adata, center, "center")]
        points, backdrop = centered(points, focus), None if backdrop is None else centered(backdrop, focus)
    pairs = _edges(adata, neighbors_key) if edges else None
    groups = read_prototypes(adata, None if prototypes is True else prototypes) if prototypes else None
    style = {"linewidth": options.pop("edges_width", 0.15), "color": options.pop("edges_color", "grey")}

    ball = geometry.to_ball(points)
    novel = _novel(adata, key)
    rows = visible(ball, frame, options.get("groups"))
    rows, n_shown = rows[~novel[rows]], adata.n_obs + (0 if backdrop is None else len(backdrop))
    options.setdefault("size", np.clip(60_000 / n_shown, 1.5, 120))
    cross_area = 2 * max(np.mean(options["size"]), 4)
    if options.get("mask_obs") is not None:
        options["mask_obs"] = read_mask(adata, options["mask_obs"], "mask_obs")
    rows = rows if len(rows) else np.flatnonzero(novel)[:1]  # scanpy needs a cell to lay its panels out
    panels, _ = scatter(adata, ball[rows], frame.iloc[rows], color, for_rows(options, rows, adata.n_obs))

    means = geometry.to_ball(group_means(points, groups.cells.codes, len(groups.cells))) if groups else None
    for ax in panels:
        if backdrop is not None:
            draw_backdrop(
                ax, (grey := geometry.to_ball(backdrop))[visible(grey, pd.DataFrame(), None)], np.mean(options["size"])
            )
        if novel.any():
            draw_novel(ax, ball[novel], cross_area)
        if pairs is not None:
            draw_geodesics(ax, points[pairs[0]], points[pairs[1]], **style)
        if groups and means is not None:
            areas = groups.sizes / adata.n_obs * min(60 * len(groups.cells), 3000)
            draw_markers(ax, means, areas)
        draw_disk(ax, ball.shape[1], rings=rings)
        if note:
            caption(ax, note)
    return finish(panels, show=show, return_fig=return_fig)
