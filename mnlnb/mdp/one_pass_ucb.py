"""The talk's Algorithm 2 (UCRL-MNL-LL): the one-pass estimator and a closed-form bonus."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.forecasts import Forecaster
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import OptimisticAgent, samples_before, theory_for
from mnlnb.mdp.planning import trusted_plan
from mnlnb.online import Schedule

Bonus = Callable[[Array, Array, Array, float, int], ArrayLike]


def talk_bonus(p: Array, centred: Array, norms: Array, radius: float, horizon: int) -> Array:
    """H radius sum_i p_i centred_i + (5/2) H radius^2 max_i norms_i^2.

    Every bonus has this signature. The arrays are (..., U) and the result is (...). `centred` is
    |phi_i - sum_j p_j phi_j| and `norms` is |phi_i|, both in the inverse Hessian. Padding has
    p = 0 and norms = 0.
    """
    given = {"p": p, "centred": centred, "norms": norms}
    tables = np.array([checks.floats(name, x, np.shape(p)) for name, x in given.items()])
    return _talk_bonus(tables, checks.positive("radius", radius, or_zero=True), horizon)


@kernels.compiled
def _talk_bonus(tables: Array, radius: float, horizon: int) -> Array:
    bonus = np.empty(tables.shape[1:-1])
    rows, out = tables.reshape(3, bonus.size, tables.shape[-1]), bonus.reshape(bonus.size)
    for n in range(len(out)):
        mean = longest = 0.0
        for i in range(rows.shape[2]):
            mean += rows[0, n, i] * rows[1, n, i]
            longest = max(longest, rows[2, n, i])
        out[n] = horizon * radius * (mean + 2.5 * radius * longest**2)
    return bonus


class OnePassUCB(OptimisticAgent):
    """Time and memory per episode do not grow with k. Radius 0 gives the greedy agent.

    `bonus` is any NumPy function like `talk_bonus`. Its arrays are (H, S, A, U), with H = 1
    when theta is shared. A radius of one's own is *tuned*, and carries no guarantee.
    """

    def __init__(
        self,
        known: Known,
        radius: Schedule,
        ridge: float = 1.0,
        step: float = 1.0,
        bonus: Bonus = talk_bonus,
    ) -> None:
        super().__init__(known, radius)
        self.ridge, self.step, self.bonus = ridge, checks.positive("step", step), bonus
        self._model = Forecaster(known, known.features, ridge)

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> "OnePassUCB":
        """The proved constants. They are valid, but too cautious to learn in a real run."""
        theory = theory_for(known, known.features, delta)
        return cls(
            known,
            lambda k: theory.omd_radius(samples_before(known, k) + 1),
            theory.omd_ridge,
            theory.omd_step,
        )._proved()

    @property
    def theta(self) -> Array:
        """The estimates, (H, d), or (1, d) when theta is shared."""
        return self._model.thetas.copy()

    @property
    def hessian(self) -> Array:
        """Their accumulated Hessians, (H, d, d) or (1, d, d)."""
        return self._model.matrices

    def forecast(self) -> tuple[Array, Array, Array]:
        """`p`, `centred` and `norms`, as the bonus receives them."""
        tables = self._model.tables().copy()
        return tables[0], tables[1], tables[2]

    def plan(self, rng: np.random.Generator) -> Indices:
        known, radius, tables = self.known, self.radius, self._model.tables()
        if self.bonus is talk_bonus:  # ours needs neither a copy to protect it nor a check
            bonus = _talk_bonus(tables, radius, known.horizon)
        else:
            theirs = self.bonus(*self.forecast(), radius, known.horizon)
            bonus = checks.floats("bonus", theirs, tables.shape[1:4])
        policy, self.values = trusted_plan(known, tables[0], bonus, rng)
        return policy

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        pairs, outcomes = self.known.transitions(states, actions)
        self._model.omd_steps(pairs, outcomes, self.step, self.known.bound)
        self.episode += 1
