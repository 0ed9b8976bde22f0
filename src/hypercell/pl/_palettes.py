"""The colours of labels, kept in step with scanpy's. A name has one colour in all columns."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_column
from hypercell._adata.labels import as_text

if TYPE_CHECKING:
    from anndata import AnnData


def _names(adata: AnnData, key: str) -> list[str]:
    return [as_text(name) for name in pd.Categorical(read_column(adata, key)).categories]


def _hex(color: Any) -> str:
    from matplotlib.colors import to_hex

    return to_hex(color, keep_alpha=True).removesuffix("ff")


def _stored(adata: AnnData, key: str, names: list[str]) -> dict[str, str]:
    colors = np.asarray(adata.uns.get(f"{key}_colors", []))
    return dict(zip(names, map(_hex, colors), strict=False)) if len(colors) >= len(names) else {}


def default_colors(n_colors: int) -> list[str]:
    """Give scanpy's palette for so many names. Where that would be all grey, hues go round by the golden angle."""
    import matplotlib.pyplot as plt
    import scanpy as sc
    from matplotlib.colors import hsv_to_rgb

    palettes = sc.pl.legacy.palettes
    turn = np.arange(n_colors)
    options = [plt.rcParams["axes.prop_cycle"].by_key()["color"], palettes.default_20, palettes.default_28]
    hues = turn * 0.381966 % 1  # the golden angle keeps any number of them apart
    options += [palettes.default_102, hsv_to_rgb(np.c_[hues, 0.9 - turn % 3 / 4, 0.9 - turn % 2 / 4])]
    return [_hex(color) for color in next(option for option in options if len(option) >= n_colors)]


def _related(adata: AnnData, key: str) -> dict[str, list[str]]:
    """List the columns that have a name in common with this one. A number counts only in a prediction."""
    own = _names(adata, key)
    related = {}
    words = {name for name in own if not name.isdigit()}
    for column, dtype in adata.obs.dtypes.items():
        if column == key:
            related[column] = own
        elif isinstance(dtype, pd.CategoricalDtype) or f"{column}_colors" in adata.uns:
            names = _names(adata, column)
            if words.intersection(names) or str(column).removesuffix("_predicted") == key.removesuffix("_predicted"):
                related[column] = names
    return related


def colors_of(adata: AnnData, key: str, borrowed: dict[str, str] | None = None) -> dict[str, str]:
    """Give every category of a column its colour: the stored one, else that of its name elsewhere, else a new one."""
    if stored := _stored(adata, key, own := _names(adata, key)):
        return stored
    related = _related(adata, key)
    known = dict(borrowed or {})
    for column, names in reversed(related.items()):
        known |= _stored(adata, column, names)
    for column, names in related.items():  # in the order of .obs, so that it does not matter which is drawn first
        colors = {name: known[name] for name in names if name in known}
        colors = {name: color for color, name in {color: name for name, color in colors.items()}.items()}
        taken = set(known.values())
        new = [name for name in names if name not in colors]
        spare = [color for color in default_colors(len(taken) + len(new)) if color not in taken]
        colors |= zip(new, cycle(spare or taken), strict=False)
        if column == key:
            break
        known |= colors
    return {name: colors[name] for name in own}


def borrow_palette(adata: AnnData, key: str, reference: AnnData) -> None:
    """Give a column without a palette the colours that the reference has for its names."""
    if key in adata.obs.columns and (theirs := key.removesuffix("_predicted")) in reference.obs.columns:
        keep_palette(adata, key, list(colors_of(adata, key, colors_of(reference, theirs)).values()))


def keep_palette(adata: AnnData, key: str, colors: list[str]) -> None:
    """Remember a palette as scanpy does, so that other plots agree, if it covers all of the column's categories."""
    if not adata.is_view and key in adata.obs.columns and len(_names(adata, key)) == len(colors):
        adata.uns[f"{key}_colors"] = colors
