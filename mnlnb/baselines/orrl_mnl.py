"""ORRL-MNL (Cho, Hwang, Lee and Oh): the one-pass estimator with a random bonus."""

import math

import numpy as np
from scipy.special import log_ndtr

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known
from mnlnb.mdp.one_pass_ucb import OnePassUCB
from mnlnb.mdp.planning import plan_with_bonus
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
        tables, noise = (
            model.tables(),
            rng.standard_normal((known.parameters, self.draws, known.dim)),
        )
        flat = tables.reshape(3, known.parameters, -1, known.outcomes)
        bonus = known.horizon * _random_bonus(flat, model.tiles, model.factors, noise, radius)
        policy, self.values = plan_with_bonus(
            known, tables[0], bonus.reshape(tables.shape[1:4]), rng
        )
        return policy


@kernels.compiled
def _random_bonus(
    tables: Array, tiles: Array, factors: Array, noise: Array, radius: float
) -> Array:
    (_, groups, sets, width), dim, size = tables.shape, noise.shape[2], tiles.shape[2]
    span, bonus, xi = size // width, np.zeros((groups, sets)), np.zeros((noise.shape[1], dim + 1))
    flat, mean = np.zeros((3, size)), np.empty(span)
    work = flat.reshape(3, width, span)  # p, phi.xi, and the most of that about its mean
    for g in range(groups):
        kernels.copy_into(xi, noise[g])
        for draw in range(len(xi)):
            kernels.solve_upper(factors[g], xi[draw, :dim])
        for tile in range(len(tiles)):
            first, count = tile * span, min(span, sets - tile * span)
            for i in range(width):
                for m in range(count):
                    work[0, i, m], work[2, i, m] = tables[0, g, first + m, i], -np.inf
            for draw in range(len(xi)):
                kernels.combine(flat[1], tiles[tile, 0], xi[draw], tiles[tile])
                mean.fill(0.0)
                for i in range(width):
                    for m in range(span):
                        mean[m] += work[0, i, m] * work[1, i, m]
                for i in range(width):
                    for m in range(span):
                        work[2, i, m] = max(work[2, i, m], work[1, i, m] - mean[m])
            for m in range(count):
                total = longest = 0.0
                for i in range(width):
                    total += work[0, i, m] * work[2, i, m]
                    longest = max(longest, tables[2, g, first + m, i])
                bonus[g, first + m] = radius * (total + 3 * radius * longest**2)
    return bonus
