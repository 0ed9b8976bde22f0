"""Checking what users pass."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np

type Seed = int | np.random.Generator | None


def listing(names: Iterable[Any], most: int = 12) -> str:
    """Quote the first few names, for a message."""
    quoted = [repr(str(name)) for name in names if name is not None]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "") or "none"


def one_of(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse a value that is not among the options."""
    if value not in tuple(options):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}, not {value!r}.")


def whole(name: str, value: Any, least: int, most: int, *, default: int | None = None) -> int:
    """Return a count within its limits. A default shrinks to fit, but a value that was asked for is refused."""
    if value is None and default is not None:
        return max(min(default, most), least)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"`{name}` must be a whole number from {least} to {most} here, not {value!r}.")
    return int(value)


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """Take none, one or several names."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def as_stored(names: str | Iterable[str] | None) -> str | np.ndarray | None:
    """Put none, one or several names in the form that a record has for them."""
    found = as_list(names)
    return np.array(found, object) if len(found) > 1 else found[0] if found else None


def is_group(cells: Any) -> bool:
    """Tell whether cells are given as (column, group)."""
    return isinstance(cells, tuple) and len(cells) == 2 and isinstance(cells[0], str)


def as_seed(rng: Seed) -> int:
    """Turn `rng` into a number that can be recorded, and passed as `rng` to repeat the run."""
    if isinstance(rng, Integral):
        return whole("rng", rng, 0, 2**63 - 1)
    return int(np.random.default_rng(rng).integers(2**63))
