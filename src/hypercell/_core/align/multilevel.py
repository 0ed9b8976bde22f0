"""Multilevel HPA: the Riemannian steps for whole batches and then locally, estimated from matched populations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from hypercell import geometry
from hypercell._core.align.local import Field, fit_local
from hypercell._core.align.model import N_ANCHORS, Alignment
from hypercell._core.align.rigid import Similarity, fit_rigid
from hypercell._core.sampling import inliers


def sample_size(n_batches: int) -> int:
    """Say how many cells of each batch the fit can use."""
    return int(np.clip(24_000 // n_batches, 1000, 8000))


def _compose(center: np.ndarray, rigid: Similarity, unit: float, field: Field) -> Alignment:
    """Fold the similarity, and the field that follows it in units of `unit`, into one map."""
    n_anchors = len(field.offsets)
    local, linear, constant = np.split(field.coefficients.astype(float), [n_anchors, -1])
    linear, gates, spare = linear + np.eye(len(linear)), field.gates / np.float64(unit), (0, N_ANCHORS - n_anchors)
    return Alignment.affine(rigid.base, center, rigid.linear @ linear, rigid.shift @ linear + unit * constant[0]).with_(
        gates=np.pad(rigid.linear @ gates, ((0, 0), spare)),
        offsets=np.pad(rigid.shift @ gates + field.offsets, spare, constant_values=-1e30),
        local=np.pad(unit * local, (spare, (0, 0))),
        rotated=rigid.rotated,
        matched=field.matched,
    )


def fit_multilevel(
    samples: Sequence[np.ndarray], *, reference: int | None, rotate: bool | Literal["auto"], seed: int
) -> Alignment:
    """Fit on a sample of each batch, with rows in random order. The order of the batches does not matter."""
    order = sorted(range(len(samples)), key=lambda b: (len(samples[b]), *samples[b][0]))
    samples = [samples[b][inliers(samples[b][:, 1:])] for b in order]
    fixed = None if reference is None else order.index(reference)
    center, rigid = fit_rigid(samples, fixed, rotate, seed)
    clouds = [geometry.to_tangent(s.base, x) @ s.linear + s.shift for s, x in zip(rigid, samples, strict=True)]
    unit = float(np.sqrt(np.vstack(clouds).var(0).sum())) + 1e-12
    fields = fit_local([(v / unit).astype(np.float32) for v in clouds], fixed, seed)
    maps = [_compose(center, rigid[b], unit, fields[b]).with_(moves=b != fixed) for b in range(len(samples))]
    return Alignment.join(maps)[np.argsort(order)]
