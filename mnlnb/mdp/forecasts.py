"""An agent's estimates, and what they say of every state and action."""

import numpy as np

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known


class Forecaster:
    """One theta and one factored matrix for each of the MDP's thetas, from 0 and ridge * I.

    Whoever changes number g sets `stale[g]`, and only those are forecast again.
    """

    def __init__(self, known: Known, features: Array, ridge: float) -> None:
        groups, width, dim = known.parameters, known.outcomes, known.dim
        checks.fits_in_memory("the agent's matrices", groups, dim, dim)
        self.thetas, self.stale = np.zeros((groups, dim)), np.ones(groups, bool)
        self.factors = np.tile(
            np.sqrt(checks.positive("ridge", ridge)) * np.eye(dim), (groups, 1, 1)
        )
        self.sets = features.reshape(-1, width, dim).copy()
        self.offsets = known.offsets.reshape(-1, width).copy()
        self._hard = np.eye(width)
        self._shape = (3, groups, *known.successors.shape)
        self._tables = np.empty((3, groups, *self.offsets.shape))
        # A tile is whole vectors wide, and about the size of the fastest cache or less.
        span = 16 * min(4, -(-len(self.sets) // 16), max(1, 256 // (width * dim)))
        padded = np.pad(
            np.dstack([self.sets, self.offsets]), ((0, -len(self.sets) % span), (0, 0), (0, 0))
        )
        tiles = padded.reshape(-1, span, width, dim + 1).transpose(0, 3, 2, 1)
        self._tiles = np.ascontiguousarray(tiles).reshape(-1, dim + 1, width * span)

    def tables(self) -> Array:
        """p, centred and norms stacked as (3, G, S, A, U). The next call overwrites them."""
        kernels.forecast(self.thetas, self.factors, self._tiles, self.stale, self._tables)
        return self._tables.reshape(self._shape)

    def omd_steps(self, pairs: Indices, outcomes: Indices, step: float, bound: float) -> None:
        """The one-pass update for each stage of an episode."""
        kernels.omd_steps(
            self.thetas,
            self.factors,
            self.sets,
            self.offsets,
            self._hard,
            pairs,
            outcomes,
            step,
            bound,
            self.stale,
        )
