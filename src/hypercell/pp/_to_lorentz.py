from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from hypercell import geometry
from hypercell._adata.models import Foreign
from hypercell._adata.options import one_of
from hypercell._adata.reader import Source
from hypercell._adata.records import ADOPTED, ALIGNMENT, EMBEDDING
from hypercell._adata.slots import read_table, slot_of, spelled
from hypercell._adata.values import check_finite, on_hyperboloid
from hypercell._adata.writer import claim, require_writable, write
from hypercell._backend import session

if TYPE_CHECKING:
    from anndata import AnnData

MAX_RADIUS = 12.0  # float64 then still holds the hyperboloid's constraint to 1e-6


@session()
def to_lorentz(
    adata: AnnData,
    use_rep: str = EMBEDDING,
    *,
    model: Literal["lorentz", "poincare"] = "lorentz",
    key_added: str | None = None,
) -> None:
    """Adopt another tool's hyperbolic embedding, or one of ours that lost its record.

    You vouch that all cells share one frame, or that :func:`hypercell.tl.hpa_align` comes next.

    Parameters
    ----------
    adata
        The cells.
    use_rep
        The key of `.obsm` that holds the coordinates, or `"X"`.
    model
        `"lorentz"` for the unit hyperboloid, with the time coordinate first. `"poincare"` for the unit ball.
    key_added
        Where to write. By default `"X_lorentz"`, except that `"X_lorentz_hpa"` is adopted where it is.

    Examples
    --------
    >>> adata.obsm["X_other"] = adata.obsm["X_poincare"].copy()
    >>> hc.pp.to_lorentz(adata, "X_other", model="poincare")
    """
    one_of("model", model, ("lorentz", "poincare"))
    key_added = key_added or (ALIGNMENT if use_rep == ALIGNMENT else EMBEDDING)
    table = read_table(adata, slot := slot_of(use_rep))
    require_writable(adata)
    if (key_added, model) != (use_rep, "lorentz"):  # adopting in place overwrites nothing
        claim(adata, key_added, ADOPTED, source=slot)
    check_finite(table, adata.obs_names, spelled(slot))
    x = table.load().astype(float)
    if not (on_hyperboloid(x) if model == "lorentz" else (np.vecdot(x, x) < 1).all()):
        raise ValueError(
            f"{spelled(slot)} is not in the {model!r} model. Check `model`, and that the time coordinate comes first. "
            "Euclidean coordinates go through tl.hyperbolic_embed instead."
        )
    points = geometry.from_space(x[:, 1:]) if model == "lorentz" else geometry.from_ball(x)
    if len(far := np.flatnonzero(points[:, 0] > np.cosh(MAX_RADIUS))):
        raise ValueError(
            f"{len(far)} cell(s) in {spelled(slot)}, first {adata.obs_names[far[0]]!r}, lie beyond radius "
            f"{MAX_RADIUS:.0f}, where distances are lost to rounding. Remove them, or embed with less curvature."
        )
    record = Source(slot, table).recorded(ADOPTED, {"model": model}, Foreign())
    write(
        adata,
        obsm={key_added: points},
        uns={key_added: replace(record, origin=None) if use_rep == key_added else record},
    )
