"""Where and how the tools run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Literal


@dataclass(slots=True)
class Settings:
    """Where and how the tools run. Use the instance `hypercell.settings`.

    Examples
    --------
    >>> hc.settings.progress = False
    """

    backend: Literal["numpy", "torch"] = "numpy"
    """`"numpy"` (with numba) or `"torch"`."""
    device: str = "auto"
    """The torch device. `"auto"` is CUDA where there is one, and otherwise the CPU."""
    n_jobs: int = -1
    """Threads of the NumPy backend; -1 is all cores. Results do not depend on it."""
    progress: bool = True
    """Show a progress bar once a step has run for two seconds."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "backend" and value not in ("numpy", "torch"):
            raise ValueError(f"settings.backend must be 'numpy' or 'torch', not {value!r}.")
        if name == "n_jobs" and not (isinstance(value, Integral) and (value == -1 or int(value) > 0)):
            raise ValueError(f"settings.n_jobs must be a positive integer, or -1 for all cores, not {value!r}.")
        object.__setattr__(self, name, value)

    @contextmanager
    def override(self, **changes: Any) -> Iterator[None]:
        """Change settings inside a `with` block.

        Examples
        --------
        >>> with hc.settings.override(n_jobs=1):
        ...     hc.tl.hyperbolic_embed(adata)
        """
        before = asdict(self)
        try:
            for name, value in changes.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


settings = Settings()


def n_threads() -> int:
    """Resolve `settings.n_jobs` against the cores that this process may use."""
    if settings.n_jobs > 0:
        return settings.n_jobs
    return os.process_cpu_count() or 1
