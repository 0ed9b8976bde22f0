"""Smoothing binned expression over time, by Whittaker's penalty on second differences."""

from __future__ import annotations

import numpy as np

N_BINS = 50  # from the root to the latest tip
SMOOTHING = 15.0  # times a bin's mean number of cells: a kernel about two bins wide, which keeps a brief peak


def smooth(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each bin and gene a smoothed mean and its standard error, from the bins' cell counts and sums."""
    bends = np.diff(np.eye(len(counts)), 2, axis=0)
    smoother = np.linalg.pinv(np.diag(counts) + SMOOTHING * counts.mean() * bends.T @ bends, hermitian=True)
    means = smoother @ sums
    scatter = np.maximum(squares - 2 * means * sums + counts[:, None] * means**2, 0)
    return means, np.sqrt(smoother**2 @ scatter)
