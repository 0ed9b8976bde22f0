"""Cutting work into blocks that suit a device, and refusing what would not fit."""

from __future__ import annotations

from collections.abc import Callable

from hypercell._backend.arrays import Array, is_numpy, namespace
from hypercell._backend.threads import run_all

HOST_BLOCK = 2**17  # entries a block, so that its temporaries stay in cache; fixed, so that n_jobs changes no bits
TORCH_CPU_BLOCK = 2**21  # torch threads inside each operation, which pays only on larger blocks
BYTES_PER_ENTRY = 256  # of free GPU memory: room for a few dozen float64 temporaries
DENSE_LIMIT = 4e9  # bytes that a dense method may ask for


def blocks(x: Array, width: int, n_rows: int | None = None) -> list[slice]:
    """Cut the rows of `x` into blocks that suit its device, given the `width` of the widest temporary."""
    if is_numpy(x):
        entries = HOST_BLOCK
    elif x.is_cuda:
        import torch

        free = torch.cuda.mem_get_info(x.device)[0] + torch.cuda.memory_reserved(x.device)
        free -= torch.cuda.memory_allocated(x.device)
        entries = 1 << (max(free // BYTES_PER_ENTRY, 1).bit_length() - 1)  # a power of two, to be the same each run
    else:
        entries = TORCH_CPU_BLOCK
    n = x.shape[0] if n_rows is None else n_rows
    step = max(entries // max(width, 1), 64)
    return [slice(start, min(start + step, n)) for start in range(0, max(n, 1), step)]


def map_blocks(function: Callable[..., Array], *arrays: Array, width: int, label: str | None = None) -> Array:
    """Apply a row-wise function to the arrays, a block of rows at a time."""
    first, *rest = blocks(arrays[0], width)
    head = function(*(x[first] for x in arrays))
    if not rest:
        return head
    result = namespace(head).empty((arrays[0].shape[0], *head.shape[1:]), dtype=head.dtype, device=head.device)
    result[first] = head

    def fill(rows: slice) -> None:
        result[rows] = function(*(x[rows] for x in arrays))

    run_all(fill, rest, head, label)
    return result


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a dense method before it allocates."""
    if n_bytes > DENSE_LIMIT:
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:.1f} GB, over the limit of {DENSE_LIMIT / 1e9:.0f} GB. {remedy}"
        )
