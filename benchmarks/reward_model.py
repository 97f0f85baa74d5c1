"""`RewardModel` beside its baselines, on Gaussian differences whose variances fall as 1/i."""

import time
from collections.abc import Iterable, Iterator
from math import tanh

import numpy as np
from scipy.linalg import blas
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, SGDClassifier

from benchmarks.timing import best_seconds
from mnlnb import RewardModel
from mnlnb.rlhf.reward_model import log_losses


class Problem:
    """`signal` is the standard deviation of the true reward gap, whatever the features' `scale`."""

    def __init__(self, dim: int, rows: int, signal: float = 1.5, scale: float = 1, seed: int = 0):
        rng, spread = np.random.default_rng(seed), scale / np.sqrt(np.arange(1, dim + 1))
        self.Z, self.held_out = (spread * rng.normal(size=(n, dim)) for n in (rows, 4000))
        self.truth = rng.normal(size=dim)
        self.truth *= signal / np.linalg.norm(spread * self.truth)
        self.y = (rng.random(rows) < expit(self.Z @ self.truth)).astype(float)
        self.ridge = dim / (self.truth @ self.truth)  # the prior's own

    def excess(self, theta: np.ndarray) -> float:
        """Expected held-out log-loss, less the truth's."""
        gaps = self.held_out @ self.truth
        return np.mean(
            log_losses(self.held_out @ theta, expit(gaps)) - log_losses(gaps, expit(gaps))
        )


def mle(ridge: float, solver: str = "newton-cholesky") -> LogisticRegression:
    return LogisticRegression(
        C=1 / ridge, fit_intercept=False, solver=solver, warm_start=True, tol=1e-6, max_iter=999
    )


def excess_ratio(dim: int, signal: float, scale: float, seeds: Iterable[int]) -> float:
    """The default's mean excess loss over the MLE's, at its best of seven ridges in hindsight."""
    ours, theirs = [], []
    for seed in seeds:
        problem = Problem(dim, 15_000, signal, scale, seed)
        ours.append(problem.excess(RewardModel().fit(problem.Z, problem.y).coef_))
        rival, Z = mle(1), problem.Z / scale  # its tolerance would otherwise depend on the scale
        costs = scale**2 / problem.ridge * 2.0 ** np.arange(-3, 4)
        theirs.append(
            [
                problem.excess(rival.set_params(C=c).fit(Z, problem.y).coef_[0] / scale)
                for c in costs
            ]
        )
    return np.mean(ours) / np.mean(theirs, axis=0).min()


def accuracy() -> Iterator[dict]:
    cases = [(1.5, 0.05), (1.5, 30), (0.1, 1), (0.5, 1), (3, 1), (5, 1), (15, 1)]
    for dim, seeds in (16, 20), (128, 5), (384, 3):
        for signal, scale in cases:
            ratio = excess_ratio(dim, signal, scale, range(100, 100 + seeds))
            yield {"d": dim, "signal": signal, "scale": scale, "seeds": seeds, "ratio": ratio}


def row_by_row(Z: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    theta, inverse = np.zeros(Z.shape[1]), np.eye(Z.shape[1], order="F") / ridge
    for z, label in zip(Z, y.tolist(), strict=True):
        u, logit = blas.dsymv(1.0, inverse, z), blas.ddot(z, theta)
        p, q = (1 + tanh(logit / 2)) / 2, blas.ddot(z, u)
        move = (label - p) / (1 + p * (1 - p) * q)
        blas.daxpy(u, theta, a=move)
        p = (1 + tanh((logit + move * q) / 2)) / 2
        blas.dsyr(-p * (1 - p) / (1 + p * (1 - p) * q), u, a=inverse, overwrite_a=1)
    return theta


def river_newton(Z: np.ndarray, y: np.ndarray) -> np.ndarray:
    from river import linear_model, optim

    model = linear_model.LogisticRegression(optim.Newton(lr=1.0, eps=1.0), intercept_lr=0)
    for z, label in zip(Z.tolist(), y.tolist(), strict=True):
        model.learn_one(dict(enumerate(z)), bool(label))
    return np.array([model.weights[j] for j in range(Z.shape[1])])


def averaged_sgd(Z: np.ndarray, y: np.ndarray, ridge: float, rate: float) -> np.ndarray:
    settings = {"learning_rate": "constant", "eta0": rate, "average": True, "shuffle": False}
    model = SGDClassifier("log_loss", alpha=ridge / len(Z), fit_intercept=False, **settings)
    return model.partial_fit(Z, y, [0, 1]).coef_[0]


def _contenders(problem: Problem) -> Iterator[dict]:
    Z, y, ridge = problem.Z, problem.y, problem.ridge
    rate = min(
        np.geomspace(0.003, 1, 6), key=lambda r: problem.excess(averaged_sgd(Z, y, ridge, r))
    )
    jobs = {
        "RewardModel, given ridge": lambda: RewardModel(ridge).fit(Z, y).coef_,
        "dsymv/dsyr loop": lambda: row_by_row(Z, y, ridge),
        "RewardModel, auto": lambda: RewardModel().fit(Z, y).coef_,
        "averaged SGD, best rate": lambda: averaged_sgd(Z, y, ridge, rate),
    }
    if Z.shape[1] < 1000:
        jobs["river Newton"] = lambda: river_newton(Z, y)
    for name, seconds in best_seconds(jobs, 5 if Z.shape[1] < 1000 else 1).items():
        yield {
            "d": Z.shape[1],
            "rows": len(Z),
            "method": name,
            "rows_per_second": len(Z) / seconds,
            "excess_loss": problem.excess(jobs[name]()),
        }


def throughput() -> Iterator[dict]:
    for dim, rows in (16, 15_000), (128, 15_000), (384, 5_000), (4096, 1_000):
        yield from _contenders(Problem(dim, rows))


def upkeep() -> Iterator[dict]:
    """Seconds to keep a model current after each of 10,000 labels at d = 128, and to select.

    The refit is timed at every 250th label, from the fit just before, and scaled up.
    """
    problem = Problem(128, 10_000)
    Z, y = problem.Z, problem.y

    def label_by_label(model: RewardModel) -> None:
        for t in range(len(Z)):
            model.partial_fit(Z[t : t + 1], y[t : t + 1])

    model, pool = RewardModel().fit(Z, y), Problem(128, 100_000).Z
    jobs = {
        "RewardModel, given ridge": lambda: label_by_label(RewardModel(problem.ridge)),
        "RewardModel, auto": lambda: label_by_label(RewardModel()),
        "select 100 of 100,000": lambda: model.select(pool, 100),
    }
    yield from (
        {"task": name, "seconds": seconds} for name, seconds in best_seconds(jobs, 3).items()
    )
    for solver in "lbfgs", "newton-cholesky":
        rival, total = mle(problem.ridge, solver), 0.0
        for t in range(125, len(Z), 250):
            rival.fit(Z[: t - 1], y[: t - 1])
            began = time.perf_counter()
            rival.fit(Z[:t], y[:t])
            total += 250 * (time.perf_counter() - began)
        yield {"task": f"warm-started MLE, {solver}", "seconds": total}
