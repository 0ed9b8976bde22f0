"""Blocks, threads, progress and memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from hypercell._backend.arrays import Array, is_numpy, namespace, torch_device
from hypercell._settings import n_threads, settings

Item = TypeVar("Item")
Result = TypeVar("Result")

HOST_BLOCK = 2**17  # entries a block, so that its temporaries stay in cache; fixed, so that n_jobs changes no bits
TORCH_CPU_BLOCK = 2**21  # torch threads inside each operation, which pays only on larger blocks
BYTES_PER_ENTRY = 256  # of free GPU memory: room for a few dozen float64 temporaries
DENSE_LIMIT = 4e9  # bytes that a dense method may ask for
PROGRESS_DELAY = 2.0  # seconds before a bar appears

_local = threading.local()  # only the thread that opened a session has a pool, so work never nests


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def session() -> Iterator[None]:
    """Run a tool: check the device, and swap BLAS's threads for our own, whose results do not vary."""
    out_of_memory: tuple[type[BaseException], ...] = ()
    if settings.backend == "torch":
        torch_device(settings.device)
        import torch

        out_of_memory = (torch.OutOfMemoryError,)
    with ExitStack() as stack:
        if not hasattr(_local, "pool"):
            stack.enter_context(_blas().limit(limits=1))
            _local.pool = stack.enter_context(ThreadPoolExecutor(n_threads()))
            stack.callback(delattr, _local, "pool")
        try:
            yield
        except out_of_memory as error:
            raise MemoryError(
                "The device ran out of memory. Free it, fit on a sample and use tl.project for the rest, "
                "or set settings.backend = 'numpy'."
            ) from error


def progress(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Show a bar over `items` if they turn out to take long."""
    if label is None or not settings.progress:
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=PROGRESS_DELAY)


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
    n, step = x.shape[0] if n_rows is None else n_rows, max(entries // max(width, 1), 64)
    return [slice(start, min(start + step, n)) for start in range(0, max(n, 1), step)]


def run_all(work: Callable[[Item], Result], items: Sequence[Item], x: Array, label: str | None = None) -> list[Result]:
    """Do `work` on each item, on the session's threads if `x` is on the host."""
    threaded = is_numpy(x) and len(items) > 1 and hasattr(_local, "pool") and n_threads() > 1
    return list(progress((_local.pool.map if threaded else map)(work, items), label, len(items)))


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
