"""An agent's estimates, and what they say of every state and action."""

import math

import numpy as np
from numpy.typing import NDArray

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.estimators.newton import gram_of
from mnlnb.mdp.known import Known


class Estimates:
    """One theta and one factored matrix for each of the MDP's thetas, from 0 and ridge * I.

    Whoever changes number g sets `stale[g]`, and only those are worked out again. `tiles` is
    (tiles, d + 1, U * T): the features and then the offsets, T sets at a time, so that the work
    stays in the fastest cache and its inner loops run along the sets.
    """

    def __init__(self, known: Known, features: Array, ridge: float) -> None:
        groups, width, dim = known.parameters, known.outcomes, known.dim
        checks.fits_in_memory("the agent's matrices", groups, dim, dim, copies=3)
        checks.fits_in_memory("the pairs of outcomes", width, width, copies=2)
        checks.has_room("the agent's forecasts", groups, *known.successors.shape, copies=4)
        sets = known.states * known.actions + 64  # with a tile's padding
        checks.has_room("the agent's features", sets, width, dim + 1, copies=4)
        self.thetas, self.stale = np.zeros((groups, dim)), np.ones(groups, bool)
        root = np.sqrt(checks.positive("ridge", ridge)) * np.eye(dim)
        self.factors = np.tile(root, (groups, 1, 1))
        self.sets = features.reshape(-1, width, dim).copy()
        self.offsets = known.offsets.reshape(-1, width).copy()
        self._hard = np.eye(width)
        span = 16 * min(4, -(-len(self.sets) // 16), max(2, 256 // (width * dim)))
        stacked = np.dstack([self.sets, self.offsets.clip(-1e300)])  # finite, to be subtracted
        padded = np.pad(stacked, ((0, -len(self.sets) % span), (0, 0), (0, 0)))
        tiles = padded.reshape(-1, span, width, dim + 1).transpose(0, 3, 2, 1)
        self.tiles = kernels.aligned(tiles.size, 1).reshape(-1, dim + 1, width * span)
        self.tiles.reshape(tiles.shape)[:] = tiles

    @property
    def matrices(self) -> Array:
        return gram_of(self.factors)

    def omd_steps(self, pairs: Indices, outcomes: Indices, step: float, bound: float) -> None:
        """The one-pass update for each stage of an episode."""
        samples = self.sets, self.offsets, self._hard, pairs, outcomes
        kernels.omd_steps(self.thetas, self.factors, *samples, step, bound, self.stale)


class Forecaster(Estimates):
    def __init__(self, known: Known, features: Array, ridge: float) -> None:
        super().__init__(known, features, ridge)
        self._shape = (3, known.parameters, *known.successors.shape)
        self._tables = np.zeros((3, known.parameters, *self.offsets.shape))

    def tables(self) -> Array:
        """p, centred and norms stacked as (3, G, S, A, U). The next call overwrites them."""
        _forecast(self.thetas, self.factors, self.tiles, self.stale, self._tables)
        return self._tables.reshape(self._shape)


@kernels.compiled
def _forecast(
    thetas: Array, factors: Array, tiles: Array, stale: NDArray[np.bool_], out: Array
) -> None:
    """For each stale estimator write p_i, and |phi_i - mean| and |phi_i| in the inverse matrix.

    `out` is (3, estimators, sets, U).
    """
    width, dim, size = out.shape[3], thetas.shape[1], tiles.shape[2]
    span, white, flat = size // width, kernels.aligned(dim, size), kernels.aligned(3, size)
    work, scratch = flat.reshape(3, width, span), kernels.aligned(2, span)
    by_outcome = white.reshape(dim, width, span)
    for g in range(len(thetas)):
        for tile in range(len(tiles) * stale[g]):
            flat.fill(0.0)
            kernels.tile_logits(thetas[g], tiles[tile], flat[0])
            kernels.whiten(factors[g], tiles[tile], white)
            kernels.softmax(work[0], scratch)
            for j in range(dim):
                _add_squares(by_outcome[j], work, scratch[0])
            for n in range(size):
                flat[1, n], flat[2, n] = math.sqrt(flat[1, n]), math.sqrt(flat[2, n])
            for table in range(3):
                target = out[table, g, tile * span : (tile + 1) * span]
                for i in range(width):
                    for m in range(len(target)):
                        target[m, i] = work[table, i, m]
        stale[g] = False


@kernels.inlined
def _add_squares(x: Array, work: Array, mean: Array) -> None:
    """With p in work[0], add (x - p.x)^2 to work[1] and x^2 to work[2]. Each is (U, T)."""
    kernels.column_means(work[0], x, mean)
    for i in range(len(x)):
        for m in range(len(mean)):
            work[1, i, m] += (x[i, m] - mean[m]) ** 2
            work[2, i, m] += x[i, m] ** 2
