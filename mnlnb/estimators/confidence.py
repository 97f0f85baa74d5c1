"""Three confidence sets round the MLE. Each is {|theta| <= bound : statistic(theta) <= radius}."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mnlnb import checks, kernels
from mnlnb.checks import Array
from mnlnb.estimators.newton import factor_of, minimise
from mnlnb.estimators.theory import Theory, feature_scale
from mnlnb.model import Likelihood, probabilities
from mnlnb.nonlinearity import kappa_floor


def anchored(features: Array, mask: NDArray[np.bool_]) -> Array:
    """The same model with a zero feature in every set, as the kappa-dependent analysis needs."""
    has_zero = np.asarray((mask & ~features.any(axis=-1)).any(axis=-1))
    first = np.take_along_axis(features, mask.argmax(axis=-1)[..., None, None], axis=-2)
    return (features - first * ~has_zero[..., None, None]) * mask[..., None]


def gram_matrix(features: Array, visits: Array, ridge: float) -> Array:
    """ridge * I + the sum of phi phi' over every outcome of every visited set."""
    rows = (features * np.sqrt(visits)[:, None, None]).reshape(-1, features.shape[-1])
    return ridge * np.eye(features.shape[-1]) + rows.T @ rows


class ConfidenceSet(ABC):
    radius: float
    centre: Array

    def __init__(self, data: Likelihood, bound: float, delta: float) -> None:
        self.data, self.bound = data, checks.positive("bound", bound)
        self.delta = checks.probability("delta", delta)
        checks.fits_in_memory("the Hessian", data.dim, data.dim, copies=6)

    @abstractmethod
    def _statistic(self, theta: Array) -> float: ...

    def statistic(self, theta: ArrayLike) -> Array:
        """The quantity that the radius bounds, for one theta (d,) or a grid of them (..., d)."""
        points = checks.floats("theta", theta, (*np.shape(theta)[:-1], self.data.dim))
        values = [self._statistic(point) for point in points.reshape(-1, self.data.dim)]
        return np.reshape(values, points.shape[:-1])[()]

    def contains(self, theta: ArrayLike) -> NDArray[np.bool_]:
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
        self.centre, self.gram = self._fit(ridge, bound), gram_matrix(features, visits, ridge)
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
        self._root = math.sqrt(self.ridge) * np.eye(data.dim)

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """The penalised MLE on the ball. The set itself needs no fit: G vanishes at the MLE."""
        return self._fit(self.ridge, self.bound)

    def _newton_step(self, theta: Array) -> tuple[Array, Array]:
        data = self.data
        _, gradient, rows = kernels.log_loss(theta, data.features, data.offsets, data.counts)
        gradient += self.ridge * theta
        factor, step = factor_of(rows, self._root), gradient.copy()
        kernels.solve_lower(factor, step)
        kernels.solve_upper(factor, step)
        return gradient, step

    def _statistic(self, theta: Array) -> float:
        return np.sqrt(max(np.dot(*self._newton_step(theta)), 0.0))

    def _slack(self, theta: Array) -> Array:
        """The two constraints, each non-negative inside the set and at most 1."""
        return (
            1
            - np.array(
                [self._statistic(theta) / self.radius, math.sqrt(theta @ theta) / self.bound]
            )
            ** 2
        )

    def _slack_jacobian(self, theta: Array) -> Array:
        """With v = inverse(Hessian) G, the slope of G.v is 2G less the third derivative on v, v."""
        data, (gradient, v) = self.data, self._newton_step(theta)
        p = kernels.predict(theta, data.features, data.offsets)
        centred = data.features - p[:, None] @ data.features
        weights = data.counts.sum(axis=1, keepdims=True) * p * (centred @ v) ** 2
        slope = 2 * gradient - weights.ravel() @ centred.reshape(-1, data.dim)
        return -np.array([slope / self.radius**2, 2 * theta / self.bound**2])

    def maximise(
        self, features: ArrayLike, values: ArrayLike, start: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """A local maximum of p(theta).values over the set, and its theta: a lower bound only.

        features (U, d) and values (U,). The search begins at `start`, or else at the centre.
        Three or more outcomes can make several peaks, so with no `start` it also begins where
        each outcome but the worst is likeliest.
        The centre is always a candidate, so a radius that empties the set gives its value.
        """
        from scipy.optimize import minimize  # slow to import, and only this method needs it

        phi = checks.floats("features", features, ("U", self.data.dim))
        payoff, offsets = checks.floats("values", values, (len(phi),)), np.zeros((1, len(phi)))
        checks.fits_in_memory("the pairs of outcomes", len(phi), len(phi))
        starts = [self.centre if start is None else checks.floats("start", start, phi.shape[1:])]
        if start is None and len(phi) > 2:
            better = np.eye(len(phi))[payoff > payoff.min() + 1e-12]
            starts += [self.maximise(phi, only, self.centre)[1] for only in better]

        def objective(theta: Array) -> tuple[float, Array]:
            """Minus the log-odds of the rescaled value, which keeps its slope as p saturates."""
            p = kernels.predict(theta, phi[None], offsets)[0]
            gain, miss = p * (payoff - payoff.min()) + 1e-300, p * (payoff.max() - payoff) + 1e-300
            slope = (miss / miss.sum() - gain / gain.sum()) @ phi
            return np.log(miss.sum()) - np.log(gain.sum()), slope

        best = self.centre
        if self.radius > 0 and np.ptp(payoff) > 1e-12:
            # The solver's steps assume a scale near 1, so it works on x = theta / unit.
            unit = 16.0 ** -int(math.log(np.ptp(phi, axis=0).max() or 1, 16))
            inside = {
                "type": "ineq",
                "fun": lambda x: self._slack(unit * x),
                "jac": lambda x: unit * self._slack_jacobian(unit * x),
            }

            def rescaled(x: Array) -> tuple[float, Array]:
                value, slope = objective(unit * x)
                return value, unit * slope

            solver = {"jac": True, "method": "SLSQP", "tol": 1e-11}
            for begin in starts:
                found = unit * minimize(rescaled, begin / unit, constraints=inside, **solver).x
                best = min(best, self._pulled_inside(found), key=lambda theta: objective(theta)[0])
        return float(probabilities(best, phi) @ payoff), best

    def _pulled_inside(self, theta: Array) -> Array:
        """However the solver stopped, back away towards the centre until theta is in the set."""
        for share in (0.0, *np.logspace(-12, -0.1, 25)):
            if self.contains(point := theta + share * (self.centre - theta)):
                return point
        return self.centre
