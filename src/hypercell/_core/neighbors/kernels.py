"""The search's inner loop."""

from __future__ import annotations

import numpy as np

from hypercell._backend.jit import kernel

RUN = 32  # scores are screened this many at a time, which vectorises


@kernel
def keep_least(best: np.ndarray, found: np.ndarray, rows: np.ndarray, scores: np.ndarray, first: int) -> None:
    """Insert `scores`, whose columns are numbered from `first`, into the sorted `rows` of `best` and `found`."""
    last = best.shape[1] - 1
    for r in range(len(rows)):
        least, index, row = best[rows[r]], found[rows[r]], scores[r]
        for start in range(0, len(row), RUN):
            run, worst, hits = row[start : start + RUN], least[last], 0
            for j in range(len(run)):
                hits += run[j] < worst
            for j in range(len(run) if hits else 0):
                if run[j] < least[last]:
                    place = last
                    while place > 0 and least[place - 1] > run[j]:
                        least[place], index[place] = least[place - 1], index[place - 1]
                        place -= 1
                    least[place], index[place] = run[j], first + start + j
