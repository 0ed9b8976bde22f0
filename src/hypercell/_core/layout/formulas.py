"""The layout's forces and its step, for scalars and arrays alike."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array
from hypercell._backend.scalars import HALF, ONE, TWO

RIM = np.float32(0.96)  # no cell goes further out, where the tethers' forces would differ too much between neighbours
NEAR = np.float32(0.02)  # keeps a tether's slope finite at distance 0


def similarity(square: Array, sharpness: Array) -> Array:
    """Compute the Cauchy kernel q = 1 / (1 + d² / width²). In d², attraction has the slope q, and repulsion −q²."""
    return ONE / (square * sharpness + ONE)


def tether(chord: Array, goal: Array) -> Array:
    """Compute the slope of 4 log cosh((d − t) / 2) in the squared chord, from goal = eᵗ and with no logarithm."""
    half = chord * HALF
    sinh = (half * (half + TWO)) ** HALF
    growth = half + sinh + ONE
    return (growth - goal) / ((growth + goal) * (sinh + NEAR))
