"""Time the four tools on up to a million cells, on one thread and on all."""

from __future__ import annotations

import os
import time

import pandas as pd
from anndata import AnnData

import hypercell as hc
from benchmarks.tables import publish

WARM_UP = 50_000  # cells: enough to take every code path
TOOLS = {
    "hyperbolic_embed": hc.tl.hyperbolic_embed,
    "hpa_align": lambda adata: hc.tl.hpa_align(adata, "batch"),
    "poincare_map": hc.tl.poincare_map,
    "distr_reduction": hc.tl.distr_reduction,
}


def analysed(n_cells: int) -> tuple[AnnData, dict[str, float]]:
    """Run the public calls on simulated cells, and give each one's seconds."""
    adata, seconds = hc.datasets.tree(n_cells, n_batches=8, depth=5), {}
    for name, tool in TOOLS.items():
        start = time.perf_counter()
        tool(adata)
        seconds[f"`{name}`, s"] = time.perf_counter() - start
    return adata, seconds | {"All four, s": sum(seconds.values())}


def main() -> None:
    """Write the table."""
    hc.settings.progress, cores, rows = False, os.cpu_count(), {}
    analysed(WARM_UP)
    for n_cells, n_jobs in ((20_000, cores), (200_000, 1), (200_000, cores), (1_000_000, cores)):
        with hc.settings.override(n_jobs=n_jobs):
            rows[f"{n_cells:,}", str(n_jobs)] = analysed(n_cells)[1]
    publish("scale", pd.DataFrame(rows).T.rename_axis(["Cells", "Threads"]), digits=2)


if __name__ == "__main__":
    main()
