"""Run the CUDA tests, and then time the four tools on the GPU."""

from __future__ import annotations

import argparse
import subprocess
import sys

import pandas as pd
import torch

import hypercell as hc
from benchmarks.scale import WARM_UP, analysed
from benchmarks.tables import publish


def measure(n_cells: int) -> dict[str, float]:
    """Time the public calls, with their transfers to and from the device, and score the results."""
    torch.cuda.reset_peak_memory_stats()
    adata, found = analysed(n_cells)
    return found | {
        "Peak GPU memory, GB": torch.cuda.max_memory_allocated() / 1e9,
        "Mixing": hc.metrics.alignment_report(adata)["mixing_after"].mean(),
        "Branch AUC in the map": hc.metrics.knn_auc(adata, "branch", use_rep="X_poincare"),
        "Prototype homogeneity": hc.metrics.prototype_report(adata, "branch")["homogeneity"],
    }


def main() -> None:
    """Exit with the tests' status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[20_000, 1_000_000])
    sizes = parser.parse_args().cells
    with hc.settings.override(backend="torch", device="cuda", progress=False):
        measure(WARM_UP)
        status = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "cuda"], check=False).returncode
        table = pd.DataFrame({f"{n_cells:,} cells": measure(n_cells) for n_cells in sizes})
    publish("gpu", table.rename_axis(torch.cuda.get_device_name()), digits=2)
    sys.exit(status)


if __name__ == "__main__":
    main()
