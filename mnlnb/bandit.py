"""Logistic bandits: arm x pays 1 with probability sigmoid(x.theta), and else 0."""

import time
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.estimators.certified import CertifiedOMD, approves, proposal_constants, widened
from mnlnb.estimators.omd import OMD
from mnlnb.online import Run, Schedule, at, first_best


class BanditAgent(Protocol):
    """Any object with these two methods can play `run_bandit`."""

    def choose(self, arms: Array) -> int:
        """The index of one of this round's arms, (N, d)."""

    def observe(self, arm: Array, reward: int) -> None:
        """Learn that the arm with these features, (d,), paid 0 or 1."""


def run_bandit(
    arms: ArrayLike,
    theta: ArrayLike,
    agent: BanditAgent,
    seed: int = 0,
    *,
    rounds: int | None = None,
) -> Run:
    """Let the agent play. A round's regret is the best arm's expected reward less its own arm's.

    `arms` is (T, N, d), or (N, d) for the same arms in each of `rounds` rounds.
    """
    offered = checks.floats("arms", arms, ("T", "N", "d") if rounds is None else ("N", "d")).view()
    offered.flags.writeable = False
    checks.integer("the number of arms", offered.shape[-2])
    rounds = len(offered) if rounds is None else checks.integer("rounds", rounds, 0)
    checks.fits_in_memory("the regret", rounds)
    means = expit(offered @ checks.floats("theta", theta, offered.shape[-1:]))
    best = means.max(axis=-1)
    draws = np.random.default_rng(checks.integer("seed", seed, 0)).random(rounds)
    offered = np.broadcast_to(offered, (rounds, *offered.shape[-2:]))
    means = np.broadcast_to(means, offered.shape[:2])
    got, began = np.empty(rounds), time.perf_counter()
    for t, options in enumerate(offered):
        arm = agent.choose(options)
        if not (isinstance(arm, (int, np.integer)) and 0 <= arm < len(options)):
            raise ValueError(f"the agent chose {arm!r}, not an index in 0..{len(options) - 1}")
        got[t] = means[t, int(arm)]
        agent.observe(options[int(arm)], int(draws[t] < got[t]))
    return Run(best - got, time.perf_counter() - began)


def _best_arm(scores: Array) -> int:
    if not len(scores):
        raise ValueError("arms has no rows, so there is no arm to choose")
    return int(first_best(scores))


def as_sample(arm: ArrayLike, reward: float, dim: int) -> tuple[Array, int]:
    """A pull as an MNL sample: the features (0, x), and the reward as the outcome."""
    if isinstance(reward, np.ndarray) and reward.ndim or reward not in (0, 1):
        raise ValueError(f"reward must be 0 or 1, not {reward!r}")
    features = np.zeros((2, dim))
    features[1] = checks.floats("arm", arm, (dim,))
    return features, int(reward)


class OnePassBandit(BanditAgent):
    """Pulls the first arm with the largest x.theta + radius * |x| in the inverse Hessian.

    `radius` is a number or a function of the round, from 1; 0 is greedy. `estimator` is its `OMD`.
    """

    def __init__(
        self, dim: int, bound: float, radius: Schedule, ridge: float = 1.0, step: float = 1.0
    ) -> None:
        self.estimator, self._radius, self.round = OMD(dim, bound, ridge, step), radius, 1
        _ = self.radius

    @property
    def radius(self) -> float:
        """The radius for the coming round."""
        return at("radius", self._radius, self.round)

    def choose(self, arms: ArrayLike) -> int:
        bonus = self.radius * self.estimator.uncertainty(arms)
        return _best_arm(np.dot(arms, self.estimator.theta) + bonus)

    def observe(self, arm: ArrayLike, reward: int) -> None:
        self.estimator.update(*as_sample(arm, reward, self.estimator.dim))
        self.round += 1


class CertifiedBandit(BanditAgent):
    """Plays a bold proposal if the certified set approves of it, and else the optimistic arm.

    With probability 1 - delta, every `certificate` holds, and each round's regret is at most twice
    the width of the pulled arm's own bounds. `propose=False` is always optimistic.
    `estimator` is its `CertifiedOMD`, and `fallbacks` counts the rejected proposals.
    """

    def __init__(
        self, dim: int, bound: float, delta: float = 0.05, *, propose: bool = True
    ) -> None:
        self.estimator = CertifiedOMD(dim, bound, delta)
        ridge, radius = proposal_constants(dim, bound)
        self._proposer = OnePassBandit(dim, bound, radius, ridge) if propose else None
        self.fallbacks, self._certificate = 0, (0.0, 1.0)

    def choose(self, arms: ArrayLike) -> int:
        logits = self.estimator.interval(arms)
        (lower, upper), optimistic = expit(logits), _best_arm(logits[1])
        most = upper.item(upper.argmax())
        arm = None if self._proposer is None else self._proposer.choose(arms)
        if arm is None or not approves(most, lower[arm], upper[arm]):
            self.fallbacks += arm is not None
            arm = optimistic
        self._certificate = widened(lower[arm], most, 1)
        return arm

    def certificate(self) -> tuple[float, float]:
        """lower <= the last chosen arm's mean <= the best arm's mean <= upper."""
        return (0.0, 1.0) if self.estimator.refuted else self._certificate

    def observe(self, arm: ArrayLike, reward: int) -> None:
        sample = as_sample(arm, reward, self.estimator.dim)
        self.estimator.update(*sample)
        if self._proposer is not None:
            self._proposer.estimator.update(*sample)
