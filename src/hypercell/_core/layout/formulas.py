"""The layout's loss, through its slopes in the squared chord s = 2 (cosh d − 1). For scalars and arrays alike."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array

HALF, ONE, TWO = np.float32(0.5), np.float32(1), np.float32(2)  # plain numbers would widen kernels to float64
NEAR = np.float32(0.02)  # keeps a tether's slope finite at distance 0


def similarity(chord: Array, sharpness: Array) -> Array:
    """Compute the Cauchy kernel q = 1 / (1 + s / width²). Attraction has the slope q, and repulsion −q²."""
    return ONE / (chord * sharpness + ONE)


def tether(chord: Array, goal: Array) -> Array:
    """Compute the slope of 4 log cosh((d − t) / 2), a robust squared error, from goal = eᵗ and with no logarithm."""
    half = chord * HALF
    sinh = (half * (half + TWO)) ** HALF
    growth = half + sinh + ONE
    return (growth - goal) / ((growth + goal) * (sinh + NEAR))
