"""Compiled planning, evaluation and simulation. Nothing here checks input.

`p` is (H, S, A, U), or (1, S, A, U) when every stage has the same; so is `bonus`, less its U.
Padding has successor -1 and probability 0.
"""

import numpy as np

from mnlnb.checks import Array, Indices
from mnlnb.kernels import choose, compiled, inlined


@inlined
def expectation(p: Array, successors: Indices, values: Array) -> float:
    total = 0.0
    for i in range(len(p)):
        total += p[i] * values[successors[i]]
    return total


@compiled
def optimistic_induction(
    p: Array, bonus: Array, successors: Indices, rewards: Array, draws: Array
) -> tuple[Indices, Array]:
    """Greedy policy (H, S) and values (H + 1, S) of Q = clip(r + p.V + bonus, 0, H)."""
    horizon, states, actions = rewards.shape
    policy, values = np.empty((horizon, states), np.int64), np.zeros((horizon + 1, states))
    q = np.empty((states, actions))
    for h in range(horizon - 1, -1, -1):
        p_now, bonus_now, later = p[h % len(p)], bonus[h % len(bonus)], values[h + 1]
        for s in range(states):
            for a in range(actions):
                total = rewards[h, s, a] + expectation(p_now[s, a], successors[s, a], later)
                q[s, a] = min(max(total + bonus_now[s, a], 0.0), horizon)
        choose(q, draws[h], policy[h], values[h])
    return policy, values


@compiled
def evaluate(p: Array, successors: Indices, rewards: Array, policy: Indices, start: int) -> float:
    horizon, states = policy.shape
    values = np.zeros((horizon + 1, states))
    for h in range(horizon - 1, -1, -1):
        p_now, later = p[h % len(p)], values[h + 1]
        for s in range(states):
            a = policy[h, s]
            values[h, s] = rewards[h, s, a] + expectation(p_now[s, a], successors[s, a], later)
    return values[0, start]


@compiled
def rollout(
    p: Array, successors: Indices, policy: Indices, draws: Array, states: Indices, actions: Indices
) -> None:
    """Write one episode from states[0]."""
    for h in range(len(policy)):
        actions[h] = policy[h, states[h]]
        chances, left = p[h % len(p), states[h], actions[h]], draws[h]
        for i in range(len(chances)):
            if chances[i] > 0 and left >= 0:
                states[h + 1] = successors[states[h], actions[h], i]
                left -= chances[i]


@compiled
def locate(
    successors: Indices, states: Indices, actions: Indices, pairs: Indices, outcomes: Indices
) -> int:
    """Write each step's pair s * A + a and outcome. Return the first impossible step, or -1."""
    for h in range(len(actions)):
        pairs[h] = states[h] * successors.shape[1] + actions[h]
        for i in range(successors.shape[2]):
            if successors[states[h], actions[h], i] == states[h + 1]:
                outcomes[h] = i
                break
        else:
            return h
    return -1


@compiled
def shares(counts: Array, extra: float) -> tuple[Array, Array]:
    """Each of counts (H, S, A, U) over its set's total plus `extra`, and 1 over that sum."""
    p, scales = np.empty(counts.shape), np.empty(counts.shape[:3])
    rows, out = counts.reshape(scales.size, -1), p.reshape(scales.size, -1)
    flat = scales.reshape(-1)
    for n in range(len(flat)):
        total = extra
        for i in range(rows.shape[1]):
            total += rows[n, i]
        flat[n] = scale = 1 / total
        for i in range(rows.shape[1]):
            out[n, i] = rows[n, i] * scale
    return p, scales
