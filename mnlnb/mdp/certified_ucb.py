"""An agent with nothing to tune, which says after each plan how good that plan certainly is."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb.checks import Array, Indices
from mnlnb.estimators import certified
from mnlnb.estimators.certified_step import certified_steps
from mnlnb.mdp.episodes import Agent
from mnlnb.mdp.intervals import IntervalModel
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import require_known


class CertifiedUCB(Agent):
    """Plays a bold proposal if the certified sets approve of it, and else the optimistic policy.

    With probability 1 - delta, every `certificate` holds, and each episode's regret is at most
    twice the width of the played policy's own bounds. That is all: there is no sqrt(K) theorem.
    `propose=False` is always optimistic. `fallbacks` counts the rejected proposals. If the data
    show the bound to be too small, it warns, sets `refuted`, and certifies only (0, H).
    """

    def __init__(self, known: Known, delta: float = 0.05, *, propose: bool = True) -> None:
        self.known, size = require_known(known), (known.dim, known.bound)
        ridge, radius = certified.starting_constants(*size, delta, known.parameters)
        self._safe = IntervalModel(known, ridge, radius)
        self._bold = IntervalModel(known, *certified.proposal_constants(*size)) if propose else None
        self._doubts = np.zeros(known.parameters)
        self.constants, self.refuted, self.fallbacks = "certified", False, 0
        self._certificate = 0.0, float(known.horizon)

    @property
    def theta(self) -> Array:
        """The sets' centres, (H, d), or (1, d) when theta is shared."""
        return self._safe.thetas.copy()

    @property
    def hessian(self) -> Array:
        """The sets' matrices, (H, d, d) or (1, d, d)."""
        return self._safe.matrices

    @property
    def radius(self) -> Array:
        """The sets' radii, (H,) or (1,); infinite once refuted."""
        return self._safe.radii + (np.inf if self.refuted else 0)

    def plan(self, rng: np.random.Generator) -> Indices:
        draws = rng.random((self.known.horizon, self.known.states))
        optimistic, upper = self._safe.optimistic(draws)
        policy = optimistic if self._bold is None else self._bold.optimistic(draws)[0]
        lower, own_upper = self._safe.bounds(policy)
        proposed = self._bold is not None and not self.refuted
        if proposed and not certified.approves(upper, lower, own_upper):
            policy, lower = optimistic, self._safe.bounds(optimistic)[0]
            self.fallbacks += 1
        self._certificate = certified.widened(lower, upper, self.known.horizon)
        return policy

    def certificate(self) -> tuple[float, float]:
        """lower <= the value of the last plan <= V* <= upper."""
        return (0.0, float(self.known.horizon)) if self.refuted else self._certificate

    def observe(self, states: ArrayLike, actions: ArrayLike) -> None:
        (pairs, outcomes), safe = self.known.transitions(states, actions), self._safe
        if self._bold is not None:
            self._bold.omd_steps(pairs, outcomes, 1.0, self.known.bound)
        state = safe.thetas, safe.factors, safe.radii, self._doubts
        samples = safe.sets, safe.offsets, pairs, outcomes
        if not self.refuted and not certified_steps(*state, *samples, self.known.bound, safe.stale):
            self.refuted = True
            certified.warn_refuted()
