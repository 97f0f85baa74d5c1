"""Backward induction, for agents. Both forms break ties with the generator they are given."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks, kernels
from mnlnb.checks import Array, Indices
from mnlnb.mdp import induction
from mnlnb.mdp.known import Known


def backward_induction(
    known: Known, future: Callable[[int, Array], ArrayLike], rng: np.random.Generator
) -> tuple[Indices, Array]:
    """Greedy policy (H, S) and values (H + 1, S) of Q_h = clip(r_h + future(h, V_{h+1}), 0, H).

    `future` is any Python function that returns an (S, A) array, so it may depend on V.
    """
    horizon, states, actions = known.rewards.shape
    policy, values = np.empty((horizon, states), np.int64), np.zeros((horizon + 1, states))
    draws = rng.random((horizon, states))
    for h in reversed(range(horizon)):
        later = checks.floats("the future value", future(h, values[h + 1]), (states, actions))
        q = np.clip(known.rewards[h] + later, 0, horizon)
        kernels.choose(q, draws[h], policy[h], values[h])
    return policy, values


def plan_with_bonus(
    known: Known, p: ArrayLike, bonus: ArrayLike, rng: np.random.Generator
) -> tuple[Indices, Array]:
    """The same for Q_h = clip(r_h + p_h.V_{h+1} + bonus_h, 0, H), in one compiled call.

    p is (H, S, A, U) and bonus is (H, S, A). For a shared theta, H is 1 in both.
    """
    shape = (known.parameters, *known.successors.shape)
    chances, extra = checks.floats("p", p, shape), checks.floats("bonus", bonus, shape[:3])
    return trusted_plan(known, chances, extra, rng)


def trusted_plan(
    known: Known, p: Array, bonus: Array, rng: np.random.Generator
) -> tuple[Indices, Array]:
    """`plan_with_bonus` for the library's own arrays, which need no check."""
    draws = rng.random(known.rewards.shape[:2])
    return induction.optimistic_induction(p, bonus, known.successors, known.rewards, draws)
