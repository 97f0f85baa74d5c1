"""What the optimistic agents share: a radius that may change with the episode, and its theory."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mnlnb.checks import Array, Indices
from mnlnb.estimators.theory import Theory, feature_scale
from mnlnb.mdp.episodes import Agent
from mnlnb.mdp.known import Known
from mnlnb.online import Schedule, at


def require_known(known: Known) -> Known:
    if not isinstance(known, Known):
        raise ValueError(f"known must be an MDP's `.known`, not {type(known).__name__}")
    return known


class OptimisticAgent(Agent):
    """`values` (H + 1, S) is the last plan's optimistic V. `constants` is "tuned" or "theory"."""

    def __init__(self, known: Known, radius: Schedule) -> None:
        self.known, self._radius = require_known(known), radius
        self.episode, self.constants = 1, "tuned"
        self.values = np.zeros((known.horizon + 1, known.states))
        _ = self.radius

    @property
    def radius(self) -> float:
        """The radius for the coming episode."""
        return at("radius", self._radius, self.episode)

    def _proved(self) -> Self:
        self.constants = "theory"
        return self


class CountingAgent(OptimisticAgent):
    """`counts` is N(s, a, s'): (H, S, A, U), with H = 1 when the stages share their model."""

    def __init__(self, known: Known, radius: Schedule) -> None:
        super().__init__(known, radius)
        self.counts = np.zeros((known.parameters, *known.successors.shape))
        groups = np.arange(known.horizon) % known.parameters
        self._first_pairs = groups * known.states * known.actions

    def count(self, states: ArrayLike, actions: ArrayLike) -> Indices:
        """Record an episode, and return its pairs s * A + a."""
        pairs, outcomes = self.known.transitions(states, actions)
        cells = (self._first_pairs + pairs) * self.known.outcomes + outcomes
        np.add.at(self.counts.reshape(-1), cells, 1.0)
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
