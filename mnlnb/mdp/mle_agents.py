"""The two agents that refit the MLE: Hwang and Oh's UCRL-MNL, and the talk's Algorithm 1.

Both keep the counts N(s, a, s'), which in a finite MDP give the MLE at a cost free of k.
"""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import kernels
from mnlnb.checks import Array, Indices
from mnlnb.estimators.confidence import LocalSet, anchored
from mnlnb.estimators.newton import check_room, refit
from mnlnb.mdp.forecasts import Forecaster
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import CountingAgent, samples_before, theory_for
from mnlnb.mdp.planning import backward_induction, trusted_plan
from mnlnb.model import Likelihood
from mnlnb.nonlinearity import kappa_floor
from mnlnb.online import Schedule, at


class MLEAgent(CountingAgent):
    def __init__(self, known: Known, radius: Schedule) -> None:
        super().__init__(known, radius)
        check_room(known.dim)
        mask = known.mask.reshape(-1, known.outcomes)
        self._sets = Likelihood.from_counts(known.features.reshape(*mask.shape, -1), 0 * mask, mask)
        self._informative = mask.sum(axis=1) > 1

    def data(self, stage: int) -> Likelihood:
        """What has been seen of the stage's theta."""
        counts = self.counts[stage % len(self.counts)].reshape(self._sets.counts.shape)
        return self._sets.with_counts(counts, self._informative & counts.any(axis=1))


class UCRLMNL(MLEAgent):
    """The MLE with the bonus 2 H radius max_i |phi_i| in the inverse Gram matrix (recalled).

    As the analysis needs, the fit is kept in the ball, and a set with no zero feature is
    shifted to have one.
    """

    def __init__(self, known: Known, radius: Schedule, ridge: float = 1.0) -> None:
        super().__init__(known, radius)
        self._model = Forecaster(known, anchored(known.features, known.mask), ridge)
        self._ridge = float(ridge)

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> "UCRLMNL":
        """The proved radius, which grows as 1/kappa."""
        theory = theory_for(known, anchored(known.features, known.mask), delta)
        kappa = kappa_floor(known.features, known.bound, known.mask)
        most = 1e50  # kappa may underflow, and by then every value has long been clipped to H
        return cls(
            known, lambda k: min(theory.kappa_radius(samples_before(known, k), kappa), most)
        )._proved()

    @property
    def theta(self) -> Array:
        """The estimates, (H, d), or (1, d) when theta is shared."""
        return self._model.thetas.copy()

    def plan(self, rng: np.random.Generator) -> Indices:
        known = self.known
        p, _, norms = self._model.tables()
        longest = reduce(np.maximum, np.moveaxis(norms, -1, 0))  # max is slow on a short last axis
        bonus = 2 * known.horizon * self.radius * longest
        policy, self.values = trusted_plan(known, p, bonus, rng)
        return policy

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        pairs, model = self.count(states, actions), self._model
        _add_visits(model.factors, model.sets, model.offsets, pairs, model.stale)
        counts = self.counts.reshape(len(self.counts), *model.offsets.shape)
        refit(self._sets, counts, self._ridge, model.thetas, self.known.bound, model.stale)


@kernels.compiled
def _add_visits(factors: Array, sets: Array, offsets: Array, pairs: Indices, moved: Array) -> None:
    """Add to each stage's Gram matrix every feature of the set that it visited."""
    for h in range(len(pairs)):
        if kernels.has_choice(offsets[pairs[h]]):
            kernels.absorb(factors[h % len(factors)], sets[pairs[h]].copy())
            moved[h % len(factors)] = True


class LocalUCB(MLEAgent):
    """The talk's Algorithm 1: Q maximises p(theta).V over the local confidence set.

    That is one non-convex problem for each stage, state and action, so keep to small MDPs.
    A local solver may miss the maximum, so even the theory constants do not prove optimism.
    """

    def __init__(self, known: Known, radius: Schedule, ridge: Schedule = 1.0) -> None:
        super().__init__(known, radius)
        self._ridge = ridge
        at("ridge", ridge, 1, or_zero=False)

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> "LocalUCB":
        """The proved radius and ridge, which both grow with the number of samples."""
        theory = theory_for(known, known.features, delta)
        return cls(
            known,
            lambda k: theory.local_radius(samples_before(known, k) + 1),
            lambda k: theory.local_ridge(samples_before(known, k) + 1),
        )._proved()

    def confidence_set(self, stage: int) -> LocalSet:
        """The set in which the coming plan looks for the stage's theta."""
        ridge = at("ridge", self._ridge, self.episode, or_zero=False)
        return LocalSet(self.data(stage), self.known.bound, ridge=ridge, radius=self.radius)

    def plan(self, rng: np.random.Generator) -> Indices:
        known = self.known
        sets = [self.confidence_set(g) for g in range(known.parameters)]

        def best_case(h: int, values: Array) -> Array:
            later = values[known.successors[..., 0]]
            for s, a in np.argwhere(known.mask.sum(axis=-1) > 1):
                real = known.mask[s, a]
                options = known.features[s, a, real], values[known.successors[s, a, real]]
                later[s, a] = sets[h % len(sets)].maximise(*options)[0]
            return later

        policy, self.values = backward_induction(known, best_case, rng)
        return policy
