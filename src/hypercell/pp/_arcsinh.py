from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._adata.options import listing
from hypercell._adata.slots import read_table, slot_of, spelled
from hypercell._adata.table import dense
from hypercell._adata.transforms import ARCSINH, read_transforms
from hypercell._adata.values import check_finite, looks_logged
from hypercell._adata.writer import require_writable, write
from hypercell._backend import session

if TYPE_CHECKING:
    from anndata import AnnData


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
    adata: AnnData,
    cofactor: float | Sequence[float] | Mapping[str, float] = 5.0,
    *,
    layer: str | None = None,
    force: bool = False,
) -> None:
    """Replace cytometry intensities by arcsinh(x / cofactor).

    It is recorded in `uns["arcsinh"]`, and not done twice: not after `concat` either, which drops that record.

    Parameters
    ----------
    adata
        The cells.
    cofactor
        One number, or one for each channel, in order or by name. 5 suits mass cytometry, and 150 flow cytometry.
    layer
        A layer to transform instead of `.X`.
    force
        Transform values that look transformed already.

    Examples
    --------
    >>> hc.pp.arcsinh(adata, layer="counts")
    """
    table = read_table(adata, slot := slot_of("X", layer))
    require_writable(adata)
    done = read_transforms(adata)
    if slot in (slots := list(done["slots"])):
        raise ValueError(
            f"{spelled(slot)} is transformed already. If you have replaced it since, delete uns[{ARCSINH!r}]."
        )
    if adata.isbacked and layer is None:
        raise ValueError(".X is backed by a file, which would be overwritten. Use adata.to_memory() first.")
    transform = partial(_transform, cofactors=_cofactors(cofactor, adata.var_names))
    check_finite(table, adata.obs_names, spelled(slot))
    if not force and looks_logged(table.glimpse()):
        raise ValueError(
            f"{spelled(slot)} looks transformed already: its values are small, not whole, and have no heavy tail. "
            "If they are raw intensities after all, pass force=True."
        )
    values = table.values.map_blocks(transform) if table.lazy else transform(table.values)
    record = {
        "slots": np.array([*slots, slot], object),
        "cofactors": np.concatenate([done["cofactors"], transform.keywords["cofactors"]]),
        "channels": np.concatenate([done["channels"], adata.var_names.to_numpy(object)]),
        "widths": np.append(done["widths"], adata.n_vars).astype(int),
    }
    write(adata, layers={layer: values}, uns={ARCSINH: record})
