"""Where arrays live and how work on them is cut up: NumPy with threads, or torch on one device."""

from hypercell._backend.arrays import (
    Array,
    argsort,
    at_least,
    at_most,
    is_numpy,
    like,
    namespace,
    on_device,
    segment_argmin,
    segment_sum,
    smallest,
    softmax,
    take,
    to_device,
    to_host,
)
from hypercell._backend.execution import blocks, map_blocks, progress, require_memory, run_all, session

__all__ = [
    "Array",
    "argsort",
    "at_least",
    "at_most",
    "blocks",
    "is_numpy",
    "like",
    "map_blocks",
    "namespace",
    "on_device",
    "progress",
    "require_memory",
    "run_all",
    "segment_argmin",
    "segment_sum",
    "session",
    "smallest",
    "softmax",
    "take",
    "to_device",
    "to_host",
]
