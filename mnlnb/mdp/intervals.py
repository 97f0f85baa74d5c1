"""Planning when each transition probability is known only to lie in an interval."""

import math

import numpy as np
from numpy.typing import NDArray

from mnlnb import kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.forecasts import Estimates
from mnlnb.mdp.known import Known


class IntervalModel(Estimates):
    """Estimates with a radius each, and the bounds that those ellipsoids put on values."""

    def __init__(self, known: Known, ridge: float, radius: float) -> None:
        super().__init__(known, known.features, ridge)
        self.radii, self._known = np.full(known.parameters, radius), known
        self._ends = np.zeros((known.parameters, 2, known.outcomes, len(self.sets)))
        targets = known.successors.reshape(-1, known.outcomes).T.clip(0)
        self._targets = targets.astype(np.uint32, order="C")

    def ends(self) -> Array:
        """(G, 2, U, S * A): the least and the most that each probability can be."""
        _intervals(self.thetas, self.factors, self.radii, self.tiles, self.stale, self._ends)
        return self._ends

    def optimistic(self, draws: Array) -> tuple[Indices, float]:
        """The policy with the highest upper bound, and that bound. draws (H, S) break ties."""
        known, policy = self._known, np.empty(draws.shape, np.int64)
        upper = _best_case(self.ends(), self._targets, known.rewards, draws, policy, known.start)
        return policy, upper

    def bounds(self, policy: Indices) -> tuple[float, float]:
        """The least and the most that the policy's value can be."""
        known = self._known
        return _policy_bounds(self.ends(), self._targets, known.rewards, policy, known.start)


@kernels.compiled
def _intervals(
    thetas: Array, factors: Array, radii: Array, tiles: Array, stale: NDArray[np.bool_], ends: Array
) -> None:
    """1 / p_i is the sum over j of exp(logit_j - logit_i), and each of those has an interval."""
    width, dim, size = ends.shape[2], thetas.shape[1], tiles.shape[2]
    span, white = size // width, kernels.aligned(dim + 1, size)
    sums, odds = kernels.aligned(2, size), kernels.aligned(2, size)
    for g in range(len(thetas)):
        for tile in range(len(tiles) * stale[g]):
            kernels.tile_logits(thetas[g], tiles[tile], white[dim])
            kernels.whiten(factors[g], tiles[tile], white)
            sums.fill(1.0)
            for shift in range(span, size, span):  # every pair of outcomes that lie so far apart
                _odds(white, shift, radii[g], odds)
                for end in range(2):
                    later = sums[end, shift:]
                    for m in range(len(later)):
                        later[m] += odds[end, m]
                    for m in range(len(later)):
                        sums[1 - end, m] += 1 / odds[end, m]
            for end in range(2):
                for i in range(width):
                    target, total = ends[g, end, i, tile * span :][:span], sums[end, i * span :]
                    for m in range(len(target)):
                        target[m] = 1 / total[m]
        stale[g] = False


@kernels.inlined
def _odds(white: Array, shift: int, radius: float, out: Array) -> None:
    """Write the most and the least that p[m] / p[m + shift] can be. white[-1] is the logits."""
    most, least, dim, count = out[0], out[1], len(white) - 1, white.shape[1] - shift
    for m in range(count):
        most[m] = 0.0
    for k in range(dim):
        later = white[k, shift:]
        for m in range(count):
            most[m] += (white[k, m] - later[m]) ** 2
    later = white[dim, shift:]
    for m in range(count):
        lead, reach = white[dim, m] - later[m], radius * math.sqrt(most[m])
        most[m], least[m] = lead + reach, lead - reach
    for end in range(2):
        for m in range(count):
            out[end, m] = kernels.fast_exp(min(max(out[end, m], -690.0), 690.0))


@kernels.inlined
def _fill(low: Array, high: Array, later: Array, work: Array) -> None:
    """work[0] <- the most that p.later can be for low <= p <= high. Each column is one set.

    Each outcome gets its low end, and then what its room allows of the mass that the better
    outcomes leave. Written without sorting, so that it runs on several sets at once.
    """
    width, sets = low.shape
    for m in range(sets):
        work[0, m] = 0.0
    for i in range(width):
        for m in range(sets):
            work[1, m] = 1.0
        for j in range(i):
            for m in range(sets):
                better, most, least = later[j, m] >= later[i, m], high[j, m], low[j, m]
                work[1, m] -= most if better else least
        for j in range(i + 1, width):
            for m in range(sets):
                better, most, least = later[j, m] > later[i, m], high[j, m], low[j, m]
                work[1, m] -= most if better else least
        for m in range(sets):
            work[0, m] += min(max(work[1, m], low[i, m]), high[i, m]) * later[i, m]


@kernels.compiled
def _best_case(
    ends: Array, targets: Indices, rewards: Array, draws: Array, policy: Indices, start: int
) -> float:
    horizon, states, actions = rewards.shape
    values, later, work = np.zeros(states), np.empty(targets.shape), np.empty((2, states * actions))
    q, pay = work[0].reshape(states, actions), rewards.reshape(horizon, -1)
    for h in range(horizon - 1, -1, -1):
        for i in range(len(targets)):
            for m in range(states * actions):
                later[i, m] = values[targets[i, m]]
        _fill(ends[h % len(ends), 0], ends[h % len(ends), 1], later, work)
        for m in range(states * actions):
            work[0, m] += pay[h, m]
        kernels.choose(q, draws[h], policy[h], values)
    return values[start]


@kernels.compiled
def _policy_bounds(
    ends: Array, targets: Indices, rewards: Array, policy: Indices, start: int
) -> tuple[float, float]:
    """The worst case is minus the best case of minus the rewards, so both run side by side."""
    (horizon, states, actions), width = rewards.shape, len(targets)
    values = np.zeros(2 * states)
    own, work = np.empty((3, width, 2 * states)), np.empty((2, 2 * states))
    for h in range(horizon - 1, -1, -1):
        now = ends[h % len(ends)]
        for i in range(width):
            for s in range(states):
                m = s * actions + policy[h, s]
                for side in range(2):
                    own[0, i, 2 * s + side], own[1, i, 2 * s + side] = now[0, i, m], now[1, i, m]
                    own[2, i, 2 * s + side] = values[2 * targets[i, m] + side]
        _fill(own[0], own[1], own[2], work)
        for s in range(states):
            pay = rewards[h, s, policy[h, s]]
            values[2 * s], values[2 * s + 1] = work[0, 2 * s] - pay, work[0, 2 * s + 1] + pay
    return -values[2 * start], values[2 * start + 1]
