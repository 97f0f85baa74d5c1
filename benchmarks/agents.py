"""Whole `run` calls, with exact regret, in microseconds an episode."""

from collections.abc import Iterator

import numpy as np

from benchmarks.numpy_baseline import run_numpy
from benchmarks.timing import best_seconds
from mnlnb import MDP, UCRLMNL, LocalUCB, OnePassUCB, ladder, random_mdp, river_swim, run


def problems() -> dict[str, tuple[MDP, int]]:
    return {
        "ladder": (ladder(), 2000),
        "ladder, shared": (ladder(shared=True), 500),
        "RiverSwim (4,12)": (river_swim(4, 12), 1000),
        "RiverSwim (8,24)": (river_swim(8, 24), 500),
        "S=150 A=4 U=5 d=8 H=10": (random_mdp(150, 4), 200),
        "S=1500 A=4 U=5 d=8 H=10": (random_mdp(1500, 4), 20),
        "S=40 A=6 U=12 d=48 H=7": (random_mdp(40, 6, 12, 48, 7), 30),
    }


def _side_by_side(mdp: MDP, episodes: int, radius: float = 0.1) -> dict[str, float]:
    jobs = {
        "mnlnb_us": lambda: run(mdp, OnePassUCB(mdp.known, radius), episodes).regret,
        "numpy_us": lambda: run_numpy(mdp, radius, episodes),
    }
    np.testing.assert_allclose(jobs["mnlnb_us"](), jobs["numpy_us"](), atol=1e-8)
    return {name: 1e6 * seconds / episodes for name, seconds in best_seconds(jobs, 7).items()}


def against_numpy() -> Iterator[dict]:
    for name, problem in problems().items():
        times = _side_by_side(*problem)
        yield {"problem": name, **times, "speed_up": times["numpy_us"] / times["mnlnb_us"]}


def each_agent() -> Iterator[dict]:
    makers = {
        "OnePassUCB": (lambda known: OnePassUCB(known, 0.03), 1000),
        "UCRL-MNL": (lambda known: UCRLMNL(known, 0.01), 1000),
        "LocalUCB": (lambda known: LocalUCB(known, 1.0), 10),
    }
    for size in (4, 12), (8, 24):
        for shared in False, True:
            mdp = river_swim(*size, shared)
            for name, (make, episodes) in makers.items():
                best = min(run(mdp, make(mdp.known), episodes).seconds for _ in range(2))
                form = "shared" if shared else "per-stage"
                yield {
                    "problem": "RiverSwim ({},{}), {}".format(*size, form),
                    "agent": name,
                    "microseconds": 1e6 * best / episodes,
                }
