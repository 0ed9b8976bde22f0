"""Bringing a query into a reference's input space: its variables, its scaling and its principal components."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hypercell._adata.genes import locate, read_var, spelling_hint
from hypercell._adata.options import listing
from hypercell._adata.reader import PCA_KEYS, read
from hypercell._adata.scaling import JUDGED_CELLS, Scaling, find_scaling, is_centered
from hypercell._adata.slots import lookup, read_table, slot_of, spelled
from hypercell._adata.table import Table, dense
from hypercell._adata.values import MAX_COUNT, are_counts, check_finite

if TYPE_CHECKING:
    from anndata import AnnData

MIN_SHARED = 0.75  # of the reference's variables
MAX_RATIO = 3.0  # by which a typical new cell may be longer or shorter than any of the reference's
MISFIT = 0.01  # share of the scores' variance that loadings may leave unexplained, as rounding and clipping do


def _check_alike(query: np.ndarray, reference: np.ndarray) -> None:
    """Refuse values that plainly went through other steps."""

    def uncentered(x: np.ndarray) -> bool:
        return x.min() == 0 and (x == 0).mean() > 0.05

    length, lengths = np.median(np.linalg.norm(query, axis=1)), np.linalg.norm(reference, axis=1)
    least, usual, most = np.quantile(lengths, [0.002, 0.5, 0.998])
    if are_counts(query) and 1 < query.max() < MAX_COUNT and not are_counts(reference):
        problem = "the query holds raw counts, and the reference does not. Normalise and log it as the reference was"
    elif uncentered(query) and is_centered(reference):
        problem = (
            "the reference was centred, and keeps neither var['mean'] and var['std'] nor logged values in .raw to "
            "repeat that from. Store one of them. Do not scale the query on its own"
        )
    elif uncentered(reference) and is_centered(query):
        problem = "the query was centred, and the reference was not. Pass its logged values"
    elif length > MAX_RATIO * most or (length < least / MAX_RATIO and len(query) >= JUDGED_CELLS):
        problem = f"the query's values are {length / (usual + 1e-300):.2g} times as large. Repeat the reference's steps"
    else:
        return
    raise ValueError(f"Query and reference were not prepared alike: {problem}.")


def _matched(query: AnnData, reference: AnnData, slot: str, used: np.ndarray, loadings: np.ndarray | None) -> Table:
    """Give the query the reference's `used` variables, scaled as those were, and apply `loadings` to them."""
    table, theirs = read_table(query, slot if lookup(query, slot) is not None else "X"), read_table(reference, slot)
    variables, typical = reference.var_names[used], theirs.glimpse()[:, used]
    places = used if reference.var_names.equals(query.var_names) else locate(variables, query.var_names, "The query")
    if (shared := places >= 0).mean() < MIN_SHARED:
        raise ValueError(
            f"The query has only {shared.sum()} of the reference's {len(variables)} variables. "
            + spelling_hint(variables, query.var_names)
        )
    own, wanted = find_scaling(query, table), find_scaling(reference, theirs)
    if own is None and wanted is not None and is_centered(table.glimpse()) and (wanted.mean >= 0).all():
        raise ValueError("The query was scaled, and does not store by what. Pass its logged values.")
    own, wanted, mean = own and own[places], wanted and wanted[used], typical.mean(0)

    def logged(rows: np.ndarray, scaling: Scaling | None) -> np.ndarray:
        return scaling.undo(rows) if scaling else rows

    def convert(block: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            rows = logged(dense(block[:, places]), own)
            rows = np.where(shared, wanted.apply(rows) if wanted else rows, mean)
            return rows if loadings is None else rows @ loadings

    result = table.map(convert, len(used) if loadings is None else loadings.shape[1], in_slabs=True)
    check_finite(result, query.obs_names, f"The query's {spelled(slot)}")
    usual = logged(typical, wanted).round(4) if wanted else typical
    _check_alike(logged(table.glimpse()[:, places], own)[:, shared], usual[:, shared])
    if not shared.all():
        warnings.warn(
            f"The query lacks {(~shared).sum()} of {len(variables)} variables, which take the reference's mean: "
            f"{listing(variables[~shared])}.",
            UserWarning,
            stacklevel=2,
        )
    return result


def _stored_loadings(adata: AnnData, width: int) -> dict[str, np.ndarray]:
    """List what in `.varm` could be loadings. Seurat gives NaN for the genes that it left out."""
    fitting = {key: value for key, value in adata.varm.items() if value.shape[1:2] >= (width,) and value.ndim == 2}
    arrays = {key: value.toarray() if sparse.issparse(value) else np.asarray(value) for key, value in fitting.items()}
    return {key: np.nan_to_num(x[:, :width].astype(float)) for key, x in arrays.items() if x.dtype.kind == "f"}


def _recovered_loadings(adata: AnnData, table: Table, scores: np.ndarray) -> Iterator[np.ndarray]:
    """Offer Xᵀ·scores over the scores' squares, which is what a PCA of these very cells has for loadings."""
    centered = scores - scores.mean(0)
    products = table.total(lambda rows, cells: np.asarray(rows.T @ centered[cells]), np.arange(len(scores)))
    yield (loadings := products / ((centered**2).sum(0) + 1e-300))
    if "highly_variable" in (var := read_var(adata)).columns:
        yield loadings * var["highly_variable"].to_numpy(bool)[:, None]


def _find_pca(reference: AnnData, scores: Table, *, recover: bool) -> tuple[str, np.ndarray, np.ndarray] | None:
    """Find the matrix, loadings and offset that give these scores."""
    for slot in ["X", *(slot_of("X", layer) for layer in reference.layers if layer is not None)]:
        if lookup(reference, slot) is None or not reference.n_vars:
            continue
        table = read_table(reference, slot)
        x, y = table.glimpse(), scores.take(table.glimpse_rows())
        stored = _stored_loadings(reference, scores.shape[1]).values()
        for loadings in _recovered_loadings(reference, table, scores.load()) if recover else stored:
            offsets = y - x @ loadings  # scanpy does not store the means that it subtracts
            if offsets.var(0).sum() <= MISFIT * y.var(0).sum():
                return slot, loadings, offsets.mean(0)
    return None


def _is_own_pca(table: Table) -> bool:
    """Tell whether the columns are centred and uncorrelated, as only a PCA of exactly these cells makes them."""
    if table.lazy or not 1 < table.shape[1] < table.shape[0]:
        return False
    moments = (x := table.load()[:, :5].astype(float)).T @ x
    lengths = np.sqrt(moments.diagonal()) + 1e-300
    skew = np.abs(moments / lengths / lengths[:, None] - np.eye(len(lengths))).max()
    return bool(max(skew, np.abs(x.sum(0) / lengths).max() / np.sqrt(len(x))) < 1e-4)


def in_reference_space(query: AnnData, reference: AnnData, slot: str) -> Table:
    """Give the query the columns that the reference had in `slot`."""
    key, theirs = slot.removeprefix("obsm/"), read_table(reference, slot)
    if key == slot:
        return _matched(query, reference, slot, np.arange(reference.n_vars), None)
    width = theirs.shape[1]
    stored, ours = _stored_loadings(reference, width), _stored_loadings(query, width)
    variances = [np.asarray(adata.uns.get("pca", {}).get("variance", np.nan)) for adata in (query, reference)]
    cut_from_one = key in query.obsm and (
        all(np.array_equal(ours.get(name, []), x) for name, x in stored.items())
        if stored
        else np.array_equal(variances[0], variances[1])
    )
    if not cut_from_one:
        is_pca = key in PCA_KEYS or _is_own_pca(theirs)
        if found := _find_pca(reference, theirs, recover=is_pca and not stored):
            source, loadings, shift = found
            used = np.flatnonzero(loadings.any(1))
            return _matched(query, reference, source, used, loadings[used]).map(lambda rows: rows + shift, width)
        if is_pca or (key in query.obsm and _is_own_pca(read_table(query, slot))):
            raise ValueError(
                f"The reference's values and loadings no longer give its {spelled(slot)}, so its PCA cannot be applied "
                "to the query, and the query's own is unrelated. Restore the values that sc.pp.pca saw and its "
                "loadings in .varm, or run it and the later steps again."
            )
    table = read(query, slot).table
    if table.shape[1] != width:
        raise ValueError(f"{spelled(slot)} has {table.shape[1]} columns in the query, but {width} in the reference.")
    if not cut_from_one:
        _check_alike(table.glimpse(), theirs.glimpse())
    return table
