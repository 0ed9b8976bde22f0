"""Telling what kind of values a matrix holds."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._adata.table import Table
from hypercell._core.sampling import inliers

MAX_COUNT = 1e5  # larger whole numbers are what scaling by 1e6 makes of any float32
MAX_LOG = 21.0  # log2 of two million: no logged count or intensity is larger
HEAVY_TAIL = 28.0  # in quartiles: raw flow and mass cytometry files have 32 or more, and most transformed ones under 24
CENTERED = 0.45  # principal components have about half of their values below zero, and compensated flow data a quarter


def check_finite(table: Table, cells: pd.Index, name: str) -> None:
    """Refuse NaN and infinity."""
    if len(bad := np.flatnonzero(~np.isfinite(table.key))):
        raise ValueError(
            f"{name} has NaN or infinity in {len(bad)} cell(s), first in {cells[bad[0]]!r}. Remove or fill them."
        )


def on_hyperboloid(x: np.ndarray, tolerance: float = 2e-3) -> bool:
    """Tell whether rows are Lorentz coordinates; by default, even ones that were saved in half precision."""
    space = x[:, 1:]
    time = np.sqrt(1 + np.vecdot(space, space))
    return x.shape[1] > 1 and np.allclose(x[:, 0], time, rtol=tolerance, atol=0)


def are_counts(values: np.ndarray) -> bool:
    """Tell whether all values are whole and not negative."""
    return bool(np.isfinite(values).all() and (values >= 0).all() and (values == np.rint(values)).all())


def log_normalized(counts: Any, depth: float, columns: np.ndarray | None = None) -> sparse.csr_array:
    """Scale each row of `counts` to the total `depth` and take log(1 + x), keeping all columns or only `columns`."""
    counts = sparse.csr_array(counts, dtype=float)
    scales = depth / np.maximum(counts.sum(1), 1)
    kept = counts if columns is None else counts[:, columns]
    logs = np.log1p(kept.data * np.repeat(scales, np.diff(kept.indptr)))
    return sparse.csr_array((logs, kept.indices, kept.indptr), kept.shape)


def _heavy_tailed(x: np.ndarray) -> bool:
    """Tell whether many columns have a far longer tail above than below, as intensities do in any unit."""
    excesses = []
    for column in x[inliers(x)].T:
        if len(signal := column[column > column.min()]) >= 20:  # the least value may be a pile of zeros
            bottom, low, middle, top = np.quantile(signal, [0.001, 0.25, 0.5, 0.999])
            excesses += [(top - 2 * middle + bottom) / (middle - low)] if middle > low else []
    return bool(excesses and np.quantile(excesses, 0.75) > HEAVY_TAIL and (x < 0).mean() < CENTERED)


def _clocks(x: np.ndarray, var: pd.DataFrame) -> np.ndarray:
    """Mark the channels that are called Time, or that only ever rise from one event to the next in a file."""
    names = [var.index, *(var[key] for key in ("channel", "$PnN", "pnn") if key in var.columns)]
    named = np.any([[bool(re.search(r"(?i)(^|[^a-z])time($|[^a-z])", str(n))) for n in some] for some in names], axis=0)
    rises = (np.diff(x, axis=0) > 0).sum(0)
    falls = (np.diff(x, axis=0) < 0).sum(0)
    return named | (rises > 20 * (falls + 1))


def looks_logged(x: np.ndarray) -> bool:
    """Tell whether rows have been through a logarithm or an arcsinh."""
    return bool(np.abs(x).max() < MAX_LOG) and not are_counts(x) and not _heavy_tailed(x)


def look_raw(x: np.ndarray) -> bool:
    """Tell whether rows are counts or intensities. Whole numbers that are spread evenly, as ranks are, are not."""
    if are_counts(x):
        return bool(x.max() > 10 * max(x.mean(), 1))
    return x.max() > MAX_LOG and _heavy_tailed(x[:, :: x.shape[1] // 200 + 1])


def check_transformed(x: np.ndarray, var: pd.DataFrame) -> None:
    """Refuse rows of `.X` that look as the instrument wrote them."""
    anyway = "or pass use_rep='X' to use the values as they are."
    if len(clocks := var.index[_clocks(x, var)]):
        raise ValueError(
            f".X has the channel {clocks[0]!r}, a clock. Keep only markers, as in adata[:, markers].copy(), {anyway}"
        )
    if are_counts(x) and x.max() < MAX_COUNT:
        raise ValueError(
            f".X looks like raw counts. Run sc.pp.normalize_total and sc.pp.log1p, or pp.arcsinh, {anyway}"
        )
    # A marker that few cells have keeps a heavy tail after an arcsinh, but no transformed value is above MAX_LOG.
    if x.max() > MAX_LOG and _heavy_tailed(x):
        raise ValueError(f".X looks like untransformed intensities. Run pp.arcsinh or sc.pp.log1p, {anyway}")
