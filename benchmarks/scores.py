"""Scores that work on any method's result. Coordinates are Euclidean, or in the Poincaré disk if they say so."""

from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import homogeneity_score
from sklearn.neighbors import NearestNeighbors

import hypercell as hc

K, PROBES, PATH_CELLS, SOURCES = 15, 2000, 10_000, 100


def _some(n_cells: int, size: int) -> np.ndarray:
    return np.random.default_rng(1).permutation(n_cells)[:size]


def neighbors(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Find some rows' nearest others."""
    return NearestNeighbors().fit(x).kneighbors(x[rows], K + 1, return_distance=False)[:, 1:]


def by_label(values: np.ndarray, labels: np.ndarray) -> float:
    """Average so that each label weighs the same. Missing labels are left out."""
    return float(pd.Series(values).groupby(np.asarray(labels)).mean().mean())


def alignment(adata: AnnData, key: str) -> pd.Series:
    """Average `metrics.alignment_report` over the batches."""
    report = hc.metrics.alignment_report(adata, "batch", label_key="label", before="X", after=key)
    names = {"transfer_after": "transfer", "mixing_after": "mixing", "neighbors_kept": "neighbours kept"}
    return report[list(names)].mean().rename(names)


def layout(x: np.ndarray, picture: np.ndarray, *, disk: bool = False) -> pd.Series:
    """Give the share of neighbours that the eye gets, and the rank correlation of distances with path lengths."""
    rows = _some(len(x), PROBES)
    local = (neighbors(x, rows)[:, :, None] == neighbors(picture, rows)[:, None]).any(2).mean()
    x, picture = (part[_some(len(x), PATH_CELLS)] for part in (x, picture))
    paths = dijkstra(NearestNeighbors().fit(x).kneighbors_graph(None, 20, "distance"), False, range(SOURCES))
    drawn = hc.geometry.ball_distance(picture[:SOURCES, None], picture) if disk else cdist(picture[:SOURCES], picture)
    known = np.isfinite(paths)
    return pd.Series({"local": local, "global": spearmanr(paths[known], drawn[known])[0]})


def partition(group: np.ndarray, labels: pd.Series) -> pd.Series:
    """Give the homogeneity, and how often a cell's label is its group's majority."""
    known = labels.notna().to_numpy()
    group, names = np.asarray(group)[known], labels.to_numpy()[known]
    majority = pd.crosstab(group, names).idxmax(axis=1)[group].to_numpy()
    return pd.Series({"homogeneity": homogeneity_score(names, group), "recovery": by_label(majority == names, names)})
