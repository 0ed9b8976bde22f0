from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import Cells, find_cells, read_labels
from hypercell._adata.models import Foreign
from hypercell._adata.options import Seed, as_seed
from hypercell._adata.reader import Source, read, read_cells, read_map
from hypercell._adata.records import MAP, PSEUDOTIME, STEPS, TIMED, Record, find_record, name_run
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.cloud import Cloud
from hypercell._core.lineage import Course, Lineage, Tree, fit_lineage
from hypercell._core.sizes import SAMPLE_CELLS
from hypercell.geometry.mean import centered

if TYPE_CHECKING:
    from anndata import AnnData


def describe(adata: AnnData, root: Cells | None) -> str | None:
    """Spell a root for the record."""
    if isinstance(root, tuple):
        return f"{root[0]} = {root[1]}"
    return root if root is None or isinstance(root, str) else str(adata.obs_names[root])


def _recorded_root(adata: AnnData, record: Record, points: np.ndarray) -> np.ndarray:
    """Find the cells that `describe` spelled or, if they are gone, the cell nearest the map's centre."""
    root = record.params["root"]
    column, _, group = record.params["root"].partition(" = ")
    if column in adata.obs.columns and group in read_labels(adata, column).names:
        return find_cells(adata, (column, group), "root")
    rows = np.flatnonzero(adata.obs_names == root)
    return rows if len(rows) == 1 else points[:, :1].argmin(0)


def trace(
    source: Source, root: np.ndarray, seed: int, tips: dict[str, np.ndarray] | None = None
) -> tuple[Lineage, Tree]:
    """Fit the lineage from some rows. Its time is the one that every tool uses."""
    rows = source.table.sample(SAMPLE_CELLS, seed)

    def some(own: np.ndarray) -> np.ndarray:
        """Read those of some rows that are in the sample, or else a few of them."""
        sampled = own[np.isin(own, rows)]
        return source.table.take(source.table.sample(SAMPLE_CELLS, seed, sampled if len(sampled) else own))

    named = tips and {name: some(own) for name, own in tips.items()}
    return fit_lineage(Cloud(source.table.take(rows), source.hyperbolic), some(root), named, seed)


def course_from(source: Source, root: np.ndarray, seed: int) -> tuple[Course, Tree]:
    """Give every cell its place in the lineage from some rows."""
    fitted, tree = trace(source, root, seed)
    return Course.of(np.asarray(source.table.apply(Lineage.apply, fitted, 2 + len(tree.leaves)).values)), tree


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
    key = key_added or key
    claim(adata, key, STEPS[MAP])
    disk = geometry.to_ball(centered(points, points[find_cells(adata, root, "root")]))
    params = record.params | {"root": describe(adata, root)}
    write(adata, obsm={key: disk}, uns={key: replace(record, params=params, run=name_run(record.run, params))})


@session()
def pseudotime(
    adata: AnnData, root: Cells | None = None, *, use_rep: str | None = None, key_added: str = PSEUDOTIME, rng: Seed = 0
) -> None:
    """Order cells from a root, in `obs[key_added]`: the time of :func:`lineage`, without the rest.

    It runs from 0 to 1, and is missing for cells that are not connected with the root.

    Parameters
    ----------
    adata
        The cells.
    root
        A cell's name, a cell's position, or `(column, group)`. By default the root that the map is centred on.
    use_rep
        As in :func:`poincare_map`. A map stands for the matrix that it was drawn from.
    key_added
        Where to write.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.pseudotime(adata, ("branch", "stem"))
    """
    named = find_record(adata, use_rep) if use_rep else None
    is_map = named is not None and named.step == STEPS[MAP]
    if is_map or root is None:
        _, points, record = read_map(adata, use_rep if is_map else None)
        if root is None and "root" not in record.params:
            raise ValueError("The map has no root. Pass `root`: a cell's name or position, or (column, group).")
    drawn_from = record.origin if (is_map or root is None) and (is_map or use_rep is None) else None
    source = read(adata, drawn_from.slot) if drawn_from else read_cells(adata, None if is_map else use_rep)
    claim(adata, key_added, TIMED)
    rows = _recorded_root(adata, record, points) if root is None else find_cells(adata, root, "root")
    seed = as_seed(rng)
    params = {"root": describe(adata, root), "rng": seed}
    log = source.recorded(TIMED, params, Foreign())
    write(adata, obs={key_added: course_from(source, rows, seed)[0].time}, uns={key_added: log})
