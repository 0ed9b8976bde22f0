"""Finding out how a matrix was scaled, gene by gene, from what the object stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hypercell._adata.genes import locate, read_var
from hypercell._adata.slots import read_table
from hypercell._adata.table import Table
from hypercell._adata.values import are_counts

if TYPE_CHECKING:
    from anndata import AnnData

CENTERED = 0.25  # logged values are seldom negative, and centred ones more often than this
JUDGED_CELLS = 30  # fewer do not show whether genes have a deviation of 1


def is_centered(x: np.ndarray) -> bool:
    """Tell whether many values are negative, by more than rounding."""
    return bool((x < -0.02 * np.abs(x).mean()).mean() > CENTERED)


@dataclass(frozen=True)
class Scaling:
    """x ↦ clip((x − mean) / std, ±limit), as `sc.pp.scale` does."""

    mean: np.ndarray
    std: np.ndarray
    limit: float = np.inf

    def __getitem__(self, genes: np.ndarray) -> Scaling:
        return Scaling(self.mean[genes], self.std[genes], self.limit)

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Scale rows. Infinities are not clipped, so that they are still refused."""
        scaled = (x - self.mean) / self.std
        return np.where(np.isinf(x), x, scaled.clip(-self.limit, self.limit)) if self.limit < np.inf else scaled

    def undo(self, x: np.ndarray) -> np.ndarray:
        """Give scaled rows their values back. A gene that was constant has an infinite `std`."""
        return x * np.where(np.isfinite(self.std), self.std, 0) + self.mean


def _from_raw(adata: AnnData, table: Table, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Compare with the logged values in `.raw`, which is all that Seurat, an old scanpy or `regress_out` leave."""
    if adata.raw is None or ((places := locate(adata.var_names, adata.raw.var_names, ".raw")) < 0).any():
        return None
    raw = read_table(adata, "raw").take(table.glimpse_rows()[: len(x)], places)
    if is_centered(raw) or are_counts(raw):
        return None
    free = x < x.max()  # of the clipping
    gaps, raw_gaps = ((v - np.mean(v, 0, where=free)) * free for v in (x, raw))
    slopes = np.vecdot(gaps.T, raw_gaps.T) / (np.vecdot(gaps.T, gaps.T) + 1e-300)
    std = np.where(slopes > 1e-6, slopes, np.inf)
    return np.mean(raw - slopes * x, 0, where=free), std


def find_scaling(adata: AnnData, table: Table) -> Scaling | None:
    """Give the scaling that a matrix of the variables went through, if it did and there is a trace of it."""
    x, var, found = table.glimpse(), read_var(adata), None
    stored = {"mean", "std"} <= set(var.columns) and np.isfinite(var[["mean", "std"]].to_numpy(float)).all()
    if stored:
        mean, std = var["mean"].to_numpy(float), var["std"].to_numpy(float)
        std, spread = np.where(std > 0, std, 1), x.std(0)
        if is_centered(x):
            found = mean, std
        elif len(x) >= JUDGED_CELLS and (varied := spread > 0).any():  # perhaps with zero_center=False
            as_scaled, as_is = (np.median(np.abs(np.log((spread / unit)[varied]))) for unit in (1, std))
            found = (0 * mean, std) if as_scaled < as_is / 2 else None
    if is_centered(x) and (not stored or np.abs(mean / std).max() < 1e-3):
        found = _from_raw(adata, table, x) or found
    if found is None:
        return None
    clipped = (x == x.max()).any(0).sum() > 1  # several genes end at one value
    return Scaling(*found, x.max() if clipped else np.inf)
