"""Telling what kind of values a matrix holds."""

from __future__ import annotations

import numpy as np
import pandas as pd

from hypercell._adata.table import Table
from hypercell._core.sampling import inliers

MAX_COUNT = 1e5  # larger whole numbers are what scaling by 1e6 makes of any float32
MAX_LOG = 21.0  # log2 of two million: no logged count or intensity is larger
HEAVY_TAIL = 8.0  # (q99.5 − q25) / (q75 − q25) is about 3 for transformed markers, and over 12 for raw ones


def check_finite(table: Table, cells: pd.Index, name: str) -> None:
    """Refuse NaN and infinity."""
    if len(bad := np.flatnonzero(~np.isfinite(table.key))):
        raise ValueError(
            f"{name} has NaN or infinity in {len(bad)} cell(s), first in {cells[bad[0]]!r}. Remove or fill them."
        )


def on_hyperboloid(x: np.ndarray, tolerance: float = 2e-3) -> bool:
    """Tell whether rows are Lorentz coordinates; by default, even ones that were saved in half precision."""
    return x.shape[1] > 1 and np.allclose(x[:, 0], np.sqrt(1 + np.vecdot(x[:, 1:], x[:, 1:])), rtol=tolerance, atol=0)


def are_counts(values: np.ndarray) -> bool:
    """Tell whether all values are whole and not negative."""
    return bool(np.isfinite(values).all() and (values >= 0).all() and (values == np.rint(values)).all())


def _heavy_tailed(x: np.ndarray) -> bool:
    x = x[inliers(x)]
    signal = (x - x.min(0))[x > x.min(0)]
    low, high, tail = np.quantile(signal, [0.25, 0.75, 0.995]) if len(signal) > 100 else (0, 0, 0)
    return bool(tail - low > HEAVY_TAIL * (high - low))


def looks_logged(x: np.ndarray) -> bool:
    """Tell whether rows have been through a logarithm or an arcsinh."""
    return bool(np.abs(x).max() < MAX_LOG) and not are_counts(x) and not _heavy_tailed(x)


def check_transformed(x: np.ndarray, variables: pd.Index) -> None:
    """Refuse rows of `.X` that look as the instrument wrote them."""
    anyway = "or pass use_rep='X' to use the values as they are."
    if clocks := [name for name in variables if str(name).strip().lower() == "time"]:
        raise ValueError(
            f".X has the channel {clocks[0]!r}. Keep only markers, as in adata[:, markers].copy(), {anyway}"
        )
    if are_counts(x) and x.max() < MAX_COUNT:
        raise ValueError(
            f".X looks like raw counts. Run sc.pp.normalize_total and sc.pp.log1p, or pp.arcsinh, {anyway}"
        )
    if _heavy_tailed(x):
        raise ValueError(f".X looks like untransformed intensities. Run pp.arcsinh or sc.pp.log1p, {anyway}")
