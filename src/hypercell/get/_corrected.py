from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from hypercell._adata.reader import read, read_result, spelled
from hypercell._adata.records import ALIGNMENT, STEPS
from hypercell._backend import map_blocks, on_device, session, to_device, to_host
from hypercell._core.embed import SpectralEmbedding

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def corrected(adata: AnnData, *, use_rep: str | None = None) -> pd.DataFrame:
    """Give aligned marker values, in the units that were embedded, for gating and export.

    It needs an embedding of the variables themselves with all dimensions kept, which is the default for cytometry.
    A reference batch keeps its values exactly. Values near zero can become slightly negative.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hpa_align`.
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
    if not record or len(record.model.get("variables", ())) != record.params.get("n_comps"):
        raise ValueError(
            "Corrected values need one spectral embedding of the variables themselves, with all dimensions kept. "
            "Run tl.hyperbolic_embed(adata, n_comps=adata.n_vars, use_rep='X') and tl.hpa_align."
        )
    model = on_device(record.fitted(SpectralEmbedding))
    before, after = embedded.cloud().points, aligned.cloud().points
    if record.origin and adata.var_names.equals(pd.Index(record.model["variables"])):
        start = to_device(read(adata, record.origin.slot).table.load().astype(float))
    else:  # projected cells, or variables dropped since
        start = map_blocks(model.invert, before, width=len(model.landmarks))
    values = map_blocks(model.displace, start, before, after, width=len(model.landmarks), label="correcting")
    return pd.DataFrame(to_host(values), adata.obs_names, pd.Index(list(record.model["variables"])))
