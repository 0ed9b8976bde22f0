"""Compare Distributional Reduction with its two steps taken in turn, as Van Assel et al. (2024) do."""

from __future__ import annotations

import argparse
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import matplotlib.pyplot as plt
import pandas as pd

import hypercell as hc
from benchmarks.baselines.reduction import cluster_then_reduce, reduce_then_cluster
from benchmarks.tables import FOLDER, publish
from hypercell._core.reduce import solver

COUNTS, SEEDS = (10, 20, 50, 100, 200), range(2)
SCORES = ["homogeneity", "silhouette", "nmi"]
VARIANTS = {
    "DistR's start alone": {"MAX_ROUNDS": -1},
    "DistR to the end": {"TOLERANCE": 0},
    "DistR": {"TOLERANCE": solver.TOLERANCE},
}
BASELINES = {"reduce, then cluster": reduce_then_cluster, "cluster, then reduce": cluster_then_reduce}


def compare(adata: ad.AnnData, n_prototypes: int, seed: int) -> pd.DataFrame:
    """Score the three methods. The baselines' results take the place of DistR's, so that one report scores all."""
    found = {}
    for name, change in VARIANTS.items():
        with patch.multiple(solver, **change):
            hc.tl.distr_reduction(adata, n_prototypes, use_rep="X", rng=seed)
        found[name] = hc.metrics.prototype_report(adata, "label")
        found[name]["objective"] = adata.uns["prototype"]["objective"][-1]
    for name, method in BASELINES.items():
        assignment, adata.uns["prototype"]["positions"] = method(adata.X, n_prototypes, seed)
        adata.obs["prototype"] = pd.Categorical(assignment.astype(str))
        found[name] = hc.metrics.prototype_report(adata, "label")
    return pd.DataFrame(found).T[[*SCORES, "objective"]]


def main() -> None:
    """Write the figure and the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="more h5ad files, with components in .X and obs 'label'")
    hc.settings.progress = False
    data = {"snareseq": hc.datasets.snareseq()} | {path.stem: ad.read_h5ad(path) for path in parser.parse_args().files}
    data["snareseq"].obs["label"] = data["snareseq"].obs["cell_type"]
    runs = {(name, m, seed): compare(adata, m, seed) for name, adata in data.items() for m in COUNTS for seed in SEEDS}
    results = pd.concat(runs, names=["data", "prototypes", "seed", "method"])
    publish("distr", results.groupby(["data", "method"], sort=False).mean())

    shape = {"figsize": (2.7 * len(data), 7), "layout": "constrained", "sharex": True, "squeeze": False}
    figure, grid = plt.subplots(len(SCORES), len(data), **shape)
    for row, score in zip(grid, SCORES, strict=True):
        for ax, name in zip(row, data, strict=True):
            means = (
                results[score]
                .xs(name)
                .groupby(["prototypes", "method"])
                .mean()
                .unstack()
                .drop(columns="DistR to the end")
            )
            means.plot(ax=ax, marker="o", logx=True, legend=False, title=name if score == SCORES[0] else None)
            ax.set_xticks(COUNTS, map(str, COUNTS))
        row[0].set_ylabel(score)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(FOLDER / "distr.png", dpi=90)


if __name__ == "__main__":
    main()
