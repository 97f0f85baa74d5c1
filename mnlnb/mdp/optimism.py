"""What the optimistic agents share: a radius that may change with the episode, and its theory."""

import numpy as np

from mnlnb import checks
from mnlnb.checks import Array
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


def theory_for(known: Known, features: Array, delta: float) -> Theory:
    scale = feature_scale(features)
    return Theory(known.dim, known.bound, known.outcomes, delta, known.parameters, scale)


def samples_before(known: Known, k: int) -> int:
    """How many transitions each theta has had when episode k begins."""
    return (k - 1) * known.horizon // known.parameters
