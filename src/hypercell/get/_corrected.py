from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.genes import locate
from hypercell._adata.models import Spectral
from hypercell._adata.reader import read, read_result
from hypercell._adata.records import ALIGNMENT, STEPS
from hypercell._adata.slots import lookup, read_table, spelled
from hypercell._adata.staleness import PROBES
from hypercell._backend import Array, at_least, map_blocks, namespace, on_device, session, to_device, to_host
from hypercell.pp._arcsinh import read_cofactors

if TYPE_CHECKING:
    from anndata import AnnData

ROUNDING = 1e-6  # of the embedding's unit: what inverting leaves of a zero


def _inputs(adata: AnnData, model: Spectral, slot: str, before: Array) -> Array:
    """Give the values that were embedded: the object's own if it has them, and else what inverting gives."""
    if (
        lookup(adata, slot) is not None
        and (places := locate(pd.Index(model.variables), adata.var_names, "The data")).min() >= 0
    ):
        table = read_table(adata, slot)
        if model.explains(table.take(rows := table.glimpse_rows(PROBES), places), to_host(before)[rows]).all():
            return to_device(table.load()[:, places].astype(float, copy=False))
    inverted = map_blocks(on_device(model.embedding).invert, before, width=len(model.embedding.landmarks))
    return inverted * (abs(inverted) > ROUNDING / model.embedding.scale)


@session()
def corrected(adata: AnnData, *, raw: bool = False, use_rep: str | None = None) -> pd.DataFrame:
    """Give aligned marker values, in the units that were embedded, for gating and export.

    It needs an embedding of the variables themselves with all dimensions kept, which is the default for cytometry.
    A reference batch keeps its values exactly. In a marker with no negative values, zeros stay zero and nothing
    becomes negative.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hpa_align`.
    raw
        Undo :func:`hypercell.pp.arcsinh`, to give intensities as the instrument does.
    use_rep
        The alignment. By default `"X_lorentz_hpa"`.

    Returns
    -------
    Cells by variables.

    Examples
    --------
    >>> adata.layers["corrected"] = hc.get.corrected(adata)
    """
    aligned = read_result(adata, ALIGNMENT, use_rep)
    if not (aligned.record and aligned.record.origin and aligned.record.step == STEPS[ALIGNMENT]):
        raise ValueError(f"{spelled(aligned.slot)} was not made by {STEPS[ALIGNMENT]}.")
    embedded = read(adata, aligned.record.origin.slot)
    record = embedded.record
    model = record and record.model
    if not (
        record and isinstance(model, Spectral) and np.asarray(model.variables).shape == (record.params["n_comps"],)
    ):
        raise ValueError(
            "Corrected values need one spectral embedding of the variables themselves, with all dimensions kept. "
            "Run tl.hyperbolic_embed(adata, n_comps=adata.n_vars, use_rep='X') and tl.hpa_align."
        )
    slot, variables = record.origin.slot if record.origin else "X", pd.Index(np.asarray(model.variables).tolist())
    cofactors = read_cofactors(adata, slot, variables) if raw else None
    before, after, embedding = embedded.cloud().points, aligned.cloud().points, on_device(model.embedding)
    start, xp = _inputs(adata, model, slot, before), namespace(before)
    bounded = xp.min(start, axis=0) >= 0

    def move(x: Array, before: Array, after: Array) -> Array:
        moved = embedding.displace(x, before, after)
        return xp.where(bounded, at_least(moved, 0.0) * (x > 0), moved)

    values = to_host(map_blocks(move, start, before, after, width=len(embedding.landmarks), label="correcting"))
    return pd.DataFrame(values if cofactors is None else np.sinh(values) * cofactors, adata.obs_names, variables)
