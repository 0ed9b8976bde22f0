from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._adata.options import listing
from hypercell._adata.reader import read_table, slot_of, spelled
from hypercell._adata.records import write
from hypercell._adata.table import dense
from hypercell._adata.values import check_finite
from hypercell._backend import session

if TYPE_CHECKING:
    from anndata import AnnData

KEY = "arcsinh"


def _cofactors(cofactor: Any, channels: pd.Index) -> np.ndarray:
    if isinstance(cofactor, Mapping | pd.Series):
        if missing := [name for name in channels if name not in cofactor]:
            raise KeyError(f"`cofactor` lacks the channels {listing(missing)}.")
        cofactor = [cofactor[name] for name in channels]
    values = np.asarray(cofactor, float)
    if values.shape not in ((), channels.shape) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"`cofactor` must be one positive number, or one for each of the {len(channels)} channels.")
    return np.full(len(channels), values)


def _transform(x: Any, cofactors: np.ndarray) -> Any:
    if sparse.issparse(x):
        result = x.tocsr(copy=True)
        result.data = _transform(result.data, cofactors[result.indices])
        return result
    x = dense(x)
    return np.arcsinh(x / cofactors.astype(x.dtype))


@session()
def arcsinh(
    adata: AnnData, cofactor: float | Sequence[float] | Mapping[str, float] = 5.0, *, layer: str | None = None
) -> None:
    """Replace cytometry intensities by arcsinh(x / cofactor). It is recorded in `uns["arcsinh"]`, and not done twice.

    Parameters
    ----------
    adata
        The cells.
    cofactor
        One number, or one for each channel, in order or by name. 5 suits mass cytometry, and 150 flow cytometry.
    layer
        A layer to transform instead of `.X`.

    Examples
    --------
    >>> hc.pp.arcsinh(adata, layer="counts")
    """
    table = read_table(adata, slot := slot_of("X", layer))
    done = adata.uns.get(KEY, {})
    if slot in (slots := list(np.asarray(done.get("slots", [])))):
        raise ValueError(f"{spelled(slot)} is transformed already. If you have replaced it since, delete uns[{KEY!r}].")
    if adata.isbacked and layer is None:
        raise ValueError(".X is backed by a file, which would be overwritten. Use adata.to_memory() first.")
    transform = partial(_transform, cofactors=_cofactors(cofactor, adata.var_names))
    check_finite(table, adata.obs_names, spelled(slot))
    values = table.values.map_blocks(transform) if table.lazy else transform(table.values)
    record = {
        "slots": np.array([*slots, slot], object),
        "cofactors": np.concatenate([done.get("cofactors", []), transform.keywords["cofactors"]]),
    }
    write(adata, layers={layer: values}, uns={KEY: record})
