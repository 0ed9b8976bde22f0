"""The one optimiser rule: Adam (Kingma and Ba 2015), with one second moment a point, so that axes do not matter."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array
from hypercell._backend.scalars import HALF, ONE, TINY

MOMENTUM, MEMORY = np.float32(0.9), np.float32(0.99)  # a short memory, since the loss changes as it cools


def adam(velocity: Array, mean_square: Array, gradient: Array, square: Array) -> tuple[Array, Array, Array]:
    """Take in a gradient and its squared length. Return the running means of both, and the direction uphill."""
    velocity = velocity * MOMENTUM + gradient * (ONE - MOMENTUM)
    mean_square = mean_square * MEMORY + square * (ONE - MEMORY)
    return velocity, mean_square, velocity / (mean_square + TINY) ** HALF


def warm_up(step: int) -> float:
    """Give the factor on the rate that makes up for starting from zeros, at a step counted from 0."""
    return float(np.sqrt(1 - MEMORY ** (step + 1)) / (1 - MOMENTUM ** (step + 1)))
