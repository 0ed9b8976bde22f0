"""Noticing that a result no longer follows from its source. The check reads a few rows, and holds for any subset."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from hypercell import geometry
from hypercell._adata.records import Origin, Record, find_record
from hypercell._adata.slots import lookup, read_table, slot_of, spelled
from hypercell._adata.table import Table, row_hashes

if TYPE_CHECKING:
    from anndata import AnnData

PROBES = 256  # rows, which show a change to 2% of the cells
STRANGERS = 0.01  # share of them that may differ, as rounding changes a few


def _known(origin: Origin, table: Table) -> np.ndarray:
    """Tell which of some rows have a recorded hash."""
    assert origin.hashes is not None
    hashes = row_hashes(table.glimpse(PROBES)) if origin.ceiling is None else table.hashes()
    hashes = hashes[hashes <= (origin.ceiling or np.inf)]
    return origin.hashes[np.searchsorted(origin.hashes[:-1], hashes)] == hashes


def _follows(adata: AnnData, key: str, record: Record, origin: Origin, table: Table) -> bool:
    source = find_record(adata, origin.slot.removeprefix("obsm/"))
    if table.shape[1] != origin.width or adata.n_obs > (origin.n_cells or np.inf):
        return False
    if record.model.row_wise and key in adata.obsm:
        rows, result = table.glimpse_rows(PROBES), read_table(adata, slot_of(key))
        before = geometry.from_space(table.take(rows)[:, 1:]) if source else table.take(rows)
        agree = record.model.explains(before, result.take(rows))
    elif origin.hashes is not None:
        agree = _known(origin, table)
    else:
        return origin.run is None or (source is not None and source.run == origin.run)
    return bool((~agree).sum() <= STRANGERS * len(agree))


def staleness(adata: AnnData, key: str, *, deep: bool = False) -> str | None:
    """Say how a result's source has changed since it was made, if it has; with `deep`, also that source's."""
    record = find_record(adata, key)
    if record is None or record.origin is None or lookup(adata, slot := record.origin.slot) is None:
        return None
    if lookup(adata, slot).shape[1] != record.origin.width and not slot.startswith("obsm/"):
        return None  # variables were dropped, which recomputes nothing
    if not _follows(adata, key, record, record.origin, read_table(adata, slot)):
        return f"{key!r} is stale: {spelled(slot)} has changed, or gained cells, since. Run {record.step} again"
    return staleness(adata, slot.removeprefix("obsm/"), deep=True) if deep and slot.startswith("obsm/") else None


def require_fresh(adata: AnnData, key: str, option: str, *, deep: bool = False) -> None:
    """Refuse a stale result that nobody asked for by name."""
    if problem := staleness(adata, key, deep=deep):
        raise ValueError(f"{problem}, or pass {option}={key!r} to use it as it is.")


def warn_if_stale(adata: AnnData, key: str) -> None:
    """Tell whoever called a plot that it shows a stale result."""
    if problem := staleness(adata, key):
        warnings.warn(f"{problem}.", UserWarning, stacklevel=3)
