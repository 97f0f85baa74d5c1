"""The episode loop. It is plain Python, so any object with `plan` and `observe` is an agent."""

import time
from typing import Protocol

import numpy as np

from mnlnb import checks
from mnlnb.checks import Indices
from mnlnb.mdp.problem import MDP
from mnlnb.online import Run


class Agent(Protocol):
    """Any object with these two methods can be `run`. It need not inherit from this class."""

    def plan(self, rng: np.random.Generator) -> Indices:
        """The next episode's action for each stage and state, (H, S)."""

    def observe(self, states: Indices, actions: Indices) -> None:
        """Learn from one episode: (H + 1,) and (H,)."""


def run(mdp: MDP, agent: Agent, episodes: int, seed: int = 0) -> Run:
    """Let the agent play. An episode's regret is V* less the exact value of its policy.

    The world and the agent draw from separate streams of the seed.
    """
    checks.fits_in_memory("the regret", checks.integer("episodes", episodes, 0))
    world, own = np.random.default_rng(checks.integer("seed", seed, 0)).spawn(2)
    regret, began = np.empty(episodes), time.perf_counter()
    for k in range(episodes):
        states, actions, regret[k] = mdp.play(agent.plan(own), world)
        agent.observe(states, actions)
    return Run(regret, time.perf_counter() - began)
