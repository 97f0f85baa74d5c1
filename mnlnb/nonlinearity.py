"""kappa: the least product p_i p_j of two outcomes of one set, over the ball |theta| <= bound.

Finding it means maximising a convex function, so it is bracketed: `kappa_floor` <= kappa <=
`kappa`. Features are (..., U, d). With no set of two outcomes there is nothing to learn, and both
return 1.
"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from mnlnb import checks, kernels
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
    bound, (phi, offsets) = checks.positive("bound", bound), reachable_sets(features, mask)
    checks.fits_in_memory("the pairs of outcomes", phi.shape[1], phi.shape[1])
    return math.exp(-_worst_pair(phi, offsets, bound))


@kernels.compiled
def _worst_pair(features: Array, offsets: Array, bound: float) -> float:
    """The log of that sum's bound, at its largest over sets and pairs. O(U^4) a set, at most.

    In squared distances D, |x_k + x_l|^2 = a_k + a_l - D_kl, where a_k = D_ki + D_kj - D_ij / 2.
    """
    worst = 0.0
    for n in range(len(features)):
        real = np.flatnonzero(offsets[n] == 0)
        count, phi = len(real), features[n]
        far, a, sums = np.zeros((count, count)), np.empty(count), np.empty(count)
        for i in range(count):
            for j in range(count):
                for k in range(phi.shape[1]):
                    far[i, j] += (phi[real[i], k] - phi[real[j], k]) ** 2
        for i in range(count):
            for j in range(i):
                top = total = 0.0
                for k in range(count):
                    a[k], sums[k] = max(far[i, k] + far[j, k] - far[i, j] / 2, 0.0), 0.0
                    top = max(top, bound * math.sqrt(2 * a[k]))
                for k in range(count):
                    total += kernels.fast_exp((bound * math.sqrt(2 * a[k]) - top) / 2)
                if top + 2 * math.log(total) > worst:  # else |x_k| + |x_l| already rules it out
                    for k in range(count):
                        for m in range(count):
                            length = math.sqrt(max(a[k] + a[m] - far[k, m], 0.0))
                            sums[m] += kernels.fast_exp(min(bound * length - top, 0.0))
                    worst = max(worst, top + math.log(sums.sum()))
    return worst
