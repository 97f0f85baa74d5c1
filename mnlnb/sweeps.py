"""Many agents on many seeds, in parallel, with the same result for any number of jobs."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.mdp.episodes import Agent, run
from mnlnb.mdp.problem import MDP
from mnlnb.online import Run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Sweep:
    seeds: tuple[int, ...]
    regret: dict[str, Array]  # for each name, (seeds, episodes): per episode, not cumulative
    seconds: dict[str, Array]  # for each name, (seeds,)

    def summary(self) -> "pd.DataFrame":
        """Each agent's total regret: its mean over the seeds, and that mean's standard error."""
        totals = self.to_frame(points=1).groupby("agent", sort=False)["regret"]
        return totals.agg(regret="mean", error="sem")

    def to_frame(self, points: int = 20) -> "pd.DataFrame":
        """Cumulative regret by agent and seed, at up to `points` evenly spaced episodes."""
        import pandas as pd  # slow to import, and workers never need it

        rows = [
            (name, seed, k, total[k - 1])
            for name, regret in self.regret.items()
            for seed, total in zip(self.seeds, regret.cumsum(axis=1), strict=True)
            for k in checkpoints(len(total), points)
        ]
        return pd.DataFrame(rows, columns=["agent", "seed", "episode", "regret"])


def checkpoints(episodes: int, points: int) -> checks.Indices:
    """Up to `points` evenly spaced episode numbers, counted from 1 and ending on the last."""
    steps = np.arange(1, checks.integer("points", points) + 1)
    return np.unique(-(-steps * episodes // points))


def sweep(
    mdp: MDP | Callable[[int], MDP],
    agents: Mapping[str, Callable[..., Agent]],
    episodes: int,
    seeds: int | Iterable[int],
    *,
    jobs: int = 1,
    progress: bool = True,
) -> Sweep:
    """`run` a fresh agent of each name on each seed.

    `mdp` is one MDP, or a function that makes one from the seed. Each agent's maker takes the
    MDP's `known`, or no argument. `seeds=10` means 0..9, and `jobs=-1` uses every core.
    """
    chosen = seeds if isinstance(seeds, Iterable) else range(checks.integer("seeds", seeds))
    numbers = tuple(checks.integer("seed", seed, 0) for seed in chosen)
    checks.fits_in_memory(
        "the regret", len(agents), len(numbers), checks.integer("episodes", episodes)
    )
    if not numbers or not agents:
        raise ValueError("a sweep needs at least one agent and one seed")
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"seeds must be distinct, not {numbers}")
    for name, make in agents.items():
        if not callable(make):
            raise ValueError(f"agents[{name!r}] must be a function that makes a fresh agent")

    tasks = [delayed(_one_run)(mdp, make, episodes, s) for make in agents.values() for s in numbers]
    results = Parallel(jobs, return_as="generator", max_nbytes=None)(tasks)
    runs = list(tqdm(results, total=len(tasks), unit="run", leave=False) if progress else results)
    regret = np.reshape([each.regret for each in runs], (len(agents), len(numbers), episodes))
    seconds = np.reshape([each.seconds for each in runs], regret.shape[:2])
    return Sweep(
        numbers, dict(zip(agents, regret, strict=True)), dict(zip(agents, seconds, strict=True))
    )


def _one_run(
    mdp: MDP | Callable[[int], MDP], make: Callable[..., Agent], episodes: int, seed: int
) -> Run:
    problem = mdp(seed) if callable(mdp) else mdp
    try:
        inspect.signature(make).bind()
    except TypeError:
        arguments = [problem.known]
    else:
        arguments = []
    return run(problem, make(*arguments), episodes, seed)
