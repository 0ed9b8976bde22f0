"""Moving arrays between host and device, and the few operations that the array API standard lacks."""

from __future__ import annotations

import dataclasses
from functools import cache
from typing import Any

import array_api_compat
import numpy as np
from scipy import sparse

from hypercell._settings import Settings, settings

type Array = Any  # a NumPy array or a torch tensor


def is_numpy(x: Array) -> bool:
    """Tell NumPy arrays from torch tensors."""
    return isinstance(x, np.ndarray | np.generic)


def namespace(x: Array) -> Any:
    """Return the array API namespace of `x`. NumPy is its own."""
    return np if is_numpy(x) else array_api_compat.array_namespace(x)


@cache
def torch_device(name: str) -> Any:
    """Resolve a device's name, and make sure that it computes in float64."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "The torch backend needs torch: install hypercell's 'torch' extra, or set settings.backend = 'numpy'."
        ) from error
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, dtype=torch.float64, device=name).item()
    except (AssertionError, RuntimeError, TypeError) as error:
        raise RuntimeError(
            f"The device {name!r} is absent or has no float64 ({str(error).splitlines()[0]}). "
            "Choose another settings.device, or settings.backend = 'numpy'."
        ) from error
    return torch.device(name)


def _tensor(x: np.ndarray, device: Any) -> Array:
    import torch

    return torch.from_numpy(np.require(x, requirements=["C", "W"])).to(device)


def to_device(x: np.ndarray, using: Settings = settings) -> Array:
    """Hand a host array to the backend."""
    return x if using.backend == "numpy" else _tensor(x, torch_device(using.device))


def to_host(x: Array) -> np.ndarray:
    """Bring an array back as NumPy's."""
    return x if is_numpy(x) else x.cpu().numpy()


def like(x: np.ndarray, other: Array) -> Array:
    """Put a host array where `other` is."""
    return x if is_numpy(other) else _tensor(x, other.device)


def on_device[Model](model: Model, using: Settings = settings) -> Model:
    """Copy a dataclass, with its numeric arrays handed to the backend."""
    if isinstance(model, np.ndarray) and model.dtype.kind in "fiub":
        return to_device(model, using)
    if dataclasses.is_dataclass(model) and not isinstance(model, type):
        return dataclasses.replace(model, **{name: on_device(value, using) for name, value in vars(model).items()})
    return model


def at_least(x: Array, floor: float) -> Array:
    """Raise the entries below `floor` to it."""
    return np.maximum(x, floor) if is_numpy(x) else x.clamp(min=floor)


def at_most(x: Array, ceiling: float) -> Array:
    """Lower the entries above `ceiling` to it."""
    return np.minimum(x, ceiling) if is_numpy(x) else x.clamp(max=ceiling)


def softmax(logits: Array) -> Array:
    """Normalise exp(logits) along the last axis."""
    if not is_numpy(logits):
        return logits.softmax(-1)
    weights = logits - logits.max(-1, keepdims=True)
    np.exp(np.maximum(weights, -50, out=weights), out=weights)  # the floor avoids slow subnormal numbers
    weights /= weights.sum(-1, keepdims=True)
    return weights


def take(x: Array, rows: Array) -> Array:
    """Gather rows, as x[rows] does but several times faster when they are short."""
    return np.take(x, rows, axis=0) if is_numpy(x) else x[rows]


def argsort(x: Array, below: int | None = None) -> Array:
    """Order a vector, ties by position. Integers from 0 to `below` take linear time if that is small."""
    return namespace(x).argsort(x.astype(np.min_scalar_type(below)) if below and is_numpy(x) else x, stable=True)


def inverse(order: Array) -> Array:
    """Give each row's place in a permutation."""
    xp = namespace(order)
    places = xp.empty_like(order)
    places[order] = xp.arange(len(order), dtype=order.dtype, device=order.device)
    return places


def smallest(x: Array, k: int) -> Array:
    """Find the columns of each row's `k` least entries, least first."""
    if not is_numpy(x):
        return x.topk(k, dim=1, largest=False).indices
    if k == 1:
        return x.argmin(1)[:, None]
    found = np.argpartition(x, k - 1, axis=1)[:, :k]
    return np.take_along_axis(found, np.take_along_axis(x, found, 1).argsort(1), 1)


def pooling(segment: np.ndarray, n_segments: int, dtype: Any) -> sparse.csc_array:
    """Make the matrix that adds up the rows of each segment."""
    n = len(segment)
    return sparse.csc_array((np.ones(n, dtype), segment, np.arange(n + 1)), (n_segments, n))


def segment_sum(values: Array, segment: Array, n_segments: int) -> Array:
    """Add up the rows of `values` that share a segment, always in the same order."""
    if not is_numpy(values):
        total = values.new_zeros((n_segments, *values.shape[1:]))
        if values.is_cuda:  # there index_add_ uses atomics, whose order varies from run to run
            return total.index_put_((segment,), values, accumulate=True)
        return total.index_add_(0, segment, values)
    if values.ndim == 1:
        return np.bincount(segment, values, n_segments).astype(values.dtype, copy=False)
    return pooling(segment, n_segments, values.dtype) @ values


def segment_argmin(values: Array, segment: Array, n_segments: int) -> Array:
    """Find the first position of each segment's least value, or len(values) for an empty segment."""
    xp, n = namespace(values), len(values)

    def least(of: Array, where: Array, ceiling: float) -> Array:
        found = xp.full((n_segments,), ceiling, dtype=of.dtype, device=of.device)
        if not is_numpy(of):
            return found.scatter_reduce_(0, where.long(), of, "amin")
        np.minimum.at(found, where, of)
        return found

    (best,) = xp.nonzero(values == least(values, segment, xp.inf)[segment])
    return least(best, segment[best], n)
