"""Noticing that a result no longer follows from its source. The check holds for any subset of the cells."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.genes import locate
from hypercell._adata.records import ALIGNMENT, Origin, Record, find_record
from hypercell._adata.slots import lookup, read_table, slot_of, spelled
from hypercell._adata.table import Table, row_hashes

if TYPE_CHECKING:
    from anndata import AnnData

PROBES = 256  # rows on which a stored model is tried


def _strangers(origin: Origin, table: Table) -> np.ndarray:
    """List rows that have no recorded hash. Of a matrix that is not in memory, only a few are read."""
    assert origin.hashes is not None
    if table.in_memory or origin.ceiling is not None:
        rows = np.arange(table.shape[0])
        hashes = table.hashes()
    else:
        rows = table.glimpse_rows(PROBES)
        hashes = row_hashes(table.glimpse(PROBES))
    if np.array_equal(np.sort(hashes), origin.hashes):
        return rows[:0]
    return rows[~np.isin(hashes, origin.hashes) & (hashes <= (origin.ceiling or np.inf))]


def _follows(adata: AnnData, key: str, record: Record, origin: Origin, table: Table) -> bool:
    source = find_record(adata, origin.slot.removeprefix("obsm/"))
    if table.shape[1] != origin.width or adata.n_obs > (origin.n_cells or np.inf):
        return False
    strangers = np.zeros(0, int) if origin.hashes is None else _strangers(origin, table)
    if record.model.row_wise and key in adata.obsm:  # a changed hash may be mere rounding, which the model can tell
        spread = np.arange(0, adata.n_obs, adata.n_obs // PROBES + 1) if table.in_memory else table.glimpse_rows(PROBES)
        rows = np.union1d(spread, strangers[:: len(strangers) // PROBES + 1])
        before = geometry.from_space(table.take(rows)[:, 1:]) if source else table.take(rows)
        return bool(record.model.explains(before, read_table(adata, slot_of(key)).take(rows)).all())
    return not len(strangers) and (origin.run is None or (source is not None and source.run == origin.run))


def _changed(adata: AnnData, key: str) -> str | None:
    """Say so if a result's own source has changed since it was made."""
    record = find_record(adata, key)
    if record is None or record.origin is None or lookup(adata, slot := record.origin.slot) is None:
        return None
    columns = None
    if "mask_var" in record.params:
        columns = locate(pd.Index(record.params["mask_var"]), adata.var_names, "The data")
    width = lookup(adata, slot).shape[1] if columns is None else (columns >= 0).sum()
    if width != record.origin.width and not slot.startswith("obsm/"):
        return None  # variables were dropped, which recomputes nothing
    table = read_table(adata, slot)
    if _follows(adata, key, record, record.origin, table if columns is None else table.columns(columns)):
        return None
    return f"{key!r} is stale: {spelled(slot)} has changed, or gained cells, since. Run {record.step} again"


def _overtaken(adata: AnnData, key: str) -> str | None:
    """Say so if a result's source is stale itself, or has been aligned since."""
    record = find_record(adata, key)
    if record and "tree_run" in record.params and (tree := find_record(adata, record.params["key"])):
        rebuilt = f"{key!r} is stale: {record.params['key']!r} was made anew since. Run {record.step} again"
        return rebuilt if tree.run != record.params["tree_run"] else staleness(adata, record.params["key"])
    if record is None or record.origin is None:
        return None
    if record.origin.unaligned and ALIGNMENT in adata.obsm:
        return f"{key!r} is stale: it was made before the alignment. Run {record.step} again"
    mapping, _, source = record.origin.slot.partition("/")
    return staleness(adata, source) if mapping == "obsm" else None


def staleness(adata: AnnData, key: str) -> str | None:
    """Say what has changed since a result was made, however far up, if anything has."""
    return _changed(adata, key) or _overtaken(adata, key)


def require_fresh(adata: AnnData, key: str, option: str, *, deep: bool = False) -> None:
    """Refuse a stale result that nobody asked for by name. Unless `deep`, a change further up is only warned of."""
    if problem := staleness(adata, key) if deep else _changed(adata, key):
        raise ValueError(f"{problem}, or pass {option}={key!r} to use it as it is.")
    if not deep and (problem := _overtaken(adata, key)):
        warnings.warn(f"{problem}.", UserWarning, stacklevel=4)


def warn_if_stale(adata: AnnData, *keys: str, stacklevel: int = 3) -> None:
    """Tell whoever called a plot that it shows a stale result."""
    if problem := next(filter(None, (staleness(adata, key) for key in keys)), None):
        warnings.warn(f"{problem}.", UserWarning, stacklevel=stacklevel)
