"""HPA as in Lin, Kluger and Talmon (2021): match each batch's mean, dispersion and principal axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from hypercell import geometry
from hypercell._core.align.model import Alignment
from hypercell._core.clusters import principal_axes

STEPS = ("translate", "scale", "rotate")


def _basis(point: np.ndarray) -> np.ndarray:
    """List the tangent vectors at `point` that `geometry.to_tangent` takes as its axes."""
    n_dims = len(point) - 1
    return geometry.transport(geometry.origin(n_dims), point, np.eye(n_dims + 1)[1:])


def axis_rotation(axes: np.ndarray, reference_axes: np.ndarray) -> np.ndarray:
    """Turn row vectors from `axes` to `reference_axes`, each axis flipped to point along its counterpart."""
    return np.where((axes * reference_axes).sum(0) < 0, -axes, axes) @ reference_axes.T


def fit_published(
    samples: Sequence[np.ndarray], steps: Collection[str], *, isometric: bool, reference: int | None
) -> Alignment:
    """Fit the chosen steps. Without a reference, batches meet at the mean of their means and dispersions."""
    means = np.array([geometry.frechet_mean(x) for x in samples])
    tangents = [geometry.to_tangent(mean, x) for mean, x in zip(means, samples, strict=True)]
    dispersions = np.array([np.vecdot(v, v).mean() for v in tangents])
    goal = geometry.frechet_mean(means) if reference is None else means[reference]
    goal_dispersion = dispersions.mean() if reference is None else dispersions[reference]
    targets = [goal if "translate" in steps else mean for mean in means]

    linears, charts = [], []
    for mean, target, dispersion in zip(means, targets, dispersions, strict=True):
        carried = geometry.transport(mean, target, _basis(mean))
        scale = np.sqrt(goal_dispersion / dispersion) if "scale" in steps and dispersion > 1e-20 else 1.0
        linears.append(scale * geometry.inner(carried[:, None], _basis(target)))
        # The wrapped rotation works on the space coordinates of tangent vectors, which are not orthonormal.
        charts.append(np.eye(len(mean) - 1) if isometric else _basis(target)[:, 1:])

    charted = [v @ linear @ chart for v, linear, chart in zip(tangents, linears, charts, strict=True)]
    axes = np.array([principal_axes(v) for v in charted])
    closeness = np.abs(np.einsum("aij,bij->abj", axes, axes)).sum((1, 2))  # the traces of the rotations
    unrotated = reference
    if unrotated is None:  # the least total rotation; two batches always tie, and then it is the larger
        unrotated = max(range(len(samples)), key=lambda b: (closeness[b].round(6), len(samples[b]), dispersions[b]))

    maps = []
    for b, (linear, chart) in enumerate(zip(linears, charts, strict=True)):
        rotates = "rotate" in steps and b != unrotated and len(samples[b]) > len(chart)
        rotation = axis_rotation(axes[b], axes[unrotated]) if rotates else np.eye(len(chart))
        center = charted[b].mean(0)
        back = np.linalg.inv(chart)
        fitted = Alignment.affine(
            means[b], targets[b], linear @ chart @ rotation @ back, (center - center @ rotation) @ back
        )
        maps.append(fitted.with_(moves=b != reference, rotated=rotates))
    return Alignment.join(maps)
