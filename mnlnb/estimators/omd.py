"""Online mirror descent as an estimator: each sample is used once and then forgotten."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks, kernels
from mnlnb.checks import Array
from mnlnb.estimators.newton import gram_of, minimise
from mnlnb.model import Likelihood, one_sample


def project(point: ArrayLike, matrix: ArrayLike, bound: float) -> Array:
    """The point of the ball nearest to `point` in the norm of a positive definite matrix."""
    x = checks.floats("point", point, ("d",)).copy()
    metric, bound = checks.floats("matrix", matrix, 2 * x.shape), checks.positive("bound", bound)
    checks.has_room("matrix", *metric.shape, copies=3)
    try:
        factor = np.linalg.cholesky((metric + metric.T) / 2).T.copy()
    except np.linalg.LinAlgError:
        raise ValueError("matrix must be positive definite") from None
    if np.linalg.norm(x) > bound:
        kernels.project(factor, x, bound)
    return x


class MirrorDescent:
    """State and settings of an estimator that starts at theta = 0 and Hessian ridge * I."""

    def __init__(self, dim: int, bound: float, ridge: float = 1.0, step: float = 1.0) -> None:
        self.dim = checks.integer("dim", dim)
        self.bound = checks.positive("bound", bound, or_inf=True)
        self.ridge, self.step = checks.positive("ridge", ridge), checks.positive("step", step)
        checks.fits_in_memory("the Hessian", dim, dim, copies=2)
        self._theta, self._factor = np.zeros(dim), np.sqrt(self.ridge) * np.eye(dim)

    @property
    def theta(self) -> Array:
        """The estimate, (d,)."""
        return self._theta.copy()

    @property
    def hessian(self) -> Array:
        """ridge * I plus each sample's curvature at the estimate that followed it."""
        return gram_of(self._factor)

    def uncertainty(self, rows: ArrayLike) -> Array:
        """The length of each of rows (n, d) in the inverse Hessian."""
        return kernels.inverse_norms(self._factor, self._rows(rows))

    def _rows(self, rows: ArrayLike) -> Array:
        x = checks.floats("rows", rows, ("n", self.dim))
        if x.size > checks.SMALL:
            checks.has_room("rows", *x.shape, copies=2)
        return x


class OnePass(MirrorDescent, ABC):
    """An estimator whose step is one compiled call, for one sample or for many."""

    def update(self, features: ArrayLike, outcome: int) -> None:
        """Learn from one sample: features (U, d), and the row that happened."""
        data = one_sample(features, outcome, self.dim)
        self._learn(data.features, data.offsets, data.counts)

    def update_many(
        self, features: ArrayLike, outcomes: ArrayLike, mask: ArrayLike | None = None
    ) -> None:
        """`update` on each of n samples in turn: features (n, U, d), outcomes (n,), mask (n, U)."""
        data = Likelihood(checks.floats("features", features, ("n", "U", self.dim)), outcomes, mask)
        self._learn(data.features, data.offsets, data.counts)

    @abstractmethod
    def _learn(self, features: Array, offsets: Array, labels: Array) -> None: ...


class OMD(OnePass):
    """The talk's one-pass estimator: a Newton-like step, the true projection, and a look-ahead.

    A sample costs O(U d^2), or up to O(d^3) when it pushes theta out of the ball.
    `bound=np.inf` never projects.
    """

    def _learn(self, features: Array, offsets: Array, labels: Array) -> None:
        state, order = (self._theta[None], self._factor[None]), np.arange(len(labels))
        samples = features, offsets, labels, order, order
        kernels.omd_steps(*state, *samples, self.step, self.bound, np.empty(1, bool))


class ImplicitOMD(MirrorDescent):
    """OMD on the loss itself and not its expansion, so each sample needs an inner solver."""

    def update(self, features: ArrayLike, outcome: int) -> None:
        """Learn from one sample: features (U, d), and the row that happened."""
        data = one_sample(features, outcome, self.dim)
        root, now = self._factor / self.step**0.5, self._theta
        self._theta = minimise(data, root.T @ root, now, centre=now, bound=self.bound, root=root)
        _, _, rows = kernels.log_loss(self._theta, data.features, data.offsets, data.counts)
        kernels.absorb(self._factor, rows)
