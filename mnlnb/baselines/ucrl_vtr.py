"""UCRL-VTR (Ayoub et al.) and UCRL-VTR+ (Zhou, Gu and Szepesvari), for linear mixtures. Recalled.

They are told the reachable sets, so they fit p_i = 1/U + (phi_i - mean phi).theta. That is exact
whenever p_i = phi_i.theta is, and on an MNL problem it is the softmax to first order.
A ridge regression is kept as [R | R theta], where R'R is its Gram matrix.
"""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import OptimisticAgent, samples_before
from mnlnb.online import Schedule


class UCRLVTR(OptimisticAgent):
    """Regresses V(s') on phi_V = sum_i phi_i V(s'_i). The bonus is radius * |phi_V|."""

    def __init__(self, known: Known, radius: Schedule, ridge: float = 1.0) -> None:
        super().__init__(known, radius)
        self.ridge, self._delta = checks.positive("ridge", ridge), 0.0
        checks.fits_in_memory("the agent's matrices", 2, known.parameters, known.dim, known.dim)
        mask = known.mask.reshape(-1, known.outcomes)
        uniform = mask / mask.sum(axis=1, keepdims=True)
        phi = known.features.reshape(*mask.shape, -1)
        centred = (phi - uniform[:, None] @ phi) * mask[..., None]
        self._columns = np.dstack([centred, uniform]).T.copy()  # (d + 1, U, S * A)
        self._targets = known.successors.reshape(mask.shape).T.clip(0).copy()
        prior = math.sqrt(ridge) * np.eye(known.dim, known.dim + 1)
        self._systems = np.tile(prior, (2, known.parameters, 1, 1))

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> Self:
        """Valid if the MDP is a linear mixture in its features, with weights within its bound."""
        agent = cls(known, 0.0, 1 / known.bound**2)
        agent._delta = checks.probability("delta", delta) / known.parameters
        return agent._proved()

    @property
    def radius(self) -> float:
        if self.constants != "theory":
            return super().radius
        pivots = np.diagonal(self._systems[0], axis1=1, axis2=2)
        volume = np.log(pivots**2 / self.ridge).sum(axis=1).max()
        return self.known.horizon / 2 * math.sqrt(2 * math.log(1 / self._delta) + volume) + 1

    def _variance_radii(self) -> tuple[float, float] | None:
        return None

    def plan(self, rng: np.random.Generator) -> Indices:
        problem = self._columns, self._targets, self.known.rewards
        draws = rng.random(self.values[1:].shape)
        policy, self.values = _induction(self._systems[0], *problem, self.radius, draws)
        return policy

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        pairs, outcomes = self.known.transitions(states, actions)
        episode = self.values, pairs, outcomes
        _regress(self._systems, self._columns, self._targets, *episode, self._variance_radii())
        self.episode += 1


class UCRLVTRPlus(UCRLVTR):
    """The same, with each sample weighted by the inverse of a bound on its variance.

    When tuned, the two radii of that bound keep their theoretical ratios to `radius`.
    """

    def _theory_radii(self) -> tuple[float, float, float]:
        dim, horizon = self.known.dim, self.known.horizon
        k = samples_before(self.known, self.episode) + 1
        union, volume = math.log(4 * k**2 / self._delta), math.log1p(k / self.ridge)
        main, rest = 8 * math.sqrt(dim * volume * union), 4 * math.sqrt(dim) * union + 1
        squares = dim * math.log1p(k * horizon**4 / (dim * self.ridge))
        of_squares = 4 * horizon**2 * (2 * math.sqrt(squares * union) + union) + 1
        return main + rest, main * math.sqrt(dim) + rest, of_squares

    @property
    def radius(self) -> float:
        return self._theory_radii()[0] if self.constants == "theory" else super().radius

    def _variance_radii(self) -> tuple[float, float]:
        if self.constants == "theory":
            return self._theory_radii()[1:]
        return self.radius * math.sqrt(self.known.dim), self.radius * self.known.horizon**2


@kernels.compiled
def _induction(
    systems: Array, columns: Array, targets: Indices, rewards: Array, radius: float, draws: Array
) -> tuple[Indices, Array]:
    (horizon, states, actions), dim = rewards.shape, systems.shape[1]
    policy, values = np.empty((horizon, states), np.int64), np.zeros((horizon + 1, states))
    x, white = np.empty((dim + 1, states * actions)), np.empty((dim, states * actions))
    later, squares = np.empty(states * actions), np.empty(states * actions)
    q = np.empty((states, actions))
    for h in range(horizon - 1, -1, -1):
        system = systems[h % len(systems)]
        x.fill(0.0)  # phi_V, and last the mean of V
        for i in range(len(targets)):
            for m in range(len(later)):
                later[m] = values[h + 1, targets[i, m]]
            for j in range(dim + 1):
                for m in range(len(later)):
                    x[j, m] += columns[j, i, m] * later[m]
        kernels.whiten(system, x, white)
        squares.fill(0.0)
        for j in range(dim):
            for m in range(len(later)):
                x[dim, m] += system[j, dim] * white[j, m]
                squares[m] += white[j, m] ** 2
        for s in range(states):
            for a in range(actions):
                future = x[dim, s * actions + a] + radius * math.sqrt(squares[s * actions + a])
                q[s, a] = min(max(rewards[h, s, a] + future, 0.0), horizon)
        kernels.choose(q, draws[h], policy[h], values[h])
    return policy, values


@kernels.compiled
def _regress(
    systems: Array,
    columns: Array,
    targets: Indices,
    values: Array,
    pairs: Indices,
    outcomes: Indices,
    radii: tuple[float, float] | None,
) -> None:
    """Add one episode to the regression of V and, given the variance's radii, to that of V^2."""
    horizon, dim = len(pairs), systems.shape[2]
    rows, white, means, norms = np.empty((2, dim + 1)), np.empty(dim), np.empty(2), np.empty(2)
    for h in range(horizon):
        both, m, scale = systems[:, h % systems.shape[1]], pairs[h], 1.0
        for k in range(1 if radii is None else 2):
            rows[k].fill(0.0)
            for i in range(len(targets)):
                value = values[h + 1, targets[i, m]] ** (k + 1)
                for j in range(dim + 1):
                    rows[k, j] += columns[j, i, m] * value
            for j in range(dim):
                white[j] = rows[k, j]
            kernels.solve_lower(both[k], white)
            mean = rows[k, dim] + kernels.dot(white, both[k, :, dim])
            means[k] = min(max(mean, 0), horizon ** (k + 1))
            norms[k] = math.sqrt(kernels.dot(white, white))
            rows[k, dim] = values[h + 1, targets[outcomes[h], m]] ** (k + 1) - rows[k, dim]
        if radii is not None:
            slack = min(horizon**2, 2 * horizon * radii[0] * norms[0])
            slack += min(horizon**2, radii[1] * norms[1])
            scale = 1 / math.sqrt(max(horizon**2 / dim, means[1] - means[0] ** 2 + slack))
            kernels.absorb(both[1], rows[1:])
        for j in range(dim + 1):
            rows[0, j] *= scale
        kernels.absorb(both[0], rows[:1])
