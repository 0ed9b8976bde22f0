"""Time the three main jobs beside the fastest peers, in one process, on a real data set."""

from __future__ import annotations

import argparse
import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd

import hypercell as hc
from benchmarks import peers
from benchmarks.tables import publish

WARM_UP = 11_000  # cells: enough to compile every code path, the peers' too
JOBS = {
    "Alignment": (250_000, lambda adata: hc.tl.hpa_align(adata, "batch"), {"Harmony": peers.harmony}),
    "Map": (100_000, hc.tl.poincare_map, {"UMAP": peers.umap, "openTSNE": peers.tsne}),
    "Prototypes": (250_000, hc.tl.distr_reduction, {"faiss k-means": peers.kmeans}),
}


def main() -> None:
    """Write the table. Our time includes the embedding and the neighbour search."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="an h5ad file of 250,000 cells or more, ready to embed, with obs 'batch'")
    cells, rows, hc.settings.progress = ad.read_h5ad(parser.parse_args().file), {}, False
    warnings.simplefilter("ignore")
    for job, (size, ours, theirs) in JOBS.items():
        for n_cells in (WARM_UP, size):
            adata, seconds = cells[np.random.default_rng(0).permutation(cells.n_obs)[:n_cells]].copy(), {}
            steps = {"embed": lambda adata: hc.tl.hyperbolic_embed(adata, use_rep="X"), "ours": ours} | theirs
            for name, step in steps.items():
                if name != "openTSNE" or n_cells == size:  # which compiles nothing
                    start = time.perf_counter()
                    step(adata)
                    seconds[name] = time.perf_counter() - start
        for peer in theirs:
            rows[job, f"{size:,}", peer] = {
                "hypercell, s": seconds["embed"] + seconds["ours"],
                "Peer, s": seconds[peer],
            }
    publish("race", pd.DataFrame(rows).T.rename_axis(["Job", "Cells", "Peer"]), digits=2)


if __name__ == "__main__":
    main()
