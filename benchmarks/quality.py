"""Score the tools beside their strongest peers, and beside themselves in flat space."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from scipy.stats import spearmanr, zscore
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_mutual_info_score, roc_auc_score

import hypercell as hc
from benchmarks import peers, scores
from benchmarks.tables import FOLDER, publish, side_by_side
from hypercell._core.layout import maps, starts

MAX_CELLS = 10_000
NOT_CELLS = ("breast", "breast_3cohorts", "digits", "coil20", "myeloid")  # bulk tumours, images and a simulation
MAPS_UNTUNED = ("cell_lines", "cytof_p1_bt", "pbmc_cite_asap")
PROTOTYPES_UNTUNED = ("endocrinogenesis", "pbmc_sorted", "snare_cortex", "pbmc_hao")
PICTURED = ("endocrinogenesis", "pbmc_sorted", "snare_cortex")
SHRINK = 0.3  # a map this much smaller lies where the disk is nearly flat


def load(folder: Path, *, batched: bool, also: tuple[str, ...] = ()) -> Iterator[tuple[str, ad.AnnData]]:
    """Read the data sets that have batches, or those that do not, and embed a sample of each."""
    for path in sorted(folder.glob("*.h5ad")):
        adata = ad.read_h5ad(path)
        if ("batch" in adata.obs) == batched or path.stem in also:
            adata = adata[np.random.default_rng(1).permutation(adata.n_obs)[:MAX_CELLS]].copy()
            hc.tl.hyperbolic_embed(adata, use_rep="X")
            yield path.stem, adata


def aligned(adata: ad.AnnData) -> dict[str, str]:
    """Align in every way, and name the results' keys."""
    adata.obsm["harmony"] = peers.harmony(adata)
    for key, curvature in (("X_flat", -1e-4), ("X_curved", "auto")):
        hc.tl.hyperbolic_embed(adata, use_rep="X", curvature=curvature)
        hc.tl.hpa_align(adata, "batch", key_added=key)
    return {"hypercell": "X_curved", "flat": "X_flat", "Harmony": "harmony", "uncorrected": "X"}


def alignment(folder: Path) -> None:
    """Score whole data sets, single cells apart from the rest."""
    found = {
        name: {method: scores.alignment(adata, key) for method, key in aligned(adata).items()}
        for name, adata in load(folder, batched=True)
    }
    publish("alignment", side_by_side(found, {"single cells": found.keys() - set(NOT_CELLS)}))


def harm(folder: Path) -> None:
    """Make half of a type a batch of its own, with no batch effect, and see whether it stays among that type."""
    found = {}
    for name, adata in load(folder, batched=False):
        if name in NOT_CELLS or len(kinds := adata.obs["label"].value_counts().loc[lambda n: n >= 120].index[:3]) == 0:
            continue
        rows, label = [], adata.obs["label"].to_numpy()
        for kind in kinds:
            adata.obs["batch"] = chosen = (label == kind) & (np.arange(adata.n_obs) % 2 == 0)
            hc.tl.hpa_align(adata, "batch")
            results = {
                "hypercell": adata.obsm["X_lorentz_hpa"][:, 1:],
                "Harmony": peers.harmony(adata),
                "unmoved": adata.X,
            }
            rows.append(
                {m: (label[scores.neighbors(x, np.flatnonzero(chosen))] == kind).mean() for m, x in results.items()}
            )
        found[name] = {m: pd.Series({"own type": share}) for m, share in pd.DataFrame(rows).mean().items()}
    publish("harm", side_by_side(found, {"all": found.keys()}))


def query(folder: Path) -> None:
    """Project a real batch on to the others, from which its second commonest type is removed."""
    found = {}
    for name, adata in load(folder, batched=True):
        if name in NOT_CELLS or adata.obs["label"].nunique() < 4:
            continue
        adata = ad.AnnData(adata.X, adata.obs)[adata.obs["label"].notna()]
        own = adata.obs["batch"] == adata.obs["batch"].value_counts().index[1]
        removed = adata.obs["label"][own].value_counts().index[1]
        new, reference = adata[own].copy(), adata[~own & (adata.obs["label"] != removed)].copy()
        hc.tl.hyperbolic_embed(reference, use_rep="X")
        hc.tl.hpa_align(reference, "batch")
        hc.tl.project(new, reference, labels="label")
        obs, novel = new.obs, new.obs["label"] == removed
        right = obs["label_predicted"].astype(str) == obs["label"].astype(str)
        found[name] = {
            "others right": right[~novel].mean(),
            "right at confidence 0.85 to 0.95": right[~novel & obs["label_confidence"].between(0.85, 0.95)].mean(),
            "removed type unlabelled": obs["label_predicted"][novel].isna().mean(),
            "novelty AUC": roc_auc_score(novel, obs["novelty"]),
        }
    publish("query", pd.DataFrame(found).T.rename_axis("data"), digits=2)


def embedding(folder: Path) -> None:
    """Compare the neighbours kept in five dimensions, curved and flat."""
    found = {}
    for name, adata in load(folder, batched=False):
        rows, found[name] = np.arange(min(adata.n_obs, 1000)), {}
        for method, curvature in (("hypercell", "auto"), ("flat", -1e-4)):
            hc.tl.hyperbolic_embed(adata, 5, use_rep="X", curvature=curvature)
            near = hc.geometry.pairwise_distance((z := adata.obsm["X_lorentz"])[rows], z).argsort(1)[
                :, 1 : scores.K + 1
            ]
            kept = (scores.neighbors(adata.X, rows)[:, :, None] == near[:, None]).any(2).mean()
            found[name][method] = pd.Series({"neighbours kept": kept})
    publish("embedding", side_by_side(found, {"single cells": found.keys() - set(NOT_CELLS)}))


def flat_map(adata: ad.AnnData) -> np.ndarray:
    """Draw the same map in a part of the disk so small that it is flat."""
    start, end = (tension / SHRINK for tension in maps.FREE.tension)
    smaller = {
        "WIDTH": maps.WIDTH * SHRINK,
        "FREE": replace(maps.FREE, tension=(start, end)),
    }
    with patch.multiple(maps, **smaller), patch.object(starts, "MEAN_DISTANCE", 1.8 * SHRINK):
        hc.tl.poincare_map(adata, key_added="X_flat")
    return adata.obsm["X_flat"]


def layouts(folder: Path) -> None:
    """Score maps, and draw three beside UMAP."""
    tree = hc.datasets.tree(6000, n_batches=1, depth=6)
    cases = {name: a for name, a in load(folder, batched=False, also=MAPS_UNTUNED) if name not in NOT_CELLS}
    found, (figure, grid) = {}, plt.subplots(2, 3, figsize=(13, 8.6), layout="constrained")
    for name, adata in (cases | {"simulated tree": tree}).items():
        hc.tl.poincare_map(adata)
        pictures = {"flat": flat_map(adata), "t-SNE": peers.tsne(adata), "UMAP": peers.umap(adata)}
        found[name] = {"hypercell": scores.layout(adata.X, adata.obsm["X_poincare"], disk=True)}
        found[name] |= {method: scores.layout(adata.X, picture) for method, picture in pictures.items()}
        if name in PICTURED:
            ours, theirs = grid[:, PICTURED.index(name)]
            style = {"legend_loc": "on data", "legend_fontsize": 7, "size": 8, "show": False}
            hc.pl.poincare(adata, "label", ax=ours, title=name, **style)
            adata.obsm["X_umap"] = pictures["UMAP"]
            sc.pl.legacy.embedding(adata, "umap", color="label", ax=theirs, title="UMAP", frameon=False, **style)
    figure.savefig(FOLDER / "maps.png", dpi=80)
    publish("map", side_by_side(found, {"tuned on": cases.keys() - set(MAPS_UNTUNED), "not tuned on": MAPS_UNTUNED}))


def prototypes(folder: Path) -> None:
    """Score one prototype for 75 cells, and at least 40."""
    found = {}
    for name, adata in load(folder, batched=False, also=PROTOTYPES_UNTUNED):
        if name not in NOT_CELLS:
            hc.tl.distr_reduction(adata, count := max(adata.n_obs // 75, 40))
            groups = {"hypercell": adata.obs["prototype"].to_numpy(), "k-means": peers.kmeans(adata, count)}
            found[name] = {method: scores.partition(group, adata.obs["label"]) for method, group in groups.items()}
    means = {"tuned on": found.keys() - set(PROTOTYPES_UNTUNED), "not tuned on": PROTOTYPES_UNTUNED}
    publish("prototypes", side_by_side(found, means))


def _order(time: np.ndarray, adata: ad.AnnData) -> float:
    """Correlate with the true time or, without one, average 2 AUC - 1 over the labels that follow one another."""
    time, label = np.nan_to_num(time, nan=np.nanmedian(time), posinf=np.nanmedian(time)), adata.obs["label"]
    if "time" in adata.obs:
        return spearmanr(time, adata.obs["time"], nan_policy="omit")[0]
    pairs = [(label.isin(pair), pair[1]) for pair in adata.uns["tree"] if set(pair) <= set(label)]
    return np.mean([2 * roc_auc_score(label[both] == child, time[both]) - 1 for both, child in pairs])


def lineage(folder: Path) -> None:
    """Score the order of cells on real trees, beside DPT and Palantir."""
    found = {}
    for path in sorted((folder.parent / "trees").glob("*.h5ad")):
        adata = ad.read_h5ad(path)
        hc.tl.lineage(adata, root := adata.uns["root"], use_rep="X", key_added="found")
        times = {
            "hypercell": adata.obs["found_time"],
            "Palantir": peers.palantir(adata, root),
            "DPT": peers.dpt(adata, root),
        }
        found[path.stem] = {method: pd.Series({"order": _order(np.asarray(t), adata)}) for method, t in times.items()}
    publish("lineage", side_by_side(found, {"all": found.keys()}))


def tips(folder: Path) -> None:
    """Count the end states that a lineage finds from the root alone, over five seeds."""
    found = {}
    for path in sorted((folder.parent / "trees").glob("*.h5ad")):
        adata, runs = ad.read_h5ad(path), []
        parents, children = np.asarray(adata.uns["tree"]).T
        ends = (set(children) - set(parents)) & set(adata.obs["label"])
        for seed in range(5):
            hc.tl.lineage(adata, adata.uns["root"], use_rep="X", key_added="found", rng=seed)
            fates = adata.obsm["found_fates"].columns
            late = adata.obs["found_time"].groupby(adata.obs["found"], observed=True).rank(pct=True) > 0.8
            commonest = pd.crosstab(adata.obs["found"][late], adata.obs["label"][late]).idxmax(axis=1)
            runs.append((len(fates), len(ends & set(commonest.reindex(fates)))))
        spans = [f"{np.median(x):.0f} ({min(x)} to {max(x)})" for x in zip(*runs, strict=True)]
        found[path.stem] = dict(zip(["end states", "tips", "end states found"], [len(ends), *spans], strict=True))
    publish("tips", pd.DataFrame(found).T.rename_axis("data"))


def populations(folder: Path) -> None:
    """Score the default cut of the hierarchy beside Leiden's default, on the same neighbours."""
    import scanpy as sc

    found = {}
    for name, adata in load(folder, batched=False):
        if name not in NOT_CELLS:
            hc.tl.hierarchy(adata)
            hc.pp.neighbors(adata)
            sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
            obs = adata.obs.dropna(subset="label")
            found[name] = {
                method: pd.Series({"AMI": adjusted_mutual_info_score(obs["label"], obs[key])})
                for method, key in (("hypercell", "population"), ("Leiden", "leiden"))
            }
    publish("populations", side_by_side(found, {"all": found.keys()}))


def modalities(folder: Path) -> None:
    """Carry labels between two sides, beside Harmony on the linked features."""
    found = {}
    for path in sorted((folder.parent / "modalities").glob("*.other.h5ad")):
        name = path.name.removesuffix(".other.h5ad")
        first, second = ad.read_h5ad(path.with_name(f"{name}.h5ad")), ad.read_h5ad(path)
        frames = [side.to_df().apply(np.asarray) for side in (first, second)]  # Sparse columns become dense.
        pairs = [(a, b) for b, a in second.var["link"].astype(str).items() if a and frames[0][a].std() > 0]
        if not pairs:
            continue
        joint = hc.tl.align_modalities({"first": first, "second": second}, pairs)
        linked = [zscore(frame[[pair[i] for pair in pairs]]) for i, frame in enumerate(frames)]
        x = PCA(min(20, len(pairs)), random_state=0).fit_transform(np.vstack(linked).clip(-10, 10))
        both = ad.AnnData(x, joint.obs.assign(batch=joint.obs["modality"]))
        both.obsm["harmony"] = peers.harmony(both)
        both.obsm["ours"] = joint.obsm["X_lorentz_hpa"][:, 1:]
        found[name] = {
            "hypercell": scores.alignment(both, "ours"),
            "Harmony": scores.alignment(both, "harmony"),
        }
        found[name] = {method: score[["transfer"]] for method, score in found[name].items()}
    publish("modalities", side_by_side(found, {"all": found.keys()}))


def main() -> None:
    """Write the tables that are asked for, or all."""
    jobs = alignment, harm, query, embedding, layouts, prototypes, lineage, tips, populations, modalities
    tables = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of h5ad files with obs 'label' and perhaps 'batch'; see the manual")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options, hc.settings.progress = parser.parse_args(), False
    warnings.simplefilter("ignore")
    for name in options.tables:
        tables[name](options.folder)


if __name__ == "__main__":
    main()
