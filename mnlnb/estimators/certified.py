"""A one-pass estimator whose radius comes from the data and holds at all times.

This goes beyond the talk. It is our own result, proved in chapter 08 and not peer reviewed.
"""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.estimators.certified_step import certified_steps, logit_intervals
from mnlnb.estimators.omd import OnePass
from mnlnb.kernels import TIE


class RefutedWarning(UserWarning):
    """The data contradict what the certified set assumes."""


def warn_refuted() -> None:
    warnings.warn(
        "a theta outside the certified set predicts the data far better: the bound is too "
        "small, the model is wrong, or the delta event happened. Nothing is certified any more.",
        RefutedWarning,
        stacklevel=3,
    )


def starting_constants(dim: int, bound: float, delta: float, sets: int = 1) -> tuple[float, float]:
    """The ridge 4d/B^2 and the first radius, for `sets` sets that are all to hold."""
    ridge = 4 * checks.integer("dim", dim) / checks.positive("bound", bound) ** 2
    return ridge, math.sqrt(4 * dim + 2 * math.log(sets / checks.probability("delta", delta)))


def proposal_constants(dim: int, bound: float) -> tuple[float, float]:
    """The ridge and radius of the bold estimator. No guarantee rests on them."""
    return dim / bound**2, math.sqrt(dim)


def approves(best_upper: float, lower: float, upper: float) -> bool:
    """Whether a proposal's regret is certainly at most twice the width of its own bounds."""
    return best_upper - lower <= 2 * (upper - lower) + TIE


def widened(lower: float, upper: float, most: float) -> tuple[float, float]:
    """A certificate with room for rounding."""
    return max(float(lower) - TIE, 0.0), min(float(upper) + TIE, float(most))


class CertifiedOMD(OnePass):
    """With probability 1 - delta, |theta* - theta| <= radius in the Hessian, after every sample.

    The features may be chosen from the past in any way. It needs the MNL model to be right and
    |theta*| <= bound. If the data show the bound to be too small, it warns, sets `refuted` and
    stops: the radius and the intervals are then infinite. Other wrong models can go unnoticed.
    """

    def __init__(self, dim: int, bound: float, delta: float = 0.05) -> None:
        ridge, radius = starting_constants(dim, bound, delta)
        super().__init__(dim, bound, ridge)
        self.delta, self.refuted, self._radius = delta, False, np.array([radius])
        self._doubt = np.zeros(1)

    @property
    def radius(self) -> float:
        """The ellipsoid's radius in the Hessian; infinite once refuted."""
        return math.inf if self.refuted else self._radius.item()

    def contains(self, theta: ArrayLike) -> bool:
        """Whether theta is in both the ellipsoid and the ball. Once refuted, anything is."""
        point = checks.floats("theta", theta, (self.dim,))
        error = self._factor @ (point - self._theta)
        inside = math.sqrt(point @ point) <= self.bound * (1 + 1e-9)
        return self.refuted or (inside and math.sqrt(error @ error) <= self.radius)

    def interval(self, rows: ArrayLike) -> Array:
        """(2, n): the least and the most that x.theta* can be, for each x of rows (n, d)."""
        x = self._rows(rows)
        if self.refuted:
            return np.tile([[-np.inf], [np.inf]], len(x))
        return logit_intervals(self._theta, self._factor, self.radius, self.bound, x)

    def _learn(self, features: Array, offsets: Array, labels: Array) -> None:
        if (width := labels.shape[1]) ** 2 > checks.SMALL:
            checks.fits_in_memory("the pairs of outcomes", width, width)
        state = self._theta[None], self._factor[None], self._radius, self._doubt
        samples = features, offsets, np.arange(len(labels)), labels.argmax(axis=1)
        moved = np.empty(1, bool)
        if not self.refuted and not certified_steps(*state, *samples, self.bound, moved):
            self.refuted = True
            warn_refuted()
