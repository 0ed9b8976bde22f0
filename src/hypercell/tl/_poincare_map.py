from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import Cells, find_cells
from hypercell._adata.models import Layout
from hypercell._adata.options import Seed, as_seed, whole
from hypercell._adata.reader import read_cells
from hypercell._adata.records import MAP, STEPS
from hypercell._adata.writer import claim, write
from hypercell._backend import session, to_host
from hypercell._core.layout import N_NEIGHBORS, draw_map, placing_width
from hypercell._core.neighbors import MAX_NEIGHBORS
from hypercell.geometry.mean import centered
from hypercell.tl._roots import course_from, describe

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def poincare_map(
    adata: AnnData,
    n_comps: int = 2,
    *,
    n_neighbors: int | None = None,
    root: Cells | None = None,
    use_rep: str | None = None,
    key_added: str = MAP,
    rng: Seed = 0,
) -> None:
    """Lay cells out in the Poincaré disk or ball, keeping both neighbours and path lengths.

    Writes plain disk coordinates to `obsm[key_added]`, and their record to `uns[key_added]`.

    Parameters
    ----------
    adata
        The cells.
    n_comps
        2 or 3.
    n_neighbors
        By default 30. Fewer show finer detail.
    root
        What to put at the centre: a cell's name, a cell's position, or `(column, group)`. The radius then follows the
        time of :func:`lineage`, and the fates spread round the disk. To move the view only, use :func:`recenter`.
    use_rep
        A key of `.obsm`, or `"X"`. By default `"X_lorentz_hpa"`, else `"X_lorentz"`, else what
        :func:`hyperbolic_embed` would read.
    key_added
        Where to write.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.poincare_map(adata, root=("branch", "stem"))
    """
    n_comps = whole("n_comps", n_comps, 2, 3)
    seed = as_seed(rng)
    source = read_cells(adata, use_rep)
    claim(adata, key_added, STEPS[MAP], source=source.slot)
    n_neighbors = whole("n_neighbors", n_neighbors, 1, min(adata.n_obs - 1, MAX_NEIGHBORS), default=N_NEIGHBORS)
    rows = None if root is None else find_cells(adata, root, "root")

    lineage = None if rows is None else course_from(source, rows, seed)
    points = to_host(draw_map(source.cloud(), n_comps, n_neighbors, np.random.default_rng(seed), lineage))
    disk = geometry.to_ball(points if rows is None else centered(points, points[rows]))

    params = {"n_comps": n_comps, "n_neighbors": n_neighbors, "root": describe(adata, root), "rng": seed}
    record = source.recorded(STEPS[MAP], params, Layout(placing_width(adata.n_obs)))
    write(adata, obsm={key_added: disk}, uns={key_added: record})
