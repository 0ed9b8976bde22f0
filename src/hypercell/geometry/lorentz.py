"""The Lorentz model: points x with ⟨x, x⟩ = −1 and x₀ > 0, along the last axis, time coordinate first."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array, at_least, namespace

TINY = 1e-30  # stands in for a zero length, so that sinh(r) / r and its kin come out as 1


def _length(v: Array) -> Array:
    xp = namespace(v)
    return at_least(xp.sqrt(xp.vecdot(v, v)), TINY)[..., None]


def origin(n_dims: int) -> np.ndarray:
    """Return the point (1, 0, …, 0) of the hyperbolic space with `n_dims` dimensions.

    Examples
    --------
    >>> hc.geometry.origin(2)
    array([1., 0., 0.])
    """
    return np.eye(1, n_dims + 1)[0]


def from_space(space: Array) -> Array:
    """Complete space coordinates to points, with x₀ = √(1 + ‖space‖²).

    Examples
    --------
    >>> hc.geometry.from_space(np.array([0.75, 0.0]))
    array([1.25, 0.75, 0.  ])
    """
    xp = namespace(space)
    return xp.concat([xp.sqrt(1 + xp.vecdot(space, space))[..., None], space], axis=-1)


def inner(x: Array, y: Array) -> Array:
    """Compute the Lorentzian product ⟨x, y⟩ = −x₀y₀ + Σᵢ xᵢyᵢ.

    Examples
    --------
    >>> print(hc.geometry.inner(y, y))
    -1.0
    """
    return namespace(x).vecdot(x[..., 1:], y[..., 1:]) - x[..., 0] * y[..., 0]


def squared_chord(x: Array, y: Array) -> Array:
    """Compute the squared Lorentzian distance ⟨x − y, x − y⟩ = 2 (cosh d − 1), without cancellation.

    Examples
    --------
    >>> print(hc.geometry.squared_chord(x, y))
    0.5
    """
    xp = namespace(x)
    step = x[..., 1:] - y[..., 1:]
    time_step = xp.vecdot(step, x[..., 1:] + y[..., 1:]) / (x[..., 0] + y[..., 0])
    lower = xp.where(x[..., :1] < y[..., :1], x, y)
    # The difference of the two points in the ball, times (1 + x₀)(1 + y₀).
    gap = step * (1 + lower[..., :1]) - lower[..., 1:] * time_step[..., None]
    return xp.vecdot(gap, gap) / ((1 + x[..., 0]) * (1 + y[..., 0]))


def chord_to_distance(squared: Array) -> Array:
    """Turn a squared chord into the geodesic distance."""
    xp = namespace(squared)
    return 2 * xp.asinh(xp.sqrt(squared) / 2)


def distance(x: Array, y: Array) -> Array:
    """Compute the geodesic distance acosh(−⟨x, y⟩), accurately for very close and very distant points.

    Examples
    --------
    >>> print(hc.geometry.distance(x, y).round(4))
    0.6931
    """
    return chord_to_distance(squared_chord(x, y))


def pairwise_cosh(x: Array, y: Array) -> Array:
    """Compute −⟨x, y⟩, the cosh of the distance, between all rows of `x` and of `y`."""
    xp = namespace(x)
    return at_least(x @ xp.concat([y[..., :1], -y[..., 1:]], axis=-1).mT, 1.0)


def pairwise_distance(x: Array, y: Array) -> Array:
    """Compute distances between all rows of `x` and of `y`, by one matrix product.

    Distances below about 1e-8 · x₀ are lost to rounding; :func:`distance` keeps them.

    Examples
    --------
    >>> hc.geometry.pairwise_distance(points[:3], points[:5]).shape
    (3, 5)
    """
    return namespace(x).acosh(pairwise_cosh(x, y))


def exp(x: Array, v: Array) -> Array:
    """Follow the tangent vector `v` from `x`: cosh‖v‖ x + sinh‖v‖ v / ‖v‖.

    Examples
    --------
    >>> hc.geometry.exp(x, np.array([0, np.log(2), 0]))
    array([1.25, 0.75, 0.  ])
    """
    xp = namespace(x)
    length = _length(in_frame(x, v))  # measured at the origin, for accuracy
    return from_space(xp.cosh(length) * x[..., 1:] + xp.sinh(length) / length * v[..., 1:])


def log(x: Array, y: Array) -> Array:
    """Find the tangent vector at `x` that leads to `y`: d / sinh d · (y − cosh d · x).

    Examples
    --------
    >>> hc.geometry.log(x, y).round(4)
    array([0.    , 0.6931, 0.    ])
    """
    chord = squared_chord(x, y)[..., None]
    length = at_least(chord_to_distance(chord), TINY)
    return length / namespace(x).sinh(length) * (y - x - chord / 2 * x)


def geodesic(x: Array, y: Array, t: Array | float) -> Array:
    """Find the point a fraction `t` of the way from `x` to `y`.

    Examples
    --------
    >>> hc.geometry.geodesic(x, y, 0.5).round(4)
    array([1.0607, 0.3536, 0.    ])
    """
    xp = namespace(x)
    length = at_least(distance(x, y), TINY)[..., None]
    of_x = xp.sinh((1 - t) * length) * x[..., 1:]
    of_y = xp.sinh(t * length) * y[..., 1:]
    return from_space((of_x + of_y) / xp.sinh(length))


def transport(x: Array, y: Array, v: Array) -> Array:
    """Carry the tangent vector `v` from `x` to `y` in parallel: v + ⟨y, v⟩ (x + y) / (1 + cosh d).

    Examples
    --------
    >>> hc.geometry.transport(x, y, np.array([0.0, 1.0, 0.0]))
    array([0.75, 1.25, 0.  ])
    """
    return v + (inner(y, v) / (2 + squared_chord(x, y) / 2))[..., None] * (x + y)


def translate(x: Array, y: Array, z: Array) -> Array:
    """Move `z` by the isometry Exp_y ∘ transport ∘ Log_x that takes `x` to `y`. It is linear: z − βx + γy.

    Examples
    --------
    >>> hc.geometry.translate(x, y, y)
    array([2.125, 1.875, 0.   ])
    """
    alpha = 1 + squared_chord(x, y)[..., None] / 2
    beta = -inner((x + y) / (alpha + 1), z)[..., None]
    gamma = inner((y - (2 * alpha + 1) * x) / (alpha + 1), z)[..., None]
    return from_space(z[..., 1:] - beta * x[..., 1:] + gamma * y[..., 1:])


def in_frame(x: Array, v: Array) -> Array:
    """Express a tangent vector at x in the basis of `to_tangent`."""
    return v[..., 1:] - v[..., :1] * x[..., 1:] / (1 + x[..., :1])


def to_tangent(base: Array, x: Array) -> Array:
    """Express Log_base(x) in the orthonormal basis that transport from the origin gives: d numbers, not d + 1.

    Examples
    --------
    >>> hc.geometry.to_tangent(y, x).round(4)
    array([-0.6931,  0.    ])
    """
    xp = namespace(x)
    along = xp.vecdot(x[..., 1:], base[..., 1:])[..., None] / (1 + base[..., :1]) - x[..., :1]
    space = x[..., 1:] + along * base[..., 1:]
    length = _length(space)
    return xp.asinh(length) / length * space


def from_tangent(base: Array, v: Array) -> Array:
    """Invert :func:`to_tangent`.

    Examples
    --------
    >>> hc.geometry.from_tangent(x, np.array([np.log(2), 0]))
    array([1.25, 0.75, 0.  ])
    """
    xp = namespace(v)
    length = _length(v)
    space = xp.sinh(length) / length * v
    along = xp.vecdot(space, base[..., 1:])[..., None] / (1 + base[..., :1]) + xp.cosh(length)
    return from_space(space + along * base[..., 1:])


def normalize(total: Array) -> Array:
    """Scale a positive combination of points back on to the hyperboloid, which gives their centroid."""
    return from_space(total[..., 1:] / namespace(total).sqrt(at_least(-inner(total, total), TINY))[..., None])
