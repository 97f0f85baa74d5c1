"""The talk's Algorithm 2 (UCRL-MNL-LL): the one-pass estimator and a closed-form bonus."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import OptimisticAgent, Schedule, as_columns, samples_before, theory_for
from mnlnb.mdp.planning import plan_with_bonus

Bonus = Callable[[Array, Array, Array, float, int], ArrayLike]


def talk_bonus(p: Array, centred: Array, norms: Array, radius: float, horizon: int) -> Array:
    """H radius sum_i p_i centred_i + (5/2) H radius^2 max_i norms_i^2.

    Every bonus has this signature. The arrays are (..., U) and the result is (...). `centred` is
    |phi_i - sum_j p_j phi_j| and `norms` is |phi_i|, both in the inverse Hessian. Padding has
    p = 0 and norms = 0.
    """
    if not p.shape == centred.shape == norms.shape:
        raise ValueError(
            f"p, centred and norms differ in shape: {p.shape, centred.shape, norms.shape}"
        )
    return _two_terms(p, centred, norms, horizon * radius, 2.5 * horizon * radius**2)


@kernels.compiled
def _two_terms(p: Array, centred: Array, norms: Array, first: float, second: float) -> Array:
    width, bonus = p.shape[-1], np.empty(p.shape[:-1])
    weights, deviations, lengths, out = p.ravel(), centred.ravel(), norms.ravel(), bonus.ravel()
    for n in range(len(out)):
        mean = longest = 0.0
        for i in range(np.uint64(n * width), np.uint64((n + 1) * width)):
            mean += weights[i] * deviations[i]
            longest = max(longest, lengths[i])
        out[n] = first * mean + second * longest**2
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
        self.ridge, self.step = checks.positive("ridge", ridge), checks.positive("step", step)
        self.bonus = bonus
        self._thetas = np.zeros((known.parameters, known.dim))
        self._factors = np.tile(np.sqrt(self.ridge) * np.eye(known.dim), (known.parameters, 1, 1))
        self._columns = as_columns(known.features)
        self._sets = (
            known.features.reshape(-1, known.outcomes, known.dim),
            known.offsets.reshape(-1, known.outcomes),
        )

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> "OnePassUCB":
        """The proved constants. They are valid, but too cautious to learn in a real run."""
        theory = theory_for(known, known.features, delta)
        agent = cls(
            known,
            lambda k: theory.omd_radius(samples_before(known, k) + 1),
            theory.omd_ridge,
            theory.omd_step,
        )
        agent.constants = "theory"
        return agent

    @property
    def theta(self) -> Array:
        """The estimates, (H, d), or (1, d) when theta is shared."""
        return self._thetas.copy()

    @property
    def hessian(self) -> Array:
        """Their accumulated Hessians, (H, d, d) or (1, d, d)."""
        return self._factors.mT @ self._factors

    def forecast(self) -> tuple[Array, Array, Array]:
        """`p`, `centred` and `norms`, as the bonus receives them."""
        return kernels.forecast(self._thetas, self._factors, self._columns, self.known.offsets)

    def plan(self, rng: np.random.Generator) -> Indices:
        p, centred, norms = self.forecast()
        bonus = self.bonus(p, centred, norms, self.radius, self.known.horizon)
        policy, self.values = plan_with_bonus(self.known, p, bonus, rng)
        return policy

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        samples = self.known.transitions(states, actions)
        kernels.omd_steps(
            self._thetas, self._factors, *self._sets, *samples, self.step, self.known.bound
        )
        self.episode += 1
