"""kappa: the least product p_i p_j of two outcomes of one set, over the ball |theta| <= bound.

Finding it means maximising a convex function, so it is bracketed: `kappa_floor` <= kappa <=
`kappa`. Features are (..., U, d). With no set of two outcomes there is nothing to learn, and both
return 1.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.model import reachable_sets


def _about_midpoints(features: ArrayLike, mask: ArrayLike | None) -> Iterator[tuple[Array, Array]]:
    """For each i < j, x_k = phi_k - (phi_i + phi_j)/2. Then p_i p_j = (sum_k exp x_k.theta)^-2."""
    phi, offsets = reachable_sets(features, mask)
    _, width, dim = phi.shape
    checks.fits_in_memory("the pairs of outcomes", width, width, dim, copies=3)
    most = max(1, 2**22 // (width * width * dim))  # sets at a time: each needs all its pairs
    for i, j in combinations(range(width), 2):
        both = np.flatnonzero(offsets[:, i] + offsets[:, j] == 0)
        for first in range(0, len(both), most):
            sets = both[first : first + most]
            yield phi[sets] - phi[sets][:, [i, j]].mean(axis=1, keepdims=True), offsets[sets]


def kappa(features: ArrayLike, bound: float, mask: ArrayLike | None = None) -> float:
    """The least p_i p_j that a local search finds: an upper bound, and exact for two outcomes.

    From each x_k in turn, theta jumps to the point of the sphere that its gradient points at,
    which cannot lower a convex function.
    """
    bound, worst = checks.positive("bound", bound), 0.0
    for x, offsets in _about_midpoints(features, mask):
        direction, logits = x, np.zeros(1)
        for _ in range(200):
            length = np.linalg.norm(direction, axis=-1, keepdims=True)
            thetas = bound * (direction / np.where(length > 0, length, 1))
            before, logits = logits, thetas @ x.mT
            if np.abs(logits - before).max() < 1e-8:
                break
            direction = softmax(logits + offsets[:, None], axis=-1) @ x
        worst = max(worst, logsumexp(logits + offsets[:, None], axis=-1).max())
    return float(np.exp(-2 * worst))


def kappa_floor(features: ArrayLike, bound: float, mask: ArrayLike | None = None) -> float:
    """A proved lower bound, within a factor U^2 of kappa. Theory constants use this one.

    1/(p_i p_j) is the sum over k and l of exp((x_k + x_l).theta); bound each term on its own.
    """
    bound, worst = checks.positive("bound", bound), 0.0
    for x, offsets in _about_midpoints(features, mask):
        lengths = np.linalg.norm(x[:, :, None] + x[:, None], axis=-1)
        exponents = bound * lengths + offsets[:, :, None] + offsets[:, None]
        worst = max(worst, logsumexp(exponents, axis=(1, 2)).max())
    return float(np.exp(-worst))
