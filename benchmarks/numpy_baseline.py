"""Algorithm 2 with exact regret in NumPy alone, vectorised over stages, states and actions.

It draws the same random numbers as `mnlnb.run`, so the two must give the same regret.
"""

import numpy as np

from mnlnb import MDP


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over axis 1. Outcomes come before the pairs, as NumPy is slow on a short last axis."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def slope_and_curvature(theta, phi, offsets, seen):
    p = softmax(np.einsum("gud,gd->gu", phi, theta) + offsets)
    centred = phi - p[:, None] @ phi
    return -centred[np.arange(len(phi)), seen], centred.mT @ (p[..., None] * centred)


def project(points, matrices, bound):
    w, vectors = np.linalg.eigh(matrices)
    target, nu = w * np.einsum("gij,gi->gj", vectors, points), 0.0
    while True:
        x = target / (w + nu)
        norm = np.sqrt((x * x).sum(axis=1, keepdims=True))
        if norm.max() <= bound * (1 + 1e-12):
            return np.einsum("gij,gj->gi", vectors, bound * x / norm)
        nu = nu + (norm / bound - 1) * norm**2 / (x * x / (w + nu)).sum(axis=1, keepdims=True)


def omd_step(theta, hessian, phi, offsets, seen, bound):
    gradient, curvature = slope_and_curvature(theta, phi, offsets, seen)
    temporary = hessian + curvature
    theta -= np.linalg.solve(temporary, gradient[..., None])[..., 0]
    outside = (theta * theta).sum(axis=1) > (bound * (1 + 1e-14)) ** 2
    if outside.any():
        theta[outside] = project(theta[outside], temporary[outside], bound)
    hessian += slope_and_curvature(theta, phi, offsets, seen)[1]


def run_numpy(mdp: MDP, radius: float, episodes: int, seed: int = 0) -> np.ndarray:
    known, truth = mdp.known, mdp.probabilities
    (horizon, states, actions), dim, groups = known.rewards.shape, known.dim, known.parameters
    columns = known.features.transpose(3, 2, 0, 1).reshape(dim, -1).copy()
    offsets, targets = (
        np.moveaxis(x, -1, 0).reshape(known.outcomes, -1).copy()
        for x in (known.offsets, known.successors)
    )
    theta, hessian = np.zeros((groups, dim)), np.tile(np.eye(dim), (groups, 1, 1))
    stages, each, cumulative = np.arange(horizon), np.arange(states), truth.cumsum(axis=-1)
    world, own = np.random.default_rng(seed).spawn(2)
    q, regret = np.empty((horizon, states, actions)), np.empty(episodes)
    for k in range(episodes):
        p = softmax((theta @ columns).reshape(groups, *offsets.shape) + offsets)
        white = np.linalg.inv(np.linalg.cholesky(hessian)) @ columns
        white = white.reshape(groups, dim, *offsets.shape)
        longest = np.einsum("gdum,gdum->gum", white, white).max(axis=1)
        white -= np.einsum("gum,gdum->gdm", p, white)[:, :, None]
        spread = np.einsum("gum,gum->gm", p, np.sqrt(np.einsum("gdum,gdum->gum", white, white)))
        bonus = horizon * radius * (spread + 2.5 * radius * longest)
        pay, values = known.rewards.reshape(horizon, -1) + bonus, np.zeros(states)
        for h in reversed(range(horizon)):
            total = pay[h] + (p[h % groups] * values[targets]).sum(axis=0)
            values = np.minimum(total.reshape(states, actions), horizon, out=q[h]).max(axis=1)
        rank = (q >= q.max(axis=2, keepdims=True) - 1e-9).cumsum(axis=2)
        pick = (own.random((horizon, states)) * rank[..., -1]).astype(int)
        policy = (rank > pick[..., None]).argmax(axis=2)

        chosen, values = (stages[:, None], each, policy), np.zeros(states)
        chance, earned, after = truth[chosen], known.rewards[chosen], known.successors[each, policy]
        for h in reversed(range(horizon)):
            values = earned[h] + np.vecdot(chance[h], values[after[h]])
        regret[k] = mdp.optimal_value - values[known.start]

        falls = (cumulative[chosen] > world.random(horizon)[:, None, None]).argmax(axis=2)
        path = [known.start]
        for h in range(horizon - 1):
            path.append(after[h, path[-1], falls[h, path[-1]]])
        pairs, seen = (path, policy[stages, path]), falls[stages, path]
        phi, padding = known.features[pairs], known.offsets[pairs]
        for h in range(0, horizon, groups):  # once for all stages, or in turn if theta is shared
            now = slice(h, h + groups)
            omd_step(theta, hessian, phi[now], padding[now], seen[now], known.bound)
    return regret
