"""Measure the error rate and the power of the test of abundance, and the time that a cohort study takes."""

from __future__ import annotations

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse, stats

import hypercell as hc
from benchmarks.tables import publish, side_by_side
from benchmarks.timing import Step, measure

LEVEL, N_NULL, N_PLANTED, N_POPULATIONS = 0.05, 500, 200, 15


class Design(NamedTuple):
    """For each of two groups: its samples, their cells, and the standard deviation of log abundance between them."""

    samples: tuple[int, int]
    cells: tuple[int, int] = (1000, 1000)
    spread: tuple[float, float] = (0.3, 0.3)


DESIGNS = {
    "6 and 6 samples": Design((6, 6)),
    "3 and 3": Design((3, 3)),
    "2 and 2": Design((2, 2)),
    "12 of 3,000 cells and 4 of 200": Design((12, 4), cells=(3000, 200)),
    "6 of 2,000 cells and 6 of 60": Design((6, 6), cells=(2000, 60)),
    "15 alike and 5 variable": Design((15, 5), spread=(0.2, 0.6)),
}


def simulate(design: Design, fold_change: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Give counts of shape (samples, populations), and a mask of the second group, in which population 0 changes."""
    group = np.repeat([0, 1], design.samples)
    shares = np.r_[0.07, 0.93 * rng.dirichlet(np.ones(N_POPULATIONS - 1))]
    spreads = np.outer(np.take(design.spread, group), rng.lognormal(0, 0.25, N_POPULATIONS))
    rates = shares * rng.lognormal(0, spreads)
    rates[group == 1, 0] *= fold_change
    return rng.multinomial(np.take(design.cells, group), rates / rates.sum(1, keepdims=True)), group == 1


def calls(counts: np.ndarray, is_case: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the populations that each method calls changed."""
    sample, label = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), N_POPULATIONS)
    obs = pd.DataFrame({"sample": sample, "label": label, "case": is_case[sample]}, np.arange(len(sample)).astype(str))
    hc.tl.abundance(adata := AnnData(obs=obs), "case", "sample", groupby="label")
    ours = np.bincount(label, adata.obs["abundance_fdr"] < LEVEL, N_POPULATIONS) > 0

    logs = np.log(counts + 0.5)
    logs -= logs.mean(1, keepdims=True)
    cases, controls = logs[is_case], logs[~is_case]
    df, prior_df = len(logs) - 2, 4
    variance = (len(cases) * cases.var(0) + len(controls) * controls.var(0)) / df
    variance = (df * variance + prior_df * variance.mean()) / (df + prior_df)
    t = (cases.mean(0) - controls.mean(0)) / np.sqrt(variance * (1 / len(cases) + 1 / len(controls)))
    p_values = {
        "moderated": 2 * stats.t.sf(np.abs(t), df + prior_df),
        "Welch": np.nan_to_num(stats.ttest_ind(cases, controls, equal_var=False).pvalue, nan=1),
    }
    return {"hypercell": ours} | {name: stats.false_discovery_control(p) < LEVEL for name, p in p_values.items()}


def errors() -> None:
    """Write the table of false calls and of power, by design."""
    rng, found = np.random.default_rng(0), {}
    for name, design in DESIGNS.items():
        null = pd.DataFrame(calls(*simulate(design, 1, rng)) for _ in range(N_NULL))
        planted = pd.DataFrame(calls(*simulate(design, 3 ** (-1) ** turn, rng)) for turn in range(N_PLANTED))
        scores = pd.DataFrame({"False": null.map(np.any).mean(), "Found": planted.map(lambda called: called[0]).mean()})
        found[name] = dict(scores.iterrows())
    publish("errors", side_by_side(found, {"all": found.keys()}))


def _with_samples(adata: AnnData, n_samples: int) -> AnnData:
    sample = np.random.default_rng(0).integers(n_samples, size=adata.n_obs)
    adata.obs = adata.obs.assign(sample=pd.Categorical(sample).rename_categories(str), ill=sample % 2 == 1)
    return adata


def _pydeseq2(adata: AnnData) -> None:
    from pydeseq2.dds import DeseqDataSet

    sums = sc.get.aggregate(adata[adata.obs["type"] == "0"], ["sample", "ill"], "sum")
    DeseqDataSet(adata=AnnData(sums.layers["sum"].astype(int), obs=sums.obs), design="~ill", quiet=True).deseq2()


def cohort() -> None:
    """Write the table of times. Each call is made twice, and the second is timed."""
    rng = np.random.default_rng(0)
    counts = _with_samples(AnnData(sparse.csr_matrix(rng.poisson(0.3, (50_000, 2000)), dtype=np.float32)), 20)
    counts.obs["type"] = pd.Categorical(rng.integers(20, size=counts.n_obs)).rename_categories(str)
    gene_steps: dict[str, Step] = {
        "`tl.expression`": lambda adata: hc.tl.expression(adata, "ill", "sample", groupby="type"),
        "PyDESeq2": _pydeseq2,
    }
    found = {
        f"50,000 cells by 2,000 genes: {name}": [measure(step, counts) for _ in range(2)][1]
        for name, step in gene_steps.items()
    }

    del counts
    cells = _with_samples(hc.datasets.tree(1_000_000, depth=5), 200)
    del cells.layers["counts"]
    hc.tl.hyperbolic_embed(cells)
    steps: dict[str, Step] = {
        "`tl.hierarchy`": hc.tl.hierarchy,
        "`tl.abundance`": lambda adata: hc.tl.abundance(adata, "ill", "sample"),
        "`tl.expression`": lambda adata: hc.tl.expression(adata, "ill", "sample"),
        "`get.samples`": lambda adata: hc.get.samples(adata, "sample"),
    }
    found |= {f"A million cells: {name}": [measure(step, cells) for _ in range(2)][1] for name, step in steps.items()}
    publish("cohort", pd.DataFrame({"Seconds (peak GB)": found}).rename_axis("Call"))


def main() -> None:
    """Write the tables that are asked for, or both."""
    tables = {job.__name__: job for job in (errors, cohort)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    hc.settings.progress = False
    warnings.simplefilter("ignore")
    for name in parser.parse_args().tables:
        tables[name]()


if __name__ == "__main__":
    main()
