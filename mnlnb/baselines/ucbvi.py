"""UCBVI with a Bernstein bonus (after Azar, Osband and Munos; recalled): a table, no features."""

import math

import numpy as np

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp.known import Known
from mnlnb.mdp.optimism import CountingAgent, samples_before


class UCBVI(CountingAgent):
    """After n visits the bonus is radius * sqrt(variance of V / n) + radius^2 * H / n.

    The estimate with its bonus is capped at the best reachable state's value.
    """

    @classmethod
    def from_theory(cls, known: Known, delta: float = 0.05) -> "UCBVI":
        """radius = 4 sqrt(L), with L the logarithm of a union over stages, pairs and counts.

        The larger of the two terms then covers the empirical Bernstein bound for V*, and the backup
        with that term alone rises with V, so induction gives optimism (derived).
        """
        union = 2 * known.rewards.size / checks.probability("delta", delta)
        return cls(
            known, lambda k: 4 * math.sqrt(math.log(union * (samples_before(known, k) + 1) ** 2))
        )._proved()

    def plan(self, rng: np.random.Generator) -> Indices:
        known, draws = self.known, rng.random(self.values[1:].shape)
        policy, self.values = _induction(
            self.counts, known.successors, known.rewards, self.radius, draws
        )
        return policy


@kernels.compiled
def _induction(
    counts: Array, successors: Indices, rewards: Array, radius: float, draws: Array
) -> tuple[Indices, Array]:
    horizon, states, actions = rewards.shape
    policy, values = np.empty((horizon, states), np.int64), np.zeros((horizon + 1, states))
    q = np.empty((states, actions))
    for h in range(horizon - 1, -1, -1):
        seen, later = counts[h % len(counts)], values[h + 1]
        for s in range(states):
            for a in range(actions):
                n = total = square = best = 0.0
                for i in range(successors.shape[2]):
                    value = later[successors[s, a, i]] if successors[s, a, i] >= 0 else 0.0
                    n, best = n + seen[s, a, i], max(best, value)
                    total, square = total + seen[s, a, i] * value, square + seen[s, a, i] * value**2
                if n > 0:
                    spread = square - total**2 / n  # n times the variance; rounding must not pass
                    spread = math.sqrt(spread) if spread > 1e-12 * square else 0.0
                    best = min(best, (total + radius * spread + radius**2 * horizon) / n)
                q[s, a] = rewards[h, s, a] + best
        kernels.choose(q, draws[h], policy[h], values[h])
    return policy, values
