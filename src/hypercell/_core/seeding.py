"""The seeds of k-means++ (Arthur and Vassilvitskii 2007). Importing this module imports numba."""

from __future__ import annotations

import numpy as np

from hypercell._backend.jit import kernel


@kernel
def spread_out(x: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Pick the first row, and another distinct one for each uniform draw, so that small distant groups get one."""
    norms = (x * x).sum(1)
    negligible = 1e-9 * norms.sum()
    picked = np.zeros(len(draws) + 1, np.int64)
    gaps = np.full(len(x), np.inf)
    for count, draw in enumerate(draws, 1):
        last = picked[count - 1]
        products = x @ x[last]
        for i in range(len(x)):
            gap = norms[i] + norms[last] - 2 * products[i]
            gaps[i] = min(gaps[i], max(gap, 0))
        running = np.cumsum(gaps)
        if running[-1] <= negligible:
            return picked[:count]
        picked[count] = np.searchsorted(running, draw * running[-1])
    return picked
