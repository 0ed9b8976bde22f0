"""The output side of the objective: a geometry, a kernel K on the positions, and a loss.

For masses h and the coarse affinity C̄ = TᵀCT, the objective depends only on three sums:
Z = hᵀKh, A = hᵀK²h and B = ⟨C̄, g(K)⟩, with g the logarithm for the KL loss and else the identity.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, at_least, namespace

KERNELS = ("student", "gaussian", "inner_product")
WIDTH = 1.2  # of the kernel in the hyperbolic plane, times the root of the number of prototypes


def plane_width(n_prototypes: int) -> float:
    """Narrow the kernel as prototypes get denser, or their best layout would lie at the rim."""
    return WIDTH / n_prototypes**0.5


def grid(n_rows: int, n_columns: int) -> np.ndarray:
    """List a grid's points, a kernel's width apart, row by row from the top left."""
    rows, columns = np.divmod(np.arange(n_rows * n_columns), n_columns)
    return np.stack([columns - (n_columns - 1) / 2, (n_rows - 1) / 2 - rows], axis=1)


@dataclass(frozen=True)
class Model:
    """How positions become similarities, and how those are compared with the cells'."""

    hyperbolic: bool
    kernel: str
    loss: str
    width: float = 0.3  # in the hyperbolic plane; this one serves a fixed support

    def lift(self, z: Array) -> tuple[Array, Array]:
        """Return a and b such that a_k · b_l is the kernel's argument: a squared distance or an inner product."""
        xp = namespace(z)
        one = namespace(z).ones_like(z[:, :1])
        if self.kernel == "inner_product":
            return z, z
        if self.hyperbolic:
            return xp.concat([z, one], axis=1), xp.concat([z[:, :1], -z[:, 1:], -one], axis=1) * (2 / self.width**2)
        square = xp.vecdot(z, z)[:, None]
        return xp.concat([z, square, one], axis=1), xp.concat([-2 * z, one, square], axis=1)

    def descend(self, z: Array, step: Array) -> Array:
        """Move the positions by `step`, given in orthonormal frames."""
        return geometry.from_tangent(z, step) if self.hyperbolic else z + step

    def gradient(self, z: Array, lifted: Array) -> Array:
        """Turn a gradient in `lift`'s first array into one in orthonormal frames at the positions."""
        if self.kernel == "inner_product":
            return lifted
        if not self.hyperbolic:
            return lifted[:, :-2] + 2 * z * lifted[:, -2:-1]
        space = lifted[:, 1:-1] + lifted[:, :1] * z[:, 1:] / z[:, :1]
        outward = namespace(z).vecdot(z[:, 1:], space)[:, None] / (1 + z[:, :1])
        return space + outward * z[:, 1:]

    def similarity(self, argument: Array) -> tuple[Array, Array]:
        """Return K and its slope."""
        xp = namespace(argument)
        if self.kernel == "inner_product":
            return argument, xp.ones_like(argument)
        if self.kernel == "gaussian":
            value = xp.exp(at_least(-argument, -300.0))
            return value, -value
        value = 1 / (argument + 1)
        return value, -(value * value)

    def link(self, argument: Array) -> tuple[Array, Array]:
        """Return g(K) and its slope."""
        if self.loss == "kl" and self.kernel == "gaussian":
            return -argument, -namespace(argument).ones_like(argument)
        value, slope = self.similarity(argument)
        return (namespace(value).log(value), slope / value) if self.loss == "kl" else (value, slope)

    def combine(self, z: Array, a: Array, b: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """Return the objective, less its constant, and its slopes in Z, A and B."""
        if self.loss == "kl":
            return namespace(z).log(z) - b, (1 / z, 0.0, -1.0)
        if self.kernel == "inner_product":
            return a - 2 * b, (0.0, 1.0, -2.0)
        per_z = 2 * b / z**2 - 2 * a / z**3
        return a / z**2 - 2 * b / z, (per_z, 1 / z**2, -2 / z)
