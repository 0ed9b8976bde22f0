"""Hyperbolic embedding, batch alignment, maps and metacells for single-cell data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hypercell._settings import settings

if TYPE_CHECKING:
    from hypercell import datasets, geometry, get, metrics, pl, pp, tl

__all__ = ["datasets", "geometry", "get", "metrics", "pl", "pp", "settings", "tl"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    """Import a submodule on first use, so that importing the package is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'hypercell' has no attribute {name!r}")
    return import_module(f"hypercell.{name}")


def __dir__() -> list[str]:
    return __all__
