"""Three confidence sets round the MLE. Each is {|theta| <= bound : statistic(theta) <= radius}."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mnlnb import checks, kernels
from mnlnb.checks import Array
from mnlnb.estimators import local_search
from mnlnb.estimators.newton import check_room, factor_of, minimise
from mnlnb.estimators.theory import Theory, feature_scale
from mnlnb.model import Likelihood
from mnlnb.nonlinearity import kappa_floor


def anchored(features: Array, mask: NDArray[np.bool_]) -> Array:
    """The same model with a zero feature in every set, as the kappa-dependent analysis needs."""
    has_zero = np.asarray((mask & ~features.any(axis=-1)).any(axis=-1))
    first = np.take_along_axis(features, mask.argmax(axis=-1)[..., None, None], axis=-2)
    return (features - first * ~has_zero[..., None, None]) * mask[..., None]


class ConfidenceSet(ABC):
    radius: float
    centre: Array

    def __init__(self, data: Likelihood, bound: float, delta: float) -> None:
        self.data, self.bound = data, checks.positive("bound", bound)
        self.delta = checks.probability("delta", delta)
        check_room(data.dim)

    @abstractmethod
    def _statistic(self, theta: Array) -> float: ...

    def statistic(self, theta: ArrayLike) -> Array:
        """The quantity that the radius bounds, for one theta (d,) or a grid of them (..., d)."""
        points = checks.floats("theta", theta, (*np.shape(theta)[:-1], self.data.dim))
        values = [self._statistic(point) for point in points.reshape(-1, self.data.dim)]
        return np.reshape(values, points.shape[:-1])[()]

    def contains(self, theta: ArrayLike) -> NDArray[np.bool_]:
        """Whether theta (d,), or each of a grid of them (..., d), is in the set."""
        near = self.statistic(theta) <= self.radius
        return near & (np.linalg.norm(np.asarray(theta), axis=-1) <= self.bound * (1 + 1e-9))

    def _fit(self, ridge: float, bound: float = np.inf) -> Array:
        penalty = checks.positive("ridge", ridge) * np.eye(self.data.dim)
        return minimise(self.data, penalty, np.zeros(self.data.dim), bound=bound)

    def _theory(self, features: Array) -> Theory:
        width, scale = features.shape[1], feature_scale(features)
        return Theory(self.data.dim, self.bound, width, self.delta, scale=scale)


class KappaSet(ConfidenceSet):
    """Hwang and Oh's ellipsoid in the Gram matrix, whose radius grows as 1/kappa.

    `kappa` defaults to the proved floor for the sets in the data. It bounds the curvature on
    the ball only, so the centre is the penalised MLE on the ball.
    """

    def __init__(
        self,
        data: Likelihood,
        bound: float,
        delta: float = 0.05,
        *,
        ridge: float = 1.0,
        kappa: float | None = None,
    ) -> None:
        super().__init__(data, bound, delta)
        features, visits = anchored(data.features, data.mask), data.counts.sum(axis=1)
        self.kappa = kappa_floor(features, bound, data.mask) if kappa is None else kappa
        self.centre = self._fit(ridge, bound)
        rows = (features * np.sqrt(visits)[:, None, None]).reshape(-1, data.dim)
        self.gram = ridge * np.eye(data.dim) + rows.T @ rows
        self.radius = self._theory(features).kappa_radius(visits.sum(), self.kappa, ridge)

    def _statistic(self, theta: Array) -> float:
        return math.sqrt(max((theta - self.centre) @ self.gram @ (theta - self.centre), 0.0))


class LikelihoodRatioSet(ConfidenceSet):
    """Lee, Yun and Jun's convex set: the loss is within `radius` of its least on the ball."""

    def __init__(self, data: Likelihood, bound: float, delta: float = 0.05) -> None:
        super().__init__(data, bound, delta)
        phi, real = data.features, data.mask
        checks.fits_in_memory("the pairs of outcomes", phi.shape[1], *phi.shape[1:])
        self.centre = self._fit(1e-9 / bound**2, bound)  # this ridge moves the loss by < 1e-9
        self.least_loss = data.loss(self.centre)
        widths = np.zeros(len(phi))
        for i in range(1, phi.shape[1]):
            gaps = np.linalg.norm(phi[:, :i] - phi[:, [i]], axis=-1) * (real[:, :i] & real[:, [i]])
            widths = np.maximum(widths, gaps.max(axis=1))
        cover = max(math.e, 2 * math.e * bound * (data.counts.sum(axis=1) @ widths) / data.dim)
        self.radius = float(np.log(1 / delta) + data.dim * np.log(cover))

    def _statistic(self, theta: Array) -> float:
        return self.data.loss(theta) - self.least_loss


class LocalSet(ConfidenceSet):
    """The talk's set: the penalised loss's gradient is short in the inverse Hessian at theta.

    `ridge` and `radius` default to the theory constants. The set need not be convex.
    """

    def __init__(
        self,
        data: Likelihood,
        bound: float,
        delta: float = 0.05,
        *,
        ridge: float | None = None,
        radius: float | None = None,
    ) -> None:
        super().__init__(data, bound, delta)
        theory, k = self._theory(data.features), data.counts.sum() + 1
        self.ridge = checks.positive("ridge", theory.local_ridge(k) if ridge is None else ridge)
        radius = theory.local_radius(k) if radius is None else radius
        self.radius = checks.positive("radius", radius, or_zero=True)
        seen = data.features, data.offsets, data.counts
        self._region = *seen, self.ridge, self.radius, self.bound

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """The penalised MLE on the ball. The set itself needs no fit: G vanishes at the MLE."""
        return self._fit(self.ridge, self.bound)

    def _statistic(self, theta: Array) -> float:
        return math.sqrt(local_search.squared_statistic(theta, self._region)[0])

    @cached_property
    def _shape(self) -> Array:
        """An ellipsoid that is roughly the set, as the inverse of its matrix."""
        rows = kernels.log_loss(self.centre, *self._region[:3])[2]
        root = math.hypot(self.ridge**0.5, self.radius / self.bound) * np.eye(self.data.dim)
        inverse = np.linalg.inv(factor_of(rows, root))
        return self.radius**2 * inverse @ inverse.T

    def maximise(
        self, features: ArrayLike, values: ArrayLike, start: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """A local maximum of p(theta).values over the set, and its theta: a lower bound only.

        features (U, d) and values (U,). The search begins at `start`, or else at the centre.
        Three or more outcomes can make several peaks, so with no `start` it also begins where
        each outcome but the worst is likeliest.
        The centre is always a candidate, so a radius that empties the set gives its value.
        """
        phi = checks.floats("features", features, ("U", self.data.dim)).copy()
        payoff = checks.floats("values", values, (checks.integer("U", len(phi)),))
        checks.fits_in_memory("the pairs of outcomes", len(phi), len(phi))
        first = self.centre if start is None else start
        first = checks.floats("start", first, phi.shape[1:]).copy()
        found, lead = [self.centre], payoff - min(payoff)

        def peak(begin: Array, prize: Array) -> Array:
            return local_search.search(begin, phi, prize, self._region, self.centre, self._shape)

        if self.radius > 0 and max(lead) > 1e-12:
            better = np.flatnonzero(lead > 1e-12).tolist() if start is None and len(phi) > 2 else ()
            starts = [first, *(peak(first, np.eye(1, len(phi), i)[0]) for i in better)]
            found += [peak(begin, lead / max(lead)) for begin in starts]
        problem = phi[None], np.zeros((1, len(phi)))
        worth = [float(kernels.predict(theta, *problem)[0] @ payoff) for theta in found]
        return max(worth), found[worth.index(max(worth))].copy()
