from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import Cells, find_cells
from hypercell._adata.reader import read_map
from hypercell._adata.records import MAP, STEPS, name_run
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell.geometry.mean import centered

if TYPE_CHECKING:
    from anndata import AnnData


def describe(adata: AnnData, root: Cells | None) -> str | None:
    """Spell a root for the record."""
    if isinstance(root, tuple):
        return f"{root[0]} = {root[1]}"
    return root if root is None or isinstance(root, str) else str(adata.obs_names[root])


@session()
def recenter(adata: AnnData, root: Cells, *, use_rep: str | None = None, key_added: str | None = None) -> None:
    """Move a root to the centre of the map. All distances stay as they are.

    Parameters
    ----------
    adata
        The cells, after :func:`poincare_map`.
    root
        A cell's name, a cell's position, or `(column, group)` for the group's Fréchet mean.
    use_rep
        The map. By default `"X_poincare"`.
    key_added
        Where to write. By default the map is replaced.

    Examples
    --------
    >>> hc.tl.recenter(adata, ("branch", "stem"))
    """
    key, points, record = read_map(adata, use_rep)
    claim(adata, key := key_added or key, STEPS[MAP])
    disk = geometry.to_ball(centered(points, points[find_cells(adata, root, "root")]))
    params = record.params | {"root": describe(adata, root)}
    write(adata, obsm={key: disk}, uns={key: replace(record, params=params, run=name_run(record.run, params))})


@session()
def pseudotime(
    adata: AnnData, root: Cells | None = None, *, use_rep: str | None = None, key_added: str = "hyperbolic_pseudotime"
) -> None:
    """Order cells by their geodesic distance from a root in the map, in `obs[key_added]`.

    The order is best when :func:`poincare_map` was given the root.

    Parameters
    ----------
    adata
        The cells, after :func:`poincare_map`.
    root
        A cell's name, a cell's position, or `(column, group)`. By default the root that the map is centred on.
    use_rep
        The map. By default `"X_poincare"`.
    key_added
        Where to write.

    Examples
    --------
    >>> hc.tl.pseudotime(adata, ("branch", "stem"))
    """
    _, points, record = read_map(adata, use_rep)
    claim(adata, key_added, "tl.project")
    if root is None and "root" not in record.params:
        raise ValueError("The map has no root. Pass `root`: a cell's name or position, or (column, group).")
    if root is not None:
        points = centered(points, points[find_cells(adata, root, "root")])
    write(adata, obs={key_added: np.arcsinh(np.linalg.norm(points[:, 1:], axis=1))})
