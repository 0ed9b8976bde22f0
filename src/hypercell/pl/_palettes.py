"""The colours of labels, kept in step with scanpy's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_column, read_palette
from hypercell._adata.labels import as_text

if TYPE_CHECKING:
    from anndata import AnnData


def colors_of(adata: AnnData, key: str) -> dict[str, str]:
    """Give every category of a column its colour: the stored one, or else the one that scanpy would choose."""
    import matplotlib.pyplot as plt
    import scanpy as sc
    from matplotlib.colors import to_hex

    names, palettes = pd.Categorical(read_column(adata, key)).categories, getattr(sc.pl, "legacy", sc.pl).palettes
    options = [np.asarray(adata.uns.get(f"{key}_colors", [])), plt.rcParams["axes.prop_cycle"].by_key()["color"]]
    options += [palettes.default_20, palettes.default_28, palettes.default_102, ["grey"] * len(names)]
    colors = next(option for option in options if len(option) >= len(names))
    return dict(
        zip(map(as_text, names), (to_hex(color, to_hex(color, True)[-2:] != "ff") for color in colors), strict=False)
    )


def borrow_palette(adata: AnnData, key: str, reference: AnnData, their_key: str) -> None:
    """Colour a column as the reference colours its own, if that has all its categories."""
    if key in adata.obs.columns and not adata.is_view and read_palette(reference, their_key):
        ours, theirs = colors_of(adata, key), colors_of(reference, their_key)
        if ours.keys() <= theirs.keys():
            adata.uns[f"{key}_colors"] = [theirs[name] for name in ours]


def keep_palette(adata: AnnData, key: str, colors: list[str]) -> None:
    """Remember a palette as scanpy does, so that other plots agree, if it covers all of the column's categories."""
    if not adata.is_view and key in adata.obs.columns and len(colors_of(adata, key)) == len(colors):
        adata.uns[f"{key}_colors"] = colors
