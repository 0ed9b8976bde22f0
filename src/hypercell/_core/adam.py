"""The one optimiser rule: Adam (Kingma and Ba 2015), with one energy for each point, so that axes do not matter."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array

MOMENTUM, MEMORY = np.float32(0.9), np.float32(0.99)  # a short memory, since the loss changes as it cools
ONE, HALF, TINY = np.float32(1), np.float32(0.5), np.float32(1e-30)  # plain numbers would widen kernels to float64


def adam(velocity: Array, energy: Array, gradient: Array, square: Array) -> tuple[Array, Array, Array]:
    """Take in a gradient and its squared length. Return the new velocity and energy, and the direction uphill."""
    velocity = velocity * MOMENTUM + gradient * (ONE - MOMENTUM)
    energy = energy * MEMORY + square * (ONE - MEMORY)
    return velocity, energy, velocity / (energy + TINY) ** HALF


def warm_up(step: int) -> float:
    """Give the factor on the rate that makes up for starting from zeros, at a step counted from 0."""
    return float(np.sqrt(1 - MEMORY ** (step + 1)) / (1 - MOMENTUM ** (step + 1)))
