"""A stand-in for a CUDA device, on the CPU.

Tensors made for "cuda" get a subclass that reports that device, and that refuses what a real one would: NumPy, and
operands on the host. It finds misplaced arrays, and says nothing of speed, memory or repeatability.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from hypercell._backend.arrays import torch_device

CUDA = torch.device("cuda:0")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda = CUDA, True


def _names_cuda(value):
    return type(value) in (str, torch.device) and str(value).startswith("cuda")


def _leaves(values):
    return [leaf for value in values for leaf in (value if type(value) in (tuple, list) else (value,))]


def _tag(result):
    for leaf in result if isinstance(result, tuple | list) else (result,):
        if type(leaf) is torch.Tensor:
            leaf.__class__ = OnDevice
    return result


class StandIn(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        leaves = _leaves((*args, *kwargs.values()))
        if tagged := OnDevice in map(type, leaves):
            if name in ("numpy", "__array__"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if name == "cpu":
                return args[0].clone()
            indexing = name in ("__getitem__", "__setitem__") and type(args[0]) is OnDevice
            operands = args[2:] if indexing else leaves  # indices may be on the host
            if any(type(leaf) in (torch.Tensor, np.ndarray) and leaf.ndim for leaf in operands):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if name == "to" and _names_cuda(args[-1]):
            return _tag(args[0].clone())
        if _names_cuda(kwargs.get("device")):
            result = function(*args, **kwargs | {"device": "cpu"})
            return _tag(result if tagged else result.clone())
        return _tag(function(*args, **kwargs)) if tagged else function(*args, **kwargs)


class _Pool(ThreadPoolExecutor):
    """A mode holds for one thread only."""

    def submit(self, job):
        def within():
            with StandIn():
                return job()

        return super().submit(within)


@contextmanager
def cuda_stand_in():
    """Serve "cuda" from the CPU, with so little free memory that work is cut into several blocks."""
    memory = {"mem_get_info": lambda _: (2**28, 2**28), "memory_reserved": lambda _: 0, "memory_allocated": lambda _: 0}
    try:
        with (
            mock.patch.multiple(torch.cuda, **memory),
            mock.patch("hypercell._backend.threads.ThreadPoolExecutor", _Pool),
            StandIn(),
        ):
            yield
    finally:
        torch_device.cache_clear()
