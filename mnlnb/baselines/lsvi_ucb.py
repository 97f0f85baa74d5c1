"""LSVI-UCB (Jin, Yang, Wang and Jordan; recalled), for linear MDPs."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks
from mnlnb.checks import Array, Indices
from mnlnb.estimators.newton import factor_of
from mnlnb.mdp.induction import shares
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import CountingAgent
from mnlnb.mdp.planning import backward_induction, trusted_plan
from mnlnb.online import Schedule


class LSVIUCB(CountingAgent):
    """Ridge-regresses the next value on `features` (S, A, d), with the bonus radius * |phi|.

    The MNL features describe successors, not pairs, so the default is one-hot, in which every MDP
    is linear. The rewards are known and are not regressed. The paper leaves its radius's constant
    open, so there is no `from_theory`.
    """

    def __init__(
        self, known: Known, radius: Schedule, ridge: float = 1.0, features: ArrayLike | None = None
    ) -> None:
        super().__init__(known, radius)
        self.ridge, self._rows = checks.positive("ridge", ridge), None
        if features is not None:
            phi = checks.floats("features", features, (known.states, known.actions, "d"))
            dim = checks.integer("the length of a feature", phi.shape[2])
            checks.fits_in_memory("the agent's matrices", known.parameters, dim, dim, copies=4)
            checks.fits_in_memory("each stage's features", known.parameters, *phi.shape, copies=2)
            self._rows = phi.reshape(-1, dim).copy()

    def plan(self, rng: np.random.Generator) -> Indices:
        known, radius = self.known, self.radius
        if (rows := self._rows) is None:  # the Gram matrix is diagonal
            p, weight = shares(self.counts, self.ridge)
            policy, self.values = trusted_plan(known, p, radius * np.sqrt(weight), rng)
            return policy
        visits = np.einsum("gsau->gsa", self.counts)
        root = np.sqrt(self.ridge) * np.eye(rows.shape[1])
        factors = [factor_of(rows * np.sqrt(seen).reshape(-1, 1), root) for seen in visits]
        white = np.linalg.inv(np.array(factors)).mT @ rows.T
        bonus = radius * np.linalg.norm(white, axis=1)

        def future(h: int, values: Array) -> Array:
            g = h % len(visits)
            targets = np.vecdot(self.counts[g], values[known.successors]).ravel()
            return (white[g] @ targets @ white[g] + bonus[g]).reshape(visits.shape[1:])

        policy, self.values = backward_induction(known, future, rng)
        return policy
