"""Measure the named tables, or all of them, on one thread, and rewrite results/."""

import sys
from pathlib import Path

import pandas as pd
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is limited too)
from threadpoolctl import threadpool_limits

from benchmarks import agents, certified, growth, preferences, reward_cost, reward_model

TABLES = {
    "against_numpy": agents.against_numpy,
    "agents": agents.each_agent,
    "certified_bandit": certified.bandit,
    "certified_cost": certified.cost,
    "certified_regret": certified.regret,
    "fit_command": preferences.fit_command,
    "episode_cost": growth.episode_cost,
    "estimator_cost": growth.estimator_cost,
    "reward_accuracy": reward_model.accuracy,
    "reward_cost": reward_cost.reward_cost,
    "reward_throughput": reward_model.throughput,
    "reward_upkeep": reward_model.upkeep,
}

if unknown := set(sys.argv[1:]) - set(TABLES):
    sys.exit(f"unknown table {', '.join(unknown)}; the tables are {', '.join(TABLES)}")
for name in sys.argv[1:] or TABLES:
    with threadpool_limits(1):
        table = pd.DataFrame(TABLES[name]())
    table.to_csv(
        Path(__file__).parent / "results" / f"{name}.csv", index=False, float_format="%.4g"
    )
    print(name, table.to_string(index=False, float_format="{:.4g}".format), sep="\n", flush=True)
