"""Inputs and scores for the tests. The scores use none of hypercell's code."""

import os
from collections.abc import Mapping
from contextlib import contextmanager

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import hypercell as hc

SEED = int(os.environ.get("HYPERCELL_SEED", "0"))  # Set it to check that the tests of statistics do not pass by luck.


def make(x, **columns):
    return ad.AnnData(x, pd.DataFrame(columns, [f"cell {i}" for i in range(x.shape[0])]))


def blobs(sizes, n_dims=10, gap=8.0, seed=0):
    """Round clusters, and each point's cluster."""
    rng, label = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centers = np.random.default_rng(99).normal(size=(len(sizes), n_dims)) * gap / np.sqrt(n_dims)
    return centers[label] + rng.normal(size=(len(label), n_dims)), label


def nested(n_cells=1800, seed=0):
    """Three families of two types each."""
    x, family = blobs([n_cells // 3] * 3, n_dims=15, gap=14, seed=seed)
    part = np.arange(n_cells) % 2
    return make(x + 6 * part[:, None] * np.eye(15)[family], family=family, kind=2 * family + part)


def cohort(factors=1.0, n_samples=12, noise=0.2, seed=SEED):
    """Samples of the six `nested` types, with their tree. Each donor gives two samples, which differ only in that the
    second is ill. There, each type's abundance is multiplied by its factor."""
    rng, cells = np.random.default_rng(seed), nested(9000, seed)
    sample = rng.integers(n_samples, size=9000)
    rates = rng.lognormal(0, noise, (n_samples // 2, 6)).repeat(2, 0)
    rates[1::2] *= factors
    cells.obs = cells.obs.assign(sample=sample, donor=sample // 2, ill=sample % 2 == 1)
    hc.tl.hierarchy(adata := cells[rng.random(9000) < (rates / rates.max())[sample, cells.obs["kind"]]].copy())
    return adata


def counted(counts, **by_sample):
    """Cells without variables, from counts of shape (samples, labels). Each keyword has a value for each sample."""
    sample, label = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    obs = pd.DataFrame(by_sample).iloc[sample].assign(sample=sample, label=pd.Categorical(label))
    return ad.AnnData(obs=obs.set_axis(np.arange(len(obs)).astype(str)))


def findings(table, fdr=0.05):
    return table[(table["fdr"] < fdr) & table["explained_by"].isna()]


def lorentz_points(n, n_dims, spread=1.0, seed=0):
    space = np.random.default_rng(seed).normal(size=(n, n_dims)) * spread
    return np.c_[np.sqrt(1 + (space**2).sum(1)), space]


def align(adata, **options):
    hc.tl.hyperbolic_embed(adata, use_rep="X")
    hc.tl.hpa_align(adata, "batch", **options)
    return adata.obsm["X_lorentz_hpa"]


def analyse(adata, **options):
    hc.tl.hyperbolic_embed(adata, **options)
    hc.tl.hpa_align(adata, "batch")
    hc.tl.poincare_map(adata)
    hc.tl.distr_reduction(adata)
    return adata


def reloaded(adata, folder, kind="h5ad"):
    getattr(adata.copy(), f"write_{kind}")(path := folder / f"saved.{kind}")
    return getattr(ad, f"read_{kind}")(path)


def is_lorentz(z):
    return z.shape[1] > 1 and np.allclose(z[:, 0], np.sqrt(1 + (z[:, 1:] ** 2).sum(1)), rtol=1e-9)


def lift(disk):
    square = (disk**2).sum(1, keepdims=True)
    return np.hstack([1 + square, 2 * disk]) / (1 - square)


def distances(a, b=None):
    b = a if b is None else b
    if is_lorentz(a):
        return np.arccosh(np.maximum(np.outer(a[:, 0], b[:, 0]) - a[:, 1:] @ b[:, 1:].T, 1))
    return cdist(a, b)


def nearest(z, k=15):
    d = distances(z)
    np.fill_diagonal(d, np.inf)
    return np.argpartition(d, k - 1, axis=1)[:, :k]


def overlap(a, b):
    return (a[:, :, None] == b[:, None]).any(2).mean()


def same_share(z, label):
    """For each cell, the share of its neighbours with its label."""
    label = pd.factorize(np.asarray(label))[0]
    return (label[nearest(z)] == label[:, None]).mean(1)


def mixing(z, batch):
    chance = 1 - (pd.Series(np.asarray(batch)).value_counts(normalize=True) ** 2).sum()
    return (1 - same_share(z, batch).mean()) / chance


def predicted(z, label, queries):
    codes, names = pd.factorize(np.asarray(label))
    votes = codes[np.argpartition(distances(queries, z), 14, axis=1)[:, :15]]
    return names[[np.bincount(row).argmax() for row in votes]]


def transfer(z, batch, label):
    """How often the nearest cells of the other batches vote for a cell's label."""
    batch, label, right = np.asarray(batch), np.asarray(label), np.zeros(len(z))
    for name in set(batch):
        own = batch == name
        right[own] = predicted(z[~own], label[~own], z[own]) == label[own]
    return right.mean()


def contents(thing):
    """Everything in an AnnData, in a form that compares bit for bit."""
    if isinstance(thing, ad.AnnData):
        return {slot: contents(getattr(thing, slot)) for slot in ("X", "obs", "var", "uns", "obsm", "obsp", "layers")}
    if isinstance(thing, pd.DataFrame):
        return list(thing.index), {name: list(map(str, column)) for name, column in thing.items()}
    if isinstance(thing, Mapping):
        return {name: contents(part) for name, part in thing.items()}
    array = thing.toarray() if sparse.issparse(thing) else np.asarray(thing)
    return array.shape, array.tobytes() if array.dtype.kind in "fiub" else str(array.tolist())


@contextmanager
def refused(adata, match):
    """The block has to fail with a matching message, and leave `adata` as it was."""
    before = contents(adata)
    with pytest.raises((ValueError, KeyError, MemoryError), match=match):
        yield
    assert contents(adata) == before
