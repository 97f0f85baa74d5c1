"""What the optimistic agents share: a radius that may change with the episode, and its theory."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks
from mnlnb.checks import Array, Indices
from mnlnb.estimators.theory import Theory, feature_scale
from mnlnb.mdp.known import Known
from mnlnb.online import Schedule, at


def require_known(known: Known) -> Known:
    if not isinstance(known, Known):
        raise ValueError(f"known must be an MDP's `.known`, not {type(known).__name__}")
    return known


class OptimisticAgent:
    """`values` (H + 1, S) is the last plan's optimistic V. `constants` is "tuned" or "theory"."""

    def __init__(self, known: Known, radius: Schedule) -> None:
        self.known, self._radius = require_known(known), radius
        self.episode, self.constants = 1, "tuned"
        self.values = np.zeros((known.horizon + 1, known.states))
        _ = self.radius

    @property
    def radius(self) -> float:
        """The radius for the coming episode."""
        return checks.positive("radius", at(self._radius, self.episode), or_zero=True)


class CountingAgent(OptimisticAgent):
    """`counts` is N(s, a, s'): (H, S, A, U), with H = 1 when the stages share their model."""

    def __init__(self, known: Known, radius: Schedule) -> None:
        super().__init__(known, radius)
        self.counts = np.zeros((known.parameters, *known.successors.shape))
        self._first_pairs = (
            np.arange(known.horizon) % known.parameters * known.states * known.actions
        )

    def count(self, states: ArrayLike, actions: ArrayLike) -> Indices:
        """Record an episode, and return its pairs s * A + a."""
        pairs, outcomes = self.known.transitions(states, actions)
        np.add.at(
            self.counts.reshape(-1),
            (self._first_pairs + pairs) * self.known.outcomes + outcomes,
            1.0,
        )
        self.episode += 1
        return pairs

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        self.count(states, actions)


def theory_for(known: Known, features: Array, delta: float) -> Theory:
    scale = feature_scale(features)
    return Theory(known.dim, known.bound, known.outcomes, delta, known.parameters, scale)


def samples_before(known: Known, k: int) -> int:
    """How many transitions each theta has had when episode k begins."""
    return (k - 1) * known.horizon // known.parameters
