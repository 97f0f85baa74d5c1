"""The certified agents beside the tuned ones, at delta = 0.05, on seeds not used in development."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.stats import sem

from benchmarks.agents import problems
from benchmarks.timing import best_seconds
from mnlnb import (
    CertifiedBandit,
    CertifiedUCB,
    OnePassBandit,
    OnePassUCB,
    ladder,
    random_mdp,
    run,
    run_bandit,
)

SEEDS = range(1000, 1040)  # each has its own instance
RADII = 0.01, 0.02, 0.05, 0.1, 0.15, 0.2
FAMILIES = {
    "ladder, per-stage": (ladder, 10_000),
    "ladder, shared": (partial(ladder, shared=True), 10_000),
    "random MDP, shared": (lambda seed: random_mdp(100, 4, seed=seed, shared=True), 2_000),
}


def _summary(totals: list[float]) -> dict[str, float]:
    return {"regret": np.mean(totals), "error": sem(totals)}


def regret() -> Iterator[dict]:
    makers = {
        "propose, then check": CertifiedUCB,
        "always optimistic": partial(CertifiedUCB, propose=False),
        **{f"OnePassUCB, radius {r}": partial(OnePassUCB, radius=r) for r in RADII},
    }
    for problem, (family, episodes) in FAMILIES.items():
        mdps = {seed: family(seed) for seed in SEEDS}
        for name, make in makers.items():
            agents = {seed: make(mdp.known) for seed, mdp in mdps.items()}
            totals = [run(mdps[s], agents[s], episodes, s).regret.sum() for s in SEEDS]
            row = {"problem": problem, "agent": name, **_summary(totals)}
            if not name.startswith("OnePassUCB"):
                row["width"] = np.mean([np.ptp(agent.certificate()) for agent in agents.values()])
                row["fallbacks"] = np.mean([agent.fallbacks for agent in agents.values()])
            yield row


def bandit_problem(dim: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """4,000 rounds of 10 fresh arms, uniform in the unit ball, and a theta of norm 5."""
    rng = np.random.default_rng([dim, seed])
    arms, theta = rng.normal(size=(4000, 10, dim)), rng.normal(size=dim)
    arms *= rng.random((4000, 10, 1)) ** (1 / dim) / np.linalg.norm(arms, axis=2, keepdims=True)
    return arms, 5 * theta / np.linalg.norm(theta)


def bandit() -> Iterator[dict]:
    makers = {
        "propose, then check": CertifiedBandit,
        "always optimistic": partial(CertifiedBandit, propose=False),
        **{f"OnePassBandit, radius {r}": partial(OnePassBandit, radius=r) for r in (0.5, 1, 2)},
    }
    for dim in 2, 10:
        for name, make in makers.items():
            runs = [run_bandit(*bandit_problem(dim, s), make(dim, 6.0), s) for s in SEEDS]
            speed = 1e6 * np.median([each.seconds for each in runs]) / 4000
            yield {
                "d": dim,
                "agent": name,
                **_summary([r.regret.sum() for r in runs]),
                "microseconds": speed,
            }


def _costs(mdp, episodes: int) -> dict[str, float]:
    jobs = {
        "certified_us": lambda: run(mdp, CertifiedUCB(mdp.known), episodes),
        "one_pass_us": lambda: run(mdp, OnePassUCB(mdp.known, 0.1), episodes),
    }
    return {name: 1e6 * seconds / episodes for name, seconds in best_seconds(jobs).items()}


def cost() -> Iterator[dict]:
    more = {"S=100 A=4 U=5 d=8 H=10, shared": (random_mdp(100, 4, shared=True), 500)}
    for name, problem in (problems() | more).items():
        times = _costs(*problem)
        yield {"problem": name, **times, "ratio": times["certified_us"] / times["one_pass_us"]}
