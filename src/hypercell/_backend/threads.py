"""A tool's threads. How work is cut up never depends on their number, so neither do results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from hypercell._backend.arrays import Array, is_numpy, torch_device
from hypercell._settings import n_threads, settings

PROGRESS_DELAY = 2.0  # seconds before a bar appears

_local = threading.local()  # the `pool` of the tool that a thread works for, and the event of that tool's `end`
_lock, _limits = threading.Lock(), list[Any]()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Of tools that overlap in time, the last to end restores what the first found."""
    with _lock:
        _limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


@contextmanager
def _threads() -> Iterator[None]:
    shared: dict[str, Any] = {"end": threading.Event()}
    with ThreadPoolExecutor(n_threads(), initializer=lambda: vars(_local).update(shared)) as shared["pool"]:
        vars(_local).update(shared)
        try:
            yield
        finally:
            shared["end"].set()
            vars(_local).clear()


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
            stack.enter_context(_serial_blas())
            stack.enter_context(_threads())
        try:
            yield
        except out_of_memory as error:
            raise MemoryError(
                "The device ran out of memory. Free it, fit on a sample and use tl.project for the rest, "
                "or set settings.backend = 'numpy'."
            ) from error


def progress[Item](items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Show a bar over `items` if they turn out to take long."""
    if label is None or not settings.progress:
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=PROGRESS_DELAY)


def _is_threaded(x: Array) -> bool:
    return is_numpy(x) and hasattr(_local, "pool") and n_threads() > 1


def run_all[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], x: Array, label: str | None = None
) -> list[Result]:
    """Do `work` on each item, with the help of any idle threads if `x` is on the host. Calls may nest."""
    if len(items) < 2 or not _is_threaded(x):
        return list(map(work, progress(items, label)))
    turns = iter(progress(range(len(items)), label))
    lock = threading.Lock()
    results = dict[int, Result]()

    def drain() -> None:
        while not _local.end.is_set():
            with lock:
                turn = next(turns, None)
            if turn is None:
                return
            results[turn] = work(items[turn])
        raise CancelledError  # the tool has failed elsewhere, or was interrupted

    helpers = [_local.pool.submit(drain) for _ in range(min(n_threads(), len(items)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[turn] for turn in range(len(items))]


def together(x: Array, *jobs: Callable[[], Any]) -> list[Any]:
    """Do unlike jobs at once, so that the threads that one cannot use serve the others. Calls may not nest."""
    if not _is_threaded(x):
        return [job() for job in jobs]
    return [started.result() for started in [_local.pool.submit(job) for job in jobs]]
