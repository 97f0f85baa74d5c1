"""Tabular posterior sampling: plan in one MDP drawn from the posterior."""

import numpy as np

from mnlnb import checks
from mnlnb.checks import Indices
from mnlnb.mdp.induction import shares
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import CountingAgent
from mnlnb.mdp.planning import trusted_plan


class PosteriorSampling(CountingAgent):
    """A Dirichlet prior gives each reachable state `prior` imaginary visits. No bonus is added."""

    def __init__(self, known: Known, prior: float = 1.0) -> None:
        super().__init__(known, 0.0)
        if checks.positive("prior", prior) < 0.02:
            raise ValueError(f"prior must be at least 0.02, or its draws underflow; not {prior}")
        self._prior, self._no_bonus = prior * known.mask, np.zeros(self.counts.shape[:3])
        self._least = 1e-300 * self._prior

    def plan(self, rng: np.random.Generator) -> Indices:
        draws = rng.standard_gamma(self.counts + self._prior)
        draws += self._least
        policy, self.values = trusted_plan(self.known, shares(draws, 0.0)[0], self._no_bonus, rng)
        return policy
