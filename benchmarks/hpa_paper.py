"""Remake the tables of Lin, Kluger and Talmon (2021), beside the default method."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import anndata as ad
import numpy as np
import pandas as pd
from scipy.stats import ortho_group
from sklearn.decomposition import PCA

import hypercell as hc
from benchmarks.baselines import alignment as baselines
from benchmarks.tables import publish
from hypercell import geometry

NEIGHBORS = (5, 15, 45)  # the paper reports the best k
DIMENSIONS, SEEDS = (5, 10, 20), range(10)
TRANSPORT_CELLS = 1000  # of each batch, for the dense transport baselines
PAPER = pd.DataFrame.from_dict(
    {
        "breast": (0.525, 0.600, 0.741, 0.703, None, 0.2089, 0.0013),
        "lung": (0.552, 0.532, 0.832, 0.756, None, "0.08 to 0.32", "0.012 to 0.017"),
        "CyTOF 1 baseline": (0.665, 0.902, 0.940, 0.953, 0.833, 0.0638, 0.0012),
        "CyTOF 1 3month": (0.766, 0.827, 0.933, 0.933, 0.696, 0.0598, 0.0006),
        "CyTOF 2 baseline": (0.697, 0.883, 0.933, 0.891, 0.842, 0.0424, 0.0012),
        "CyTOF 2 3month": (0.569, 0.719, 0.845, 0.810, 0.710, 0.0758, 0.0011),
        "digits": (0.314, 0.409, 0.866, None, None, 0.4785, 0.0007),
    },
    orient="index",
    columns=["unaligned", "translate", "HPA", "isometric", "out of sample", "MMD unaligned", "MMD HPA"],
).add_prefix("paper: ")
METHODS = {
    "translate": {"steps": ["translate"]},
    "HPA": {},
    "isometric": {"rotation": "isometric"},
    "default": {"method": "multilevel"},
}
TRANSPORT = {"HOT-F": baselines.hot_f, "HOT-L": baselines.hot_l, "HOT-ME": baselines.hot_me}


def adopted(points: np.ndarray, obs: pd.DataFrame) -> ad.AnnData:
    """Wrap Lorentz coordinates, vouching for their frame."""
    hc.pp.to_lorentz(adata := ad.AnnData(obs=obs, obsm={"X_lorentz": points}))
    return adata


def published(source: np.ndarray, target: np.ndarray, rotation: str) -> np.ndarray:
    """Move `source` on to `target` by the published method."""
    obs = pd.DataFrame({"batch": np.repeat([0, 1], len(source))}).rename(index=str)
    hc.tl.hpa_align(
        adata := adopted(np.vstack([source, target]), obs), "batch", method="published", reference=1, rotation=rotation
    )
    return adata.obsm["X_lorentz_hpa"][: len(source)]


def simulated_pair(noise: str, n_dims: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw wrapped-normal points, and their noisy image under a random Lorentz transformation."""
    origin, unit = geometry.origin(n_dims), n_dims**-0.5

    def near(base: np.ndarray, shape: tuple[int, ...], scale: float = unit) -> np.ndarray:
        return geometry.from_tangent(base, rng.normal(size=shape) * scale)

    x = near(near(origin, (n_dims,)), (100, n_dims), 2 * unit)
    if noise == "boosts":
        y = geometry.translate(origin, near(origin, (100, n_dims), 0.1 * unit), x)
    else:
        y = near(x, (100, n_dims))
    if noise == "tangent noise, scaling":
        about = near(origin, (n_dims,))
        y = geometry.from_tangent(about, rng.uniform(2 / 3, 2) * geometry.to_tangent(about, y))
    turned = geometry.from_space(y[:, 1:] @ ortho_group.rvs(n_dims, random_state=rng))
    return geometry.translate(origin, near(origin, (n_dims,)), turned), x


def simulation() -> pd.DataFrame:
    """Give the mean discrepancy of ten trials, by noise and dimension."""
    methods: dict[str, Callable] = {
        "before": lambda source, _: source,
        "HPA": lambda *pair: published(*pair, "wrapped"),
        "isometric": lambda *pair: published(*pair, "isometric"),
        "PAH": baselines.pah,
        "tangent Procrustes": baselines.tangent_procrustes,
    }
    rng, rows = np.random.default_rng(0), {}
    for noise in ("boosts", "tangent noise", "tangent noise, scaling"):
        for n_dims in (3, 5, 10, 20, 30, 40):
            pairs = [simulated_pair(noise, n_dims, rng) for _ in range(10)]
            rows[noise, n_dims] = {
                name: np.mean([hc.metrics.discrepancy(move(y, x), x) for y, x in pairs])
                for name, move in methods.items()
            }
    return pd.DataFrame(rows).T.rename_axis(["noise", "dimensions"])


def score(adata: ad.AnnData, use_rep: str) -> dict[str, float]:
    """Give the k-NN AUC at the best k if there are labels, and the MMD."""
    areas = (hc.metrics.knn_auc(adata, "label", "batch", n_neighbors=k, use_rep=use_rep) for k in NEIGHBORS)
    return {
        "auc": max(areas) if "label" in adata.obs else np.nan,
        "mmd": hc.metrics.mmd(adata, "batch", use_rep=use_rep),
    }


def embed_apart(task: ad.AnnData, n_comps: int, seed: int) -> ad.AnnData:
    """Embed each batch on its own, by the ranking loss."""
    hc.tl.hyperbolic_embed(apart := task.copy(), n_comps, method="neighbors", per_batch="batch", use_rep="X", rng=seed)
    return apart


def best_dimension(task: ad.AnnData) -> int:
    """Choose the dimension that classifies best within the batches, as the paper does."""

    def within(n_comps: int) -> float:
        cells = adopted((apart := embed_apart(task, n_comps, 0)).obsm["X_lorentz"], apart.obs)
        return np.mean(
            [
                hc.metrics.knn_auc(cells[rows], "label")
                for rows in task.obs.groupby("batch", observed=True).indices.values()
            ]
        )

    return max(DIMENSIONS, key=within) if "label" in task.obs else DIMENSIONS[-1]


def transported(adata: ad.AnnData, move: Callable) -> ad.AnnData:
    """Move a sample of each batch on to one of the largest."""
    largest, *others = sorted(adata.obs.groupby("batch", observed=True).indices.values(), key=len, reverse=True)
    samples = [np.random.default_rng(0).permutation(rows)[:TRANSPORT_CELLS] for rows in (largest, *others)]
    target, *sources = (adata.obsm["X_lorentz"][rows] for rows in samples)
    return adopted(np.vstack([target, *(move(x, target) for x in sources)]), adata.obs.iloc[np.concatenate(samples)])


def out_of_sample(adata: ad.AnnData, method: str) -> dict[str, float]:
    """Fit on a random half of the cells, and score the other half."""
    seen = np.random.default_rng(0).random(adata.n_obs) < 0.5
    hc.tl.hpa_align(adata, "batch", method=method, fit_on=seen)
    return score(adata[~seen], "X_lorentz_hpa")


def experiments(task: ad.AnnData, n_comps: int, seed: int) -> pd.DataFrame:
    """Run every method on one embedding. The slow transport baselines run for the first seed only."""
    hc.settings.progress, hc.settings.n_jobs = False, 1
    warnings.simplefilter("ignore")
    apart = embed_apart(task, n_comps, seed)
    found = {"unaligned": score(adopted(apart.obsm["X_lorentz"], apart.obs), "X_lorentz")}
    for name, options in METHODS.items():
        hc.tl.hpa_align(apart, "batch", **{"method": "published"} | options)
        found[name] = score(apart, "X_lorentz_hpa")
    found |= {"HPA, out of sample": out_of_sample(apart, "published")}
    found |= {"default, out of sample": out_of_sample(apart, "multilevel")}
    found |= {name: score(transported(apart, move), "X_lorentz") for name, move in TRANSPORT.items() if not seed}
    return pd.DataFrame(found)


def summary(runs: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Give each task's median and range over the seeds."""

    def spell(values: pd.Series) -> str | None:
        low, middle, high = (f"{value:.{digits}f}" for value in values.quantile([0, 0.5, 1]))
        return None if not values.count() else middle if values.count() == 1 else f"{middle} ({low} to {high})"

    return runs.groupby("task", sort=False).agg(spell).dropna(how="all").join(PAPER)


def _bulk(cohorts: dict[str, ad.AnnData]) -> ad.AnnData:
    merged = hc.pp.merge_cohorts(cohorts, n_top_genes=200)
    return ad.AnnData(
        PCA(30, random_state=0).fit_transform(merged.X), merged.obs.rename(columns={"er_status": "label"})
    )


def tasks(lung: str | None, digits: str | None) -> dict[str, ad.AnnData]:
    """Load what can be downloaded, and the two files that cannot if they are given."""
    found = {"breast": _bulk(hc.datasets.breast_cancer())}
    if lung:
        studies = (
            pd.read_csv(lung, index_col=0, low_memory=False)
            .rename(index=str)
            .filter(regex=r"^(cohort|Hs\..*)$")
            .groupby("cohort")
        )
        found["lung"] = _bulk({name: ad.AnnData(rows.select_dtypes("number").dropna(axis=1)) for name, rows in studies})
    for patient in (1, 2):
        for time in ("baseline", "3month"):
            found[f"CyTOF {patient} {time}"] = adata = hc.datasets.cytof(patient, time)
            adata.obs["label"] = adata.obs["cell_type"]
    return found | ({"digits": ad.read_h5ad(digits)} if digits else {})


def main() -> None:
    """Write every table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lung", help="a CSV file of samples by UniGene ids, with a column 'cohort'")
    parser.add_argument("--digits", help="an h5ad file of MNIST and USPS components, with obs 'batch' and 'label'")
    hc.settings.progress = False
    publish("hpa_simulation", simulation(), digits=2)
    data = tasks(**vars(parser.parse_args()))
    dimensions = {name: best_dimension(task) for name, task in data.items()}
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        runs = {
            (name, seed): pool.submit(experiments, data[name], dimensions[name], seed)
            for name in data
            for seed in SEEDS
        }
        results = pd.concat({case: run.result() for case, run in runs.items()}, names=["task", "seed", "score"])
    auc, mmd = (summary(results.xs(name, level="score"), digits) for name, digits in (("auc", 2), ("mmd", 4)))
    auc["dimensions"] = auc.index.map(dimensions)
    publish("hpa_auc", auc[["dimensions", "paper: unaligned", "paper: HPA", "unaligned", "HPA", "default"]])
    publish("hpa_mmd", mmd[["paper: MMD unaligned", "paper: MMD HPA", "unaligned", "HPA", "default"]], digits=4)
    publish("hpa_steps", auc[["paper: translate", "translate", "paper: isometric", "isometric", *TRANSPORT]])
    publish("hpa_out_of_sample", auc[["paper: out of sample", "HPA, out of sample", "default, out of sample"]])


if __name__ == "__main__":
    main()
