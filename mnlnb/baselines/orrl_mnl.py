"""ORRL-MNL (Cho, Hwang, Lee and Oh): the one-pass estimator with a random bonus."""

import math

import numpy as np
from scipy.special import log_ndtr

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known
from mnlnb.mdp.one_pass_ucb import OnePassUCB
from mnlnb.mdp.planning import trusted_plan
from mnlnb.online import Schedule


class ORRLMNL(OnePassUCB):
    """The bonus is sum_i p_i max_m (phi_i - mean).xi_m + 3 H radius^2 max_i |phi_i|^2.

    The xi_m are normal, with covariance (H radius)^2 times the inverse Hessian. With a valid radius
    it is optimistic often, not always. A shared theta shares its draws between the stages.
    """

    def __init__(
        self, known: Known, radius: Schedule, ridge: float = 1.0, step: float = 1.0
    ) -> None:
        super().__init__(known, radius, ridge, step)
        self.draws = math.ceil(1 - math.log(known.horizon * known.outcomes) / log_ndtr(1))
        checks.fits_in_memory("the agent's draws", known.parameters, self.draws, known.dim)

    def plan(self, rng: np.random.Generator) -> Indices:
        known, model, radius = self.known, self._model, self.radius
        tables = model.tables()
        noise = rng.standard_normal((known.parameters, self.draws, known.dim))
        flat = tables.reshape(3, known.parameters, -1, known.outcomes)
        bonus = known.horizon * _random_bonus(flat, model.tiles, model.factors, noise, radius)
        policy, self.values = trusted_plan(known, tables[0], bonus.reshape(tables.shape[1:4]), rng)
        return policy


@kernels.compiled
def _random_bonus(
    tables: Array, tiles: Array, factors: Array, noise: Array, radius: float
) -> Array:
    """The bonus over H, (G, S * A). It overwrites the standard normal `noise` (G, draws, d)."""
    (_, groups, sets, width), dim, size = tables.shape, noise.shape[2], tiles.shape[2]
    span, bonus, products = size // width, np.zeros((groups, sets)), np.empty((len(noise[0]), size))
    flat, mean, centred = np.zeros((2, size)), np.empty(span), np.empty((dim, width, span))
    p, most = flat[0].reshape(width, span), flat[1].reshape(width, span)
    for g in range(groups):
        for draw in range(len(products)):
            kernels.solve_upper(factors[g], noise[g, draw])
        for tile in range(len(tiles)):
            first, count = tile * span, min(span, sets - tile * span)
            phi = tiles[tile].reshape(dim + 1, width, span)
            for i in range(width):
                for m in range(count):
                    p[i, m], most[i, m] = tables[0, g, first + m, i], -np.inf
            for j in range(dim):
                kernels.column_means(p, phi[j], mean)
                for i in range(width):
                    for m in range(span):
                        centred[j, i, m] = phi[j, i, m] - mean[m]
            np.dot(noise[g], centred.reshape(dim, size), products)
            for draw in range(len(products)):
                for n in range(size):
                    flat[1, n] = max(flat[1, n], products[draw, n])
            for m in range(count):
                total = longest = 0.0
                for i in range(width):
                    total += p[i, m] * most[i, m]
                    longest = max(longest, tables[2, g, first + m, i])
                bonus[g, first + m] = radius * (total + 3 * radius * longest**2)
    return bonus
