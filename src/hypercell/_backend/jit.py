"""Compiling inner loops. Importing this module imports numba."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.compiler import Compiler

from hypercell._settings import settings

# Sums may be reordered so that loops vectorise, but infinities keep their meaning.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}


@cache
def _announce() -> None:
    if settings.progress:
        print("hypercell: compiling inner loops for this machine; later runs reuse them.", file=sys.stderr)


class _Announcing(Compiler):
    """numba's own compiler, for our kernels alone. It runs only when the cache has nothing."""

    def define_pipelines(self) -> Any:
        _announce()
        return super().define_pipelines()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that releases the GIL, and cache it on disk if any folder can be written.

    numba's cache notices edits to the kernel's own file only, so its name also depends on the formulas' files.
    """
    function.__qualname__ += f"_{zlib.crc32(b''.join(Path(path).read_bytes() for path in _called(function))):x}"
    try:
        return numba.njit(cache=True, pipeline_class=_Announcing, **OPTIONS)(function)
    except RuntimeError:
        return numba.njit(pipeline_class=_Announcing, **OPTIONS)(function)


def _called(function: Callable[..., Any]) -> list[str]:
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    return sorted({other.__code__.co_filename for other in named if isinstance(other, FunctionType)})


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call an arithmetic function on scalars, while array code still calls it on arrays."""
    return numba.extending.register_jitable(**OPTIONS)(function)
