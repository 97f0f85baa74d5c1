"""The constants that the papers prove, for features of norm at most `scale`.

The papers assume norm at most 1. Dividing the features by `scale` and multiplying theta by it
leaves the model unchanged, which is how the formulas here carry over.
"""

from dataclasses import dataclass
from math import inf, log, log1p, sqrt

import numpy as np

from mnlnb import checks
from mnlnb.checks import Array


def feature_scale(features: Array) -> float:
    """The largest feature norm, or 1 if that is less."""
    return float(np.linalg.norm(features, axis=-1).max(initial=1.0))


@dataclass(frozen=True)
class Theory:
    """Constants for `stages` estimators that are all to hold with probability 1 - delta."""

    dim: int
    bound: float
    outcomes: int
    delta: float = 0.05
    stages: int = 1
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name in ("dim", "outcomes", "stages"):
            checks.integer(name, getattr(self, name))
        for name in ("bound", "scale"):
            checks.positive(name, getattr(self, name))
        checks.probability("delta", self.delta)

    def kappa_radius(self, samples: float, kappa: float, ridge: float = 1.0) -> float:
        """Radius of the kappa-dependent set (Hwang and Oh; recalled). kappa may underflow to 0."""
        volume = self.dim * log1p(samples * self.outcomes * self.scale**2 / (self.dim * ridge))
        noise = sqrt(volume + 2 * log(self.stages / self.delta))
        kappa = checks.positive("kappa", kappa, or_zero=True)
        return (noise + sqrt(ridge) * self.bound) / kappa if kappa else inf

    def local_ridge(self, k: float) -> float:
        """lambda_k of the local set, when sample k is next (recalled)."""
        return self.dim * log(k * self.stages / self.delta) * self.scale**2

    def local_radius(self, k: float) -> float:
        """Radius of the local set (recalled; the talk gives its order)."""
        return (self.bound + 3 / self.scale) * sqrt(self.local_ridge(k))

    @property
    def omd_step(self) -> float:
        """eta of the one-pass estimator (talk)."""
        return log1p(self.outcomes) / 2 + self.bound * self.scale + 1

    @property
    def omd_ridge(self) -> float:
        """lambda of the one-pass estimator (talk)."""
        return 84 * sqrt(2) * self.omd_step * (self.bound * self.scale + self.dim) * self.scale**2

    def omd_radius(self, k: float) -> float:
        """Radius of the one-pass set, in the form published for MNL bandits (after Lee and Oh)."""
        step, ridge, bound = self.omd_step, self.omd_ridge / self.scale**2, self.bound * self.scale
        union = log(2 * self.stages * sqrt(1 + 2 * k) / self.delta)
        noise = 11 * (3 * log1p((self.outcomes + 1) * k) + bound + 2) * union
        volume = 7 * sqrt(6) / 6 * self.dim * step * log1p((k + 1) / (2 * ridge))
        return sqrt(2 * step * (noise + 4 + volume) + 4 * ridge * bound**2)
