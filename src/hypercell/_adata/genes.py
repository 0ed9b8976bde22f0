"""Matching variables by name, and bringing a query into a reference's input space."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.options import listing
from hypercell._adata.reader import PCA_KEYS, glimpse, read, read_table, slot_of, spelled
from hypercell._adata.table import Table, dense
from hypercell._adata.values import MAX_COUNT, are_counts, check_finite

if TYPE_CHECKING:
    from anndata import AnnData

MIN_SHARED = 0.75  # of the reference's variables
MAX_RATIO = 4.0  # between the magnitudes of values that were prepared alike; batch effects stay under 2.5
LOADINGS = {"X_pca": "PCs", "pca": "pca"}  # scanpy's keys in varm


def locate(wanted: pd.Index, present: pd.Index, whose: str) -> np.ndarray:
    """Find each wanted name's place among those present, or −1. A wanted name may not be there twice."""
    if len(twice := present[present.duplicated() & present.isin(wanted)]):
        raise ValueError(f"{whose} has these variables more than once: {listing(twice)}. Make var_names unique.")
    return pd.Series(np.arange(len(present)), present)[~present.duplicated()].reindex(wanted, fill_value=-1).to_numpy()


def read_genes(
    adata: AnnData, genes: list[str], layer: str | None, use_raw: bool | None, gene_symbols: str | None
) -> np.ndarray:
    """Read some genes' values. As in scanpy's plots, `.raw` is used if there is one and no layer is asked for."""
    raw = layer is None and adata.raw is not None if use_raw is None else use_raw
    if raw and (adata.raw is None or layer is not None):
        raise ValueError("use_raw=True needs a `.raw`, and no `layer`.")
    var = adata.raw.var if raw else adata.var
    places = locate(pd.Index(genes), pd.Index(np.asarray(var[gene_symbols])) if gene_symbols else var.index, "The data")
    if unknown := [gene for gene, place in zip(genes, places, strict=True) if place < 0]:
        raise KeyError(f"No column or gene is named {listing(unknown)}. obs has {listing(adata.obs.columns)}.")
    table = Table.of(adata.raw.X) if raw else read_table(adata, slot_of("X", layer))
    return np.asarray(table.map(lambda rows: dense(rows[:, places]), len(genes)).values)


def spelling_hint(a: pd.Index, b: pd.Index) -> str:
    """Say why two lists of genes have little in common."""
    if a.str.strip().str.upper().isin(b.str.strip().str.upper()).sum() > a.isin(b).sum():
        return "Some names differ only in case or spaces: spell them alike."
    return f"Use one kind of identifier: one has {listing(a[:3])}, the other {listing(b[:3])}."


def _check_alike(query: np.ndarray, reference: np.ndarray) -> None:
    """Refuse values that plainly went through other steps."""

    def magnitude(x: np.ndarray) -> float:
        return float(np.median(np.linalg.norm(x, axis=1)))

    def uncentered(x: np.ndarray) -> bool:
        return x.min() == 0 and (x == 0).mean() > 0.05

    ratio = magnitude(query) / (magnitude(reference) + 1e-300)
    if are_counts(query) and 1 < query.max() < MAX_COUNT and not are_counts(reference):
        problem = "the query holds raw counts, and the reference does not"
    elif any(uncentered(a) and (b < 0).mean() > 0.3 for a, b in ((query, reference), (reference, query))):
        problem = "one was centred, as by sc.pp.scale, and the other was not"
    elif ratio > MAX_RATIO or (ratio < 1 / MAX_RATIO and len(query) >= 30):
        problem = f"the query's values are {ratio:.2g} times as large"
    else:
        return
    raise ValueError(
        f"Query and reference were not prepared alike: {problem}. Repeat the reference's steps on the query."
    )


def _matched(query: AnnData, slot: str, variables: pd.Index, typical: np.ndarray, loadings: np.ndarray | None) -> Table:
    """Put the query's variables in the reference's order, with its mean for missing ones, and apply `loadings`."""
    table = read_table(query, slot)
    same = variables.equals(query.var_names)
    places = np.arange(len(variables)) if same else locate(variables, query.var_names, "The query")
    shared, mean = places >= 0, typical.mean(0)
    if shared.mean() < MIN_SHARED:
        raise ValueError(
            f"The query has only {shared.sum()} of the reference's {len(variables)} variables. "
            + spelling_hint(variables, query.var_names)
        )

    def convert(block: np.ndarray) -> np.ndarray:
        rows = np.where(shared, dense(block[:, places]), mean)
        with np.errstate(invalid="ignore"):
            return rows if loadings is None else rows @ loadings

    result = table.map(convert, len(variables) if loadings is None else loadings.shape[1], in_slabs=True)
    check_finite(result, query.obs_names, f"The query's {spelled(slot)}")
    _check_alike(glimpse(table)[:, places[shared]], typical[:, shared])
    if not shared.all():
        warnings.warn(
            f"The query lacks {(~shared).sum()} of {len(variables)} variables, which take the reference's mean: "
            f"{listing(variables[~shared])}.",
            UserWarning,
            stacklevel=2,
        )
    return result


def _through_pca(query: AnnData, reference: AnnData, key: str) -> Table:
    loadings = np.asarray(reference.varm[LOADINGS[key]], float)
    used, slot = loadings.any(1), slot_of("X", reference.uns.get("pca", {}).get("params", {}).get("layer"))
    typical = glimpse(read_table(reference, slot))[:, used]
    scores = glimpse(read_table(reference, slot_of(key)), len(typical))
    loadings = loadings[used, : scores.shape[1]]
    offsets = scores - typical @ loadings  # scanpy does not store the means that it subtracts
    if offsets.var(0).sum() > 1e-4 * scores.var(0).sum():
        raise ValueError(
            f"The reference's {spelled(slot)} and loadings no longer give its obsm[{key!r}], so they cannot be applied "
            "to the query. Restore the values that sc.pp.pca saw, or run it and the later steps again."
        )
    shift = offsets.mean(0)
    uncentered = _matched(query, slot, reference.var_names[used], typical, loadings)
    return uncentered.map(lambda rows: rows + shift, len(shift))


def in_reference_space(query: AnnData, reference: AnnData, slot: str) -> Table:
    """Give the query the columns that the reference had in `slot`."""
    key, theirs = slot.removeprefix("obsm/"), read_table(reference, slot)
    if key == slot:
        return _matched(query, slot, reference.var_names, glimpse(theirs), None)
    if key in PCA_KEYS:
        ours, loadings = query.varm.get(LOADINGS[key]), reference.varm.get(LOADINGS[key])
        inherited = key in query.obsm and np.array_equal(ours, loadings)  # both were cut from one object
        if loadings is not None and not inherited:
            return _through_pca(query, reference, key)
        if not inherited:
            raise ValueError(f"The reference's PCA has no loadings in varm[{LOADINGS[key]!r}] to apply to the query.")
    table = read(query, slot).table
    if table.shape[1] != (width := theirs.shape[1]):
        raise ValueError(f"{spelled(slot)} has {table.shape[1]} columns in the query, but {width} in the reference.")
    _check_alike(glimpse(table), glimpse(theirs))
    return table
