"""What the MDP and bandit loops share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.kernels import TIE

Schedule = float | Callable[[int], float]  # a number, or a function of the round k = 1, 2, ...


def at(name: str, schedule: Schedule, k: int, or_zero: bool = True) -> float:
    """The schedule's checked value in round k."""
    return checks.positive(name, schedule(k) if callable(schedule) else schedule, or_zero=or_zero)


def first_best(scores: Array, share: float | None = None) -> Any:
    """The first index, on the last axis, within TIE of the best, or else within a share of it."""
    best = scores.item(scores.argmax()) if scores.ndim == 1 else scores.max(-1, keepdims=True)
    return (scores >= best - (TIE if share is None else share * abs(best))).argmax(-1)


@dataclass(frozen=True, eq=False)
class Run:
    """What `run` and `run_bandit` return."""

    regret: Array  # exact, and for each episode or round: not cumulative
    seconds: float
