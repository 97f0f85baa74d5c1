"""What the MDP and bandit loops share."""

from collections.abc import Callable
from dataclasses import dataclass

from mnlnb.checks import Array

TIE = 1e-9  # values this close are equal, so that rounding never chooses the action

Schedule = float | Callable[[int], float]  # a number, or a function of the round k = 1, 2, ...


def at(schedule: Schedule, k: int) -> float:
    return schedule(k) if callable(schedule) else schedule


@dataclass(frozen=True, eq=False)
class Run:
    regret: Array  # exact, and for each episode or round: not cumulative
    seconds: float
