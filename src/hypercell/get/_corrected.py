from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_design
from hypercell._adata.design import Design
from hypercell._adata.genes import locate
from hypercell._adata.models import Spectral
from hypercell._adata.options import as_list, listing
from hypercell._adata.reader import read, read_result
from hypercell._adata.records import ALIGNMENT, STEPS
from hypercell._adata.slots import lookup, read_table, spelled
from hypercell._adata.staleness import PROBES
from hypercell._adata.transforms import read_cofactors
from hypercell._adata.values import check_finite
from hypercell._backend import Array, map_blocks, on_device, session, to_device, to_host
from hypercell._core.channels import keep_zeros, offsets, unstained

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
        rows = table.glimpse_rows(PROBES)
        if model.explains(table.take(rows, places), to_host(before)[rows]).all():
            return to_device(table.load()[:, places].astype(float, copy=False))
    inverted = map_blocks(on_device(model.embedding).invert, before, width=len(model.embedding.landmarks))
    return inverted * (abs(inverted) > ROUNDING / model.embedding.scale)


def _design(adata: AnnData, params: dict[str, Any]) -> Design:
    """Read the alignment's batches and strata, as far as their columns are still there."""
    batch_key, keep = (
        [key for key in as_list(params.get(p)) if key in adata.obs.columns] for p in ("batch_key", "keep")
    )
    return read_design(adata, batch_key or None, keep, None)


def _others(channels: AnnData, cells: pd.Index, variables: pd.Index) -> pd.DataFrame:
    """Read the channels that were not embedded."""
    table = read_table(channels, "X")
    if not channels.obs_names.equals(cells):
        raise ValueError("`channels` must have the same cells as `adata`, in the same order.")
    check_finite(table, cells, "`channels`")
    return pd.DataFrame(table.load().astype(float), cells, channels.var_names).drop(columns=variables, errors="ignore")


@session()
def corrected(
    adata: AnnData, *, channels: AnnData | None = None, raw: bool = False, use_rep: str | None = None
) -> pd.DataFrame:
    """Give aligned marker values, in the units that were embedded, for gating and export.

    It needs an embedding of the variables themselves with all dimensions kept, which is the default for cytometry.
    A reference batch keeps its values exactly. In a marker with no negative values, corrections fade out towards zero,
    so zeros stay zero and no gap opens above them. A marker that a batch did not stain is left as measured, with a
    warning. :func:`hypercell.metrics.marker_distances` shows the result marker by marker.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hpa_align`.
    channels
        The same cells with further channels in `.X`, if you aligned on the lineage markers alone. Those are levelled
        between batches within each aligned population, by the same controls and within the same `keep` groups.
    raw
        Undo :func:`hypercell.pp.arcsinh`, to give intensities as the instrument does.
    use_rep
        The alignment. By default `"X_lorentz_hpa"`.

    Returns
    -------
    Cells by variables: those of `adata`, and then the further channels.

    Examples
    --------
    >>> lineage = hc.datasets.tree(600)[:, :30].copy()
    >>> hc.tl.hyperbolic_embed(lineage)
    >>> hc.tl.hpa_align(lineage, "batch")
    >>> hc.get.corrected(lineage, channels=adata).shape
    (600, 50)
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
    slot = record.origin.slot if record.origin else "X"
    variables = pd.Index(np.asarray(model.variables).tolist())
    cofactors = read_cofactors(adata, slot, variables) if raw else None
    design = _design(adata, aligned.record.params)
    before = embedded.cloud().points
    after = aligned.cloud().points
    start = _inputs(adata, model, slot, before)
    displace = on_device(model.embedding).displace
    moved = map_blocks(displace, start, before, after, width=len(model.embedding.landmarks), label="correcting")
    measured = to_host(start)
    changes = to_host(moved - start)
    batch = design.batches.codes

    if channels is not None and (others := _others(channels, adata.obs_names, variables)).shape[1]:
        controls = aligned.record.model.parts()["controls"]
        fitted = design.controls if controls is None else np.isin(embedded.table.hashes(), controls)
        if len(design.batches) < 2 or len(np.setdiff1d(batch, batch[fitted])):
            raise ValueError("`channels` are levelled between batches, so pass all of them, with their controls.")
        still = np.bincount(batch, changes.any(1)) == 0
        further = offsets(others.to_numpy(), measured + changes, batch, design.strata.codes, fitted, still)
        measured = np.hstack([measured, others])
        changes = np.hstack([changes, further])
        cofactors = None if cofactors is None else np.r_[cofactors, read_cofactors(channels, "X", others.columns)]
        variables = variables.append(others.columns)

    if (flat := unstained(measured, changes, batch)).any():
        changes[:, flat.any(0)] = 0
        warnings.warn(
            f"{listing(variables[flat.any(0)])}: hardly any signal in {listing(design.batches.names[flat.any(1)])}, as "
            "if not stained there, and so left as measured in all batches. Leave such markers out of the alignment.",
            UserWarning,
            stacklevel=3,
        )
    values = keep_zeros(measured, changes)
    return pd.DataFrame(values if cofactors is None else np.sinh(values) * cofactors, adata.obs_names, variables)
