"""The fitted map of each batch, and how it is applied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, at_least, blocks, like, namespace, run_all, softmax, take, to_host
from hypercell._core.sampling import split_by

MAX_RADIUS = 9.0  # no cell is moved further than this from its target, to keep float64 accurate


@dataclass(frozen=True)
class Alignment:
    """For each batch, along the first axis: x ↦ Exp_target(v·linear + shift + softmax(v·gates + offsets)·local).

    Here v is Log_base(x). Tangent vectors are in the bases of `geometry.to_tangent`.
    """

    base: Array
    target: Array
    linear: Array
    shift: Array
    gates: Array
    offsets: Array
    local: Array
    moves: Array  # false for a batch that keeps its coordinates, bit for bit
    rotated: Array
    matched: Array  # the share of the batch's cells with counterparts elsewhere; NaN if not estimated
    doubtful: Array  # the data cannot tell this batch's shift from a difference in composition
    max_radius: Array

    @classmethod
    def affine(
        cls, base: np.ndarray, target: np.ndarray, linear: np.ndarray, shift: np.ndarray, n_anchors: int = 1
    ) -> Alignment:
        """Make the map of one batch, with no local translations."""
        local = np.zeros((n_anchors, len(shift)))
        parts = base, target, linear, shift, local.T, local[:, 0], local, True, False, np.nan, False, MAX_RADIUS
        return cls(*(np.array(part)[None] for part in parts))

    @classmethod
    def still(cls, n_dims: int) -> Alignment:
        """Make the map of one batch that does not move."""
        origin = geometry.origin(n_dims)
        return cls.affine(origin, origin, np.eye(n_dims), np.zeros(n_dims)).with_(moves=False)

    @classmethod
    def join(cls, parts: Sequence[Alignment]) -> Alignment:
        """Put the batches of several alignments one after another."""
        parts = [part._padded(max(other.offsets.shape[1] for other in parts)) for part in parts]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def _padded(self, n_anchors: int) -> Alignment:
        none = (0, 0)
        spare = (0, n_anchors - self.offsets.shape[1])
        gates = np.pad(self.gates, (none, none, spare))
        local = np.pad(self.local, (none, spare, none))
        offsets = np.pad(self.offsets, (none, spare), constant_values=-1e30)
        return replace(self, gates=gates, local=local, offsets=offsets)

    def with_(self, **parts: object) -> Alignment:
        """Replace parts of the map of one batch."""
        return Alignment(**vars(self) | {name: np.array(part)[None] for name, part in parts.items()})

    def __getitem__(self, batches: Array) -> Alignment:
        return Alignment(*(part[batches] for part in vars(self).values()))

    def apply(self, x: Array, batch: np.ndarray) -> Array:
        """Move each row by its batch's map."""
        result, moves = namespace(x).empty_like(x), to_host(self.moves)

        def fill(part: tuple[int, np.ndarray]) -> None:
            b, rows = part[0], like(part[1], x)
            result[rows] = self._move(b, take(x, rows)) if moves[b] else take(x, rows)

        members = enumerate(split_by(batch, len(moves)))
        width = max(self.gates.shape[1:])
        parts = [(b, rows[block]) for b, rows in members if len(rows) for block in blocks(x, width, len(rows))]
        run_all(fill, parts, x, "aligning")
        return result

    def _move(self, b: int, x: Array) -> Array:
        xp = namespace(x)
        v = geometry.to_tangent(self.base[b], x)
        membership = softmax(v @ self.gates[b] + self.offsets[b])
        v = v @ self.linear[b] + self.shift[b] + membership @ self.local[b]
        excess = at_least(xp.sqrt(xp.vecdot(v, v)) / self.max_radius[b], 1.0)
        return geometry.from_tangent(self.target[b], v / excess[:, None])
