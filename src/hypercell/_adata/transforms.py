"""The record of `pp.arcsinh`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata import format_1
from hypercell._adata.slots import spelled

if TYPE_CHECKING:
    from anndata import AnnData

ARCSINH = "arcsinh"


def read_transforms(adata: AnnData) -> dict[str, np.ndarray]:
    """Read the `slots` that were transformed and their `widths`, and their `channels` and `cofactors` in a row."""
    done: Mapping[str, Any] = adata.uns.get(ARCSINH, {})
    parts = {name: np.asarray(done.get(name, [])) for name in ("slots", "widths", "channels", "cofactors")}
    return parts if "channels" in done else parts | format_1.arcsinh_channels(parts, adata.var_names)


def find_cofactors(adata: AnnData, slot: str, channels: pd.Index) -> np.ndarray | None:
    """Give the cofactors with which some channels of a matrix were transformed, if all are on record."""
    done = read_transforms(adata)
    found = pd.Series(done["cofactors"], done["channels"], float)[np.repeat(done["slots"], done["widths"]) == slot]
    found = found[~found.index.duplicated()].reindex(channels)
    return None if found.hasnans else found.to_numpy()


def read_cofactors(adata: AnnData, slot: str, channels: pd.Index) -> np.ndarray:
    """Give those cofactors, or refuse."""
    if (found := find_cofactors(adata, slot, channels)) is None:
        raise ValueError(
            f"uns[{ARCSINH!r}] has no cofactors for {spelled(slot)}. Run pp.arcsinh after joining files, or join them "
            "with uns_merge='same'."
        )
    return found
