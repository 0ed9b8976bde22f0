"""The Poincaré ball: points of norm below 1, along the last axis."""

from __future__ import annotations

from hypercell._backend import Array, namespace
from hypercell.geometry.lorentz import chord_to_distance, from_space


def conformal_factor(p: Array) -> Array:
    """Compute 2 / (1 − ‖p‖²), the geodesic length of a unit step at `p`. It equals 1 + x₀."""
    return 2 / (1 - namespace(p).vecdot(p, p))


def to_ball(x: Array) -> Array:
    """Project points of the hyperboloid into the ball: space / (1 + x₀).

    Examples
    --------
    >>> hc.geometry.to_ball(y).round(4)
    array([0.3333, 0.    ])
    """
    return x[..., 1:] / (1 + x[..., :1])


def from_ball(p: Array) -> Array:
    """Invert :func:`to_ball`.

    Examples
    --------
    >>> hc.geometry.from_ball(np.array([1 / 3, 0]))
    array([1.25, 0.75, 0.  ])
    """
    return from_space(conformal_factor(p)[..., None] * p)


def ball_distance(p: Array, q: Array) -> Array:
    """Compute the geodesic distance between points of the ball.

    Examples
    --------
    >>> print(hc.geometry.ball_distance(np.zeros(2), np.array([1 / 3, 0])).round(4))
    0.6931
    """
    return chord_to_distance(conformal_factor(p) * conformal_factor(q) * namespace(p).vecdot(p - q, p - q))


def mobius_add(p: Array, q: Array) -> Array:
    """Compute p ⊕ q: move `q` by the translation that takes the ball's centre to `p`.

    Examples
    --------
    >>> hc.geometry.mobius_add(np.array([0.5, 0]), np.array([0.5, 0]))
    array([0.8, 0. ])
    """
    xp = namespace(p)
    pp, pq, qq = (xp.vecdot(a, b)[..., None] for a, b in ((p, p), (p, q), (q, q)))
    return ((1 + 2 * pq + qq) * p + (1 - pp) * q) / (1 + 2 * pq + pp * qq)
