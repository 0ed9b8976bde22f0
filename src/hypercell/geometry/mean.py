"""The Fréchet mean and the dispersion about it."""

from __future__ import annotations

from collections.abc import Callable

from hypercell._backend import Array, at_least, like, namespace, segment_sum
from hypercell.geometry.lorentz import distance, inner, normalize, origin, pairwise_cosh, translate

MAX_STEPS = 200
TOLERANCE = 1e-11  # a step this short ends the iteration


def _pull(cosh: Array) -> Array:
    """Give d / sinh d, a point's weight in the iteration of Lou et al. (2020)."""
    xp = namespace(cosh)
    length = at_least(xp.acosh(at_least(cosh, 1.0)), 1e-8)
    return length / xp.sinh(length)


def _fixed_point(total: Array, reweighted: Callable[[Array], Array], tolerance: float = TOLERANCE) -> Array:
    mean = normalize(total)
    for _ in range(MAX_STEPS):
        mean, previous = normalize(reweighted(mean)), mean
        if float(namespace(mean).max(distance(mean, previous))) < tolerance:
            break
    return mean


def frechet_mean(x: Array, weights: Array | None = None) -> Array:
    """Find the point with the least weighted sum of squared distances to the rows of `x`.

    Parameters
    ----------
    x
        Points, of shape (n, d + 1).
    weights
        Of shape (n,), or (m, n) for m means at once. By default equal.

    Examples
    --------
    >>> hc.geometry.frechet_mean(np.stack([x, y])).round(4)
    array([1.0607, 0.3536, 0.    ])
    """
    xp = namespace(x)
    given = xp.ones_like(x[:, 0]) if weights is None else weights
    rows = xp.reshape(given, (-1, x.shape[0]))
    means = _fixed_point(rows @ x, lambda mean: (rows * _pull(pairwise_cosh(mean, x))) @ x)
    return means[0] if given.ndim == 1 else means


def group_means(x: Array, group: Array, n_groups: int) -> Array:
    """Find the Fréchet mean of each group of rows, to 1e-6. No group may be empty."""
    return _fixed_point(
        segment_sum(x, group, n_groups),
        lambda means: segment_sum(x * _pull(-inner(means[group], x))[:, None], group, n_groups),
        tolerance=1e-6,
    )


def dispersion(x: Array) -> Array:
    """Compute the mean squared distance of the rows of `x` to their Fréchet mean.

    Examples
    --------
    >>> print(hc.geometry.dispersion(np.stack([x, y])).round(4))
    0.1201
    """
    return namespace(x).mean(distance(frechet_mean(x), x) ** 2)


def centered(x: Array, about: Array) -> Array:
    """Translate the rows of `x`, so that the Fréchet mean of the rows of `about` is at the origin."""
    return translate(frechet_mean(about), like(origin(x.shape[1] - 1), x), x)
