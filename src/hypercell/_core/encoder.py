"""Encoding a cell's variables as a place in a reference's embedding, learned from the reference's own cells.

Expression enters as each detected gene's rank within its cell, which is the same for counts and for any total and
logarithm. Ranks f are modelled as W·u plus independent noise of variance D, where u is the whitened embedding. A cell
goes to the mean of u given the sums WᵀD⁻¹f, which is known in closed form for any subset of the genes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from hypercell._backend import blocks, run_all
from hypercell._backend.execution import HOST_BLOCK

TIE = 1e-4  # values this close, relatively, are one: undoing a scaling leaves rounding
NOISE = 0.3  # of a gene's variance plus the mean one, added to what is unexplained, or rare genes would rule


def _sorted_within_rows(x: sparse.csr_array, row: np.ndarray) -> np.ndarray:
    """Order each row's positive entries. A key that packs row, value and place sorts far faster than by argsort."""
    starts = x.indptr[row]
    places = np.arange(x.nnz) - starts
    keys = row << 52 | x.data.view(np.int32).astype(np.int64) << 21 | places  # positive floats sort as their bits do
    return starts + (np.sort(keys) & (2**21 - 1))


def _score_block(x: Any) -> sparse.csr_array:
    x = sparse.csr_array(x, dtype=np.float32, copy=True)
    x.sum_duplicates()
    np.maximum(x.data, 0, out=x.data)
    x.eliminate_zeros()
    counts = np.diff(x.indptr)
    row = np.repeat(np.arange(len(counts)), counts)
    order = _sorted_within_rows(x, row)
    values = x.data[order]
    is_first = np.diff(values, prepend=np.float32(0)) > TIE * values  # of a run of ties
    is_first[x.indptr[:-1][counts > 0]] = True

    firsts = np.flatnonzero(is_first)
    tied = np.diff(firsts, append=len(values))
    row = row[firsts]
    ranks = firsts - x.indptr[row] + (tied + 1) / 2
    scores = 1 - np.log1p(-ranks / (counts[row] + 1))  # spaced much as logged counts are
    lengths = np.sqrt(np.bincount(row, tied * scores**2, len(counts)) + 1)
    scores *= np.sqrt(x.shape[1]) / lengths[row]  # so that a shallow cell lies where a deep one does
    x.data[order] = np.repeat(scores.astype(np.float32), tied)
    return x


def _map_scores(function: Callable[[sparse.csr_array], Any], x: Any) -> list[Any]:
    """Apply a function to the rank scores of each block of rows."""
    x = sparse.csr_array(x) if sparse.issparse(x) else x
    rows = np.arange(x.shape[0])
    width = max(x.size // (len(rows) + 1), HOST_BLOCK >> 11)  # a sorting key has 11 bits for the row
    return run_all(lambda block: function(_score_block(x[block])), blocks(rows, width), rows)


def rank_scores(x: Any) -> sparse.csr_array:
    """Score each positive value by its rank among those of its row. Ties share their mean rank."""
    return sparse.vstack(_map_scores(lambda scores: scores, x), format="csr")


@dataclass(frozen=True)
class Encoder:
    """Variables ↦ center + (features − means) · matrix. Arrays have a row for each variable, where they can."""

    ranked: bool  # otherwise the features are the values themselves
    center: np.ndarray
    means: np.ndarray
    weights: np.ndarray  # about D⁻¹W; for values, the matrix itself
    loadings: np.ndarray  # W; for values, their covariances with u
    noise: np.ndarray  # D
    unwhitening: np.ndarray  # from u to the embedding
    detected: np.ndarray  # the share of cells in which a variable is positive

    @classmethod
    def fit(cls, x: Any, y: np.ndarray, *, ranked: bool) -> Encoder:
        """Learn from some cells' variables and their places in the embedding."""
        center = y.mean(0)
        n = len(y)
        u, lengths, axes = np.linalg.svd(y - center, full_matrices=False)
        u = u * np.sqrt(n) * (lengths > 1e-9 * lengths[0])
        unwhitening = lengths[:, None] * axes / np.sqrt(n)
        features = rank_scores(x).astype(float) if ranked else x
        means = features.mean(0)
        loadings = features.T @ u / n
        variances = np.maximum((features * features).mean(0) - means**2, 0)
        noise = np.maximum(variances - np.vecdot(loadings, loadings), 0)
        if ranked:
            weights = loadings / (noise + NOISE * (variances + 1))[:, None]
        else:
            weights = np.eye(len(means)) if y is x else np.linalg.lstsq(x - means, y - center, rcond=1e-6)[0]
        return cls(ranked, center, means, weights, loadings, noise, unwhitening, (features > 0).mean(0))

    def __getitem__(self, variables: np.ndarray) -> Encoder:
        parts = {name: getattr(self, name)[variables] for name in ("means", "weights", "loadings", "noise", "detected")}
        return replace(self, **parts)

    @property
    def _signal(self) -> np.ndarray:
        """From u to the weighted sums of features."""
        return self.loadings.T @ self.weights

    @property
    def _scatter(self) -> np.ndarray:
        """The covariance of those sums' noise."""
        return self.weights.T @ (self.noise[:, None] * self.weights)

    @property
    def _readout(self) -> np.ndarray:
        """From the sums to the embedding."""
        return np.linalg.pinv(self._signal @ self._signal + self._scatter, 1e-12) @ self._signal @ self.unwhitening

    def apply(self, x: Any) -> np.ndarray:
        """Place rows of variables in the embedding."""
        if self.ranked:
            sums = np.vstack(_map_scores(lambda scores: scores @ self.weights, x))
            return (sums - self.means @ self.weights) @ self._readout + self.center
        return (x - self.means) @ self.weights + self.center

    def blur(self, places: np.ndarray, variables: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw where cells that all variables put at these `places` would lie by some `variables` alone."""
        part = self[variables]
        centered = places - self.center
        if not self.ranked:
            return centered @ np.linalg.pinv(self.unwhitening) @ part._signal + self.center
        whole, some = (b._signal @ b._signal + b._scatter for b in (self, part))
        joint = self._signal @ part._signal + part._scatter  # the covariance of both sets of sums
        kept = np.linalg.pinv(whole, 1e-12) @ joint
        sums = centered @ np.linalg.pinv(self._readout) @ kept
        sums += rng.multivariate_normal(np.zeros(len(some)), some - joint.T @ kept, len(places), "ignore")
        return sums @ part._readout + self.center
