"""Operations in hyperbolic space of curvature −1, on NumPy arrays or torch tensors.

Points lie along the last axis, and the other axes broadcast.
"""

from hypercell.geometry.lorentz import (
    distance,
    exp,
    from_space,
    from_tangent,
    geodesic,
    inner,
    log,
    origin,
    pairwise_distance,
    squared_chord,
    to_tangent,
    translate,
    transport,
)
from hypercell.geometry.mean import dispersion, frechet_mean
from hypercell.geometry.poincare import ball_distance, from_ball, mobius_add, to_ball

__all__ = [
    "ball_distance",
    "dispersion",
    "distance",
    "exp",
    "frechet_mean",
    "from_ball",
    "from_space",
    "from_tangent",
    "geodesic",
    "inner",
    "log",
    "mobius_add",
    "origin",
    "pairwise_distance",
    "squared_chord",
    "to_ball",
    "to_tangent",
    "translate",
    "transport",
]
