"""Lowering stress: the squared differences between geodesic distances and their targets."""

from __future__ import annotations

from dataclasses import dataclass

from hypercell import geometry
from hypercell._backend import Array, at_least, namespace
from hypercell.geometry.lorentz import in_frame


@dataclass(frozen=True)
class Descent:
    """Steps with momentum against stress. Stored models hold these values, so that they can change."""

    n_steps: int
    rough_steps: int = 0  # the first so many each look at another quarter of the anchors
    momentum: float = 0.7  # more overshoots within so few steps
    max_step: float = 0.5  # curvature amplifies errors, so longer steps can send an outlier off for good

    def __call__(self, z: Array, anchors: Array | None, targets: Array) -> Array:
        """Move `z` so that its distances to the anchors, by default to itself, approach `targets`."""
        xp = namespace(z)
        targets = xp.astype(targets, xp.float32)
        weights = 1 / (targets + 0.2 * xp.mean(targets, axis=1, keepdims=True))  # as Sammon's, to favour near anchors
        weights = weights / xp.sum(weights, axis=1, keepdims=True)
        velocity = xp.zeros_like(z[:, 1:])
        for number in range(self.n_steps):
            stride = 4 if number < self.rough_steps else 1
            some = slice(number % stride, None, stride)
            others = (z if anchors is None else anchors)[some]
            cosh = z @ xp.concat([others[:, :1], -others[:, 1:]], axis=1).T
            cosh -= 1
            excess = at_least(xp.astype(cosh, xp.float32), 1e-10)  # past that subtraction, single precision is enough
            sinh = xp.sqrt((excess + 2) * excess)
            pull = (xp.log(excess + sinh + 1) - targets[:, some]) * weights[:, some] / sinh
            total = stride * (xp.astype(pull, xp.float64) @ others)
            step = total + geometry.inner(total, z)[:, None] * z
            velocity = self.momentum * velocity + in_frame(z, step)
            velocity /= at_least(xp.sqrt(xp.vecdot(velocity, velocity)) / self.max_step, 1.0)[:, None]
            z = geometry.from_tangent(z, velocity)
        return z
