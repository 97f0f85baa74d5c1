"""The control that never learns."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb.checks import Indices
from mnlnb.mdp.episodes import Agent
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import require_known


class Uniform(Agent):
    """Draws every action uniformly at random, afresh for each episode."""

    def __init__(self, known: Known) -> None:
        self.known = require_known(known)

    def plan(self, rng: np.random.Generator) -> Indices:
        return rng.integers(self.known.actions, size=(self.known.horizon, self.known.states))

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        """There is nothing to learn."""
