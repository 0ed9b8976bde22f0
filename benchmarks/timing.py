"""Time every public function on simulated cells, on both CPU backends and beside its peer, with peak memory."""

from __future__ import annotations

import argparse
import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import matplotlib.pyplot as plt
import pandas as pd
import psutil
from anndata import AnnData
from matplotlib.figure import Figure

import hypercell as hc
from benchmarks import peers
from benchmarks.tables import publish

Step = Callable[[AnnData], object]
WARM_UP = 11_000  # cells: enough to compile every code path, the peers' too


def _query(adata: AnnData) -> AnnData:
    return AnnData(adata.X, adata.obs[[]].assign(batch="new"), adata.var)


STEPS: dict[str, tuple[Step, Step | None]] = {
    "tl.hyperbolic_embed": (hc.tl.hyperbolic_embed, peers.pca),
    "tl.hyperbolic_embed, 10 dimensions": (lambda a: hc.tl.hyperbolic_embed(a, 10, key_added="X_few"), None),
    "tl.hpa_align": (lambda a: hc.tl.hpa_align(a, "batch"), peers.harmony),
    "tl.poincare_map": (hc.tl.poincare_map, None),
    "tl.distr_reduction": (hc.tl.distr_reduction, peers.kmeans),
    "tl.project": (lambda a: hc.tl.project(_query(a), a, labels="branch"), None),
    "tl.recenter": (lambda a: hc.tl.recenter(a, ("branch", "stem")), None),
    "tl.lineage": (lambda a: hc.tl.lineage(a, ("branch", "stem")), None),
    "tl.pseudotime": (hc.tl.pseudotime, None),
    "tl.hierarchy": (hc.tl.hierarchy, None),
    "tl.abundance": (lambda a: hc.tl.abundance(a, "ill", "batch"), None),
    "tl.expression": (lambda a: hc.tl.expression(a, "ill", "batch"), None),
    "tl.align_modalities": (lambda a: hc.tl.align_modalities({"a": a[::2, :30], "b": a[1::2, 20:]}), None),
    "pp.neighbors": (hc.pp.neighbors, peers.pynndescent),
    "pp.arcsinh": (lambda a: hc.pp.arcsinh(AnnData(a.layers["counts"])), None),
    "pp.merge_cohorts": (lambda a: hc.pp.merge_cohorts([a[::2], a[1::2]], batch_key="cohort"), None),
    "pp.to_lorentz": (lambda a: hc.pp.to_lorentz(a, key_added="X_adopted"), None),
    "get.metacells": (lambda a: hc.get.metacells(a, layer="counts"), peers.aggregate),
    "get.markers": (hc.get.markers, None),
    "get.samples": (lambda a: hc.get.samples(a, "batch"), None),
    "get.reference": (lambda a: hc.get.reference(a, "branch"), None),
    "get.trends": (hc.get.trends, None),
    "get.corrected": (hc.get.corrected, None),
    "metrics.alignment_report": (lambda a: hc.metrics.alignment_report(a, label_key="branch"), None),
    "metrics.prototype_report": (lambda a: hc.metrics.prototype_report(a, "branch"), None),
    "metrics.mmd": (lambda a: hc.metrics.mmd(a, "batch"), None),
    "metrics.knn_auc": (lambda a: hc.metrics.knn_auc(a, "branch", "batch"), None),
    "metrics.discrepancy": (lambda a: hc.metrics.discrepancy(a.obsm["X_lorentz"], a.obsm["X_lorentz_hpa"]), None),
    "pl.poincare": (lambda a: hc.pl.poincare(a, "branch", return_fig=True), peers.scatter),
    "pl.abundance": (lambda a: hc.pl.abundance(a, return_fig=True), None),
    "pl.expression": (lambda a: hc.pl.expression(a, return_fig=True), None),
    "pl.markers": (lambda a: hc.pl.markers(a, return_fig=True), None),
    "pl.samples": (lambda a: hc.pl.samples(a, "batch", "ill", return_fig=True), None),
    "pl.composition": (lambda a: hc.pl.composition(a, "batch", "ill", return_fig=True), None),
    "pl.trends": (lambda a: hc.pl.trends(a, ["gene 1", "gene 2"], return_fig=True), None),
    "pl.interactive": (lambda a: hc.pl.interactive(a, "branch"), None),
    "pl.prototypes": (lambda a: hc.pl.prototypes(a, "branch", return_fig=True), None),
    "pl.alignment": (lambda a: hc.pl.alignment(a, label_key="branch", return_fig=True), None),
    "datasets.tree": (lambda a: hc.datasets.tree(a.n_obs), None),
}


def measure(step: Step, adata: AnnData) -> str:
    """Give a step's seconds, a plot's rendering included, and the process's peak memory meanwhile."""
    process, done = psutil.Process(), threading.Event()
    peaks = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    if isinstance(result := step(adata), Figure):
        result.savefig(io.BytesIO(), dpi=150)
        plt.close(result)
    seconds = time.perf_counter() - start
    done.set()
    return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} ({max(peaks) / 1e9:.1f})"


def column(runner: str, sizes: list[int]) -> dict[tuple[int, str], dict[str, str]]:
    """Time one backend, or the peers, at each size."""
    plt.switch_backend("agg")
    hc.settings.backend, hc.settings.device, hc.settings.progress = runner.replace("peer", "numpy"), "cpu", False
    found = {}
    for n_cells in [WARM_UP, *sizes]:
        adata = hc.datasets.tree(n_cells, n_batches=8, depth=5)
        adata.obs["ill"] = adata.obs["batch"].cat.codes % 2 == 1
        if runner == "peer":
            hc.tl.poincare_map(adata)
            hc.tl.distr_reduction(adata)
        steps = {name: pair[runner == "peer"] for name, pair in STEPS.items()}
        found[n_cells, runner] = {name: measure(step, adata) for name, step in steps.items() if step}
    return found


def main() -> None:
    """Run each column in a process of its own, one after another."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--runners", nargs="+", default=["numpy", "torch", "peer"])
    options, found = parser.parse_args(), {}
    for runner in options.runners:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            found |= pool.submit(column, runner, options.cells).result()
    table = pd.DataFrame({f"{n:,} {runner}": found[n, runner] for n in options.cells for runner in options.runners})
    names = [f"`{name}`".replace(", 10 dimensions`", "`, 10 dimensions") for name in STEPS]
    publish("timing", table.reindex(list(STEPS)).set_axis(pd.Index(names, name="Seconds (peak GB)")))


if __name__ == "__main__":
    main()
