"""The true MDP, with exact planning and evaluation."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks
from mnlnb.checks import Array, Indices
from mnlnb.mdp import induction
from mnlnb.mdp.known import Known, frozen
from mnlnb.mdp.tabulated import from_table
from mnlnb.model import probabilities


class MDP:
    """An episodic MDP whose transitions follow the MNL model.

    features (S, A, U, d); successors (S, A, U), distinct and padded at the end with -1; rewards
    (S, A) or (H, S, A), in [0, 1]; theta (H, d), or (d,) if all stages share it, within the bound.

    `known` is all that an agent may see. `probabilities` is (H, S, A, U), `optimal_policy` is
    (H, S), `optimal_values` is (H + 1, S), and `optimal_value` is that of the start.
    """

    def __init__(
        self,
        features: ArrayLike,
        successors: ArrayLike,
        rewards: ArrayLike,
        theta: ArrayLike,
        *,
        horizon: int,
        bound: float,
        start: int = 0,
    ) -> None:
        truth = checks.floats("theta", theta)
        shared = truth.ndim < 2
        known = Known.checked(features, successors, rewards, horizon, bound, start, shared)
        shape = (known.dim,) if shared else (known.horizon, known.dim)
        truth = checks.floats("theta", truth, shape)
        norm = np.linalg.norm(truth, axis=-1).max()
        if norm > known.bound * (1 + 1e-9):
            raise ValueError(f"theta has norm {norm:.10g}, past its bound {known.bound:.10g}")
        self.known, self.theta = known, frozen(truth)
        p = [probabilities(each, known.features, known.mask) for each in np.atleast_2d(truth)]
        self._solve(np.array(p))

    @classmethod
    def from_transitions(
        cls,
        transitions: ArrayLike,
        rewards: ArrayLike,
        *,
        horizon: int,
        features: ArrayLike | None = None,
        bound: float | None = None,
        start: int = 0,
        shared: bool = True,
    ) -> "MDP":
        """An MDP that follows any table (S, A, S) of probabilities, MNL or not.

        The reachable sets are its non-zero entries. By default each has a zero feature and then
        unit vectors of its own, so the MNL model is exact. With `features` (S, A, S, d), `theta` is
        only the best MNL fit. `bound` defaults to theta's norm, rounded up. `shared=False` does
        not tell the agent that the stages are alike.
        """
        phi, successors, p, theta = from_table(transitions, features, bound)
        limit = max(1.0, float(np.ceil(np.linalg.norm(theta)))) if bound is None else bound
        if not shared:
            theta = np.broadcast_to(theta, (checks.integer("horizon", horizon), len(theta)))
        mdp = cls(phi, successors, rewards, theta, horizon=horizon, bound=limit, start=start)
        mdp._solve(p[None])
        return mdp

    def _solve(self, p: Array) -> None:
        known, self._p = self.known, np.ascontiguousarray(p)
        no_bonus, first_tie = np.zeros(self._p.shape[:3]), np.zeros(known.rewards.shape[:2])
        self.optimal_policy, self.optimal_values = induction.optimistic_induction(
            self._p, no_bonus, known.successors, known.rewards, first_tie
        )
        self.optimal_value = float(self.optimal_values[0, known.start])

    @property
    def probabilities(self) -> Array:
        """(H, S, A, U): the true chance of each outcome, and 0 for padding."""
        return np.broadcast_to(self._p, (self.known.horizon, *self._p.shape[1:]))

    def value(self, policy: ArrayLike) -> float:
        """Exact expected return of actions (H, S), or of their probabilities (H, S, A)."""
        known = self.known
        table = checks.shaped("policy", policy, None, "fiub", "numbers")
        if table.ndim != 3:
            return self._value(self._actions(table))
        weights = checks.unit_interval("policy", table, known.rewards.shape)
        checks.unit_sums("policy", weights)
        values = np.zeros(known.states)
        for h in reversed(range(known.horizon)):
            q = known.rewards[h] + (self.probabilities[h] * values[known.successors]).sum(axis=-1)
            values = (weights[h] * q).sum(axis=-1)
        return float(values[known.start])

    def play(self, policy: ArrayLike, rng: np.random.Generator) -> tuple[Indices, Indices, float]:
        """One episode's states (H + 1,) and actions (H,), and the policy's exact regret."""
        known, table = self.known, self._actions(policy)
        draws = rng.random(known.horizon)
        states, actions = np.empty(known.horizon + 1, np.int64), np.empty(known.horizon, np.int64)
        states[0] = known.start
        induction.rollout(self._p, known.successors, table, draws, states, actions)
        return states, actions, self.optimal_value - self._value(table)

    def _actions(self, policy: ArrayLike) -> Indices:
        return checks.indices("policy", policy, self.known.rewards.shape[:2], self.known.actions)

    def _value(self, policy: Indices) -> float:
        known = self.known
        return induction.evaluate(self._p, known.successors, known.rewards, policy, known.start)

    def __repr__(self) -> str:
        return repr(self.known).replace("Known", "MDP")
