"""The multinomial logit (MNL) model: probabilities, log-loss and its derivatives.

`features` has one row per reachable outcome, shape (U, d). Where many sets are stacked, a boolean
`mask` marks the real outcomes of sets that have fewer than U.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mnlnb import checks, kernels
from mnlnb.checks import Array


def reachable_sets(features: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array]:
    """Checked features (n, U, d) with zeros for padding, and logit offsets (n, U) of 0 or -inf."""
    phi = checks.floats("features", features)
    if phi.ndim < 2 or 0 in phi.shape[-2:]:
        raise ValueError(f"features must have shape (..., U, d) with U, d >= 1, not {phi.shape}")
    checks.has_room("the work on features", *phi.shape[:-1], phi.shape[-1] + 4)
    offsets = np.zeros(phi.shape[:-1])
    if mask is not None:
        real = checks.indices("mask", mask, phi.shape[:-1], 2) == 1
        if not real.any(axis=-1).all():
            raise ValueError("mask leaves a set with no outcome")
        phi, offsets[~real] = phi * real[..., None], -np.inf
    return phi.reshape(-1, *phi.shape[-2:]), offsets.reshape(-1, phi.shape[-2])


class Likelihood:
    """The log-loss of observed outcomes, as a function of theta.

    features (n, U, d), outcomes (n,), mask (n, U) and non-negative weights (n,).
    """

    def __init__(
        self,
        features: ArrayLike,
        outcomes: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        phi = checks.shaped("features", features, ("n", "U", "d"))
        self.features, self.offsets = reachable_sets(phi, mask)
        n, width, self.dim = phi.shape
        seen = checks.indices("outcomes", outcomes, (n,), width)
        hidden = ~self.mask[np.arange(n), seen]
        checks.refuse_where("outcomes", seen, hidden, "the mask rules that outcome out")
        self.counts = np.zeros((n, width))
        self.counts[np.arange(n), seen] = checks.weights("weights", weights, n)

    @classmethod
    def from_counts(
        cls, features: ArrayLike, counts: ArrayLike, mask: ArrayLike | None = None
    ) -> "Likelihood":
        """The same from how often each outcome of each set was seen: counts (n, U)."""
        seen = checks.floats("counts", counts, ("n", "U"))
        phi = checks.floats("features", features, (*seen.shape, "d"))
        data = cls.trusting(*reachable_sets(phi, mask), seen.copy())
        bad = (seen < 0) | (~data.mask & (seen > 0))
        checks.refuse_where("counts", seen, bad, "must be non-negative, and 0 where masked")
        return data

    @classmethod
    def trusting(cls, features: Array, offsets: Array, counts: Array) -> "Likelihood":
        """From arrays that have been checked already."""
        data = cls.__new__(cls)
        data.features, data.offsets, data.counts = features, offsets, counts
        data.dim = features.shape[2]
        return data

    def with_counts(self, counts: Array, keep: NDArray[np.bool_]) -> "Likelihood":
        """The sets that `keep` marks, with other counts."""
        return self.trusting(self.features[keep], self.offsets[keep], counts[keep])

    @property
    def mask(self) -> NDArray[np.bool_]:
        """(n, U): which outcomes are real."""
        return self.offsets == 0

    def derivatives(self, theta: ArrayLike) -> tuple[float, Array, Array]:
        """Loss, gradient and Hessian, summed over the data. Costs O(n U d^2)."""
        checks.fits_in_memory("the Hessian", self.dim, self.dim)
        loss, gradient, rows = self._evaluate(theta)
        return loss, gradient, rows.T @ rows

    def loss(self, theta: ArrayLike) -> float:
        """The total log-loss at theta."""
        return self._evaluate(theta)[0]

    def _evaluate(self, theta: ArrayLike) -> tuple[float, Array, Array]:
        point = checks.floats("theta", theta, (self.dim,))
        return kernels.log_loss(point, self.features, self.offsets, self.counts)


def one_sample(features: ArrayLike, outcome: int, dim: int | str = "d") -> Likelihood:
    """The checked likelihood of one sample: features (U, d), and the row that happened."""
    phi = checks.floats("features", features, ("U", dim))
    if not (type(outcome) in (int, np.int64) and 0 <= outcome < len(phi) and phi.size):
        return Likelihood(phi[None], checks.indices("outcome", outcome, (), len(phi))[None])
    offsets, counts = np.zeros((1, len(phi))), np.zeros((1, len(phi)))  # the same, but sooner
    counts[0, outcome] = 1
    return Likelihood.trusting(phi[None], offsets, counts)


def probabilities(theta: ArrayLike, features: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """The softmax of features @ theta. Features (..., U, d) give probabilities (..., U)."""
    phi, offsets = reachable_sets(features, mask)
    p = kernels.predict(checks.floats("theta", theta, phi.shape[-1:]), phi, offsets)
    return p.reshape(np.shape(features)[:-1])


def loss(theta: ArrayLike, features: ArrayLike, outcome: int) -> float:
    """The log-loss of one sample, -log p_outcome(theta)."""
    return one_sample(features, outcome).loss(theta)


def gradient(theta: ArrayLike, features: ArrayLike, outcome: int) -> Array:
    """Slope of the log-loss: the expected feature less the observed one."""
    return one_sample(features, outcome)._evaluate(theta)[1]


def hessian(theta: ArrayLike, features: ArrayLike) -> Array:
    """Curvature of the log-loss: the covariance of the features under p(theta)."""
    return one_sample(features, 0).derivatives(theta)[2]


def taylor_factor(spread: ArrayLike) -> Array:
    """c(R) = 2 (exp(-R) + R - 1) / R^2: the share of the quadratic term that the loss keeps.

    R is the range of the change in the logits. c decreases, and c(0) = 1.
    """
    ranges = checks.floats("spread", spread)
    checks.has_room("spread", *ranges.shape, copies=9)  # as Python objects
    return np.vectorize(kernels.taylor_factor, [float])(ranges)[()]
