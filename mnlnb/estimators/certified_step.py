"""The compiled step of the certified estimator. Chapter 08 derives it. It checks no input."""

import math

import numpy as np
from numpy.typing import NDArray

from mnlnb import kernels
from mnlnb.checks import Array, Indices
from mnlnb.kernels import compiled, dot, inlined

STRETCH = 1.25  # if an estimate this much longer predicts far better, the bound is too small


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@compiled
def secant_curvature(x: float, logit: float) -> float:
    """s(x), rounded down: the remainder of softplus about `logit` is s (x - logit)^2 / 2."""
    if logit > 0:  # the same value, from the side on which the terms are small and do not cancel
        x, logit = -x, -logit
    p, gap = math.exp(logit) / (1 + math.exp(logit)), x - logit
    if abs(gap) < 1e-3:  # here they cancel on either side, so use the self-concordance bound
        return p * (1 - p) * kernels.taylor_factor(abs(gap))
    return (1 - 1e-8) * max(2 * (_softplus(x) - _softplus(logit) - p * gap) / gap / gap, 0.0)


@compiled
def safe_weights(
    theta: Array,
    factor: Array,
    radius: float,
    bound: float,
    features: Array,
    offsets: Array,
    p: Array,
) -> Array:
    """v such that M = sum_i v_i (phi_i - phi_v)(phi_i - phi_v)' is safe for any theta* in the set.

    Safe means that |theta* - theta|^2_M / 2 is at most the loss's Taylor remainder.
    """
    width, dim = features.shape
    weights, rises = np.zeros(width), np.full((width, width), -np.inf)
    white, first, real = np.zeros((width, dim)), offsets.argmax(), 0
    for i in range(width):
        real += offsets[i] == 0
        if offsets[i] == 0 and i != first:
            for k in range(dim):
                white[i, k] = features[i, k] - features[first, k]
            kernels.solve_lower(factor, white[i])
    for i in range(width):
        for j in range(i + 1 if offsets[i] == 0 else 0):
            if offsets[j] < 0 or i == j:
                rises[i, j] = offsets[j]
                continue
            logit = length = reach = 0.0
            for k in range(dim):
                gap = features[j, k] - features[i, k]
                logit, length = logit + gap * theta[k], length + gap**2
                reach += (white[j, k] - white[i, k]) ** 2
            most, reach = bound * math.sqrt(length), radius * math.sqrt(reach)
            low, high = max(logit - reach, -most), min(logit + reach, most)
            rises[i, j], rises[j, i] = high, -low  # the most that logit j can exceed logit i
            if real == 2:
                least = min(secant_curvature(low, logit), secant_curvature(high, logit))
                weights[i] = weights[j] = 2 * least
                return weights
    for i in range(width):
        if p[i] > 1e-300:  # p*_i is at least 1 / sum_j exp(rises[i, j])
            top, total = 0.0, 0.0
            for j in range(width):
                top = max(top, rises[i, j])
            for j in range(width):
                total += math.exp(rises[i, j] - top)
            weights[i] = p[i] * kernels.taylor_factor(math.log(p[i] * total) + top)
    return weights


@inlined
def _stretched_gain(theta: Array, features: Array, p: Array, outcome: int) -> float:
    """How much lower this sample's loss is at STRETCH * theta than at theta."""
    top, total = dot(features[p.argmax()], theta), 0.0
    for i in range(len(p)):
        if p[i] > 0:
            total += p[i] * math.exp((STRETCH - 1) * (dot(features[i], theta) - top))
    return (STRETCH - 1) * (dot(features[outcome], theta) - top) - math.log(total)


@inlined
def _growth(factor: Array, old: Array, free: Array, new: Array) -> float:
    """What a step adds to the squared radius: |free - old|^2 - |free - new|^2 in the Hessian.

    The first term is g' inverse(H) g, and the second is what the projection gains, by Pythagoras.
    """
    total = 0.0
    for i in range(len(old)):
        taken = wanted = 0.0
        for j in range(i, len(old)):
            taken += factor[i, j] * (new[j] - old[j])
            wanted += factor[i, j] * (free[j] - old[j])
        total += taken * (2 * wanted - taken)
    return total


@compiled
def certified_steps(
    thetas: Array,
    factors: Array,
    radii: Array,
    doubts: Array,
    features: Array,
    offsets: Array,
    sets: Indices,
    outcomes: Indices,
    bound: float,
    moved: NDArray[np.bool_],
) -> bool:
    """Update in place; sample t goes to estimator t modulo their number. False means refuted.

    `doubts` total the stretched estimate's gains. If the model and the bound are right they stay
    under radius^2 / 2 + log 100, with probability 1 - 1.01 delta.
    """
    _, width, dim = features.shape
    rows, old, free = np.empty((width - 1, dim)), np.empty(dim), np.empty(dim)
    for t in range(len(sets)):
        g, this = t % len(thetas), slice(sets[t], sets[t] + 1)
        theta, factor, phi, padding = thetas[g], factors[g], features[sets[t]], offsets[sets[t]]
        if not kernels.has_choice(padding):
            continue
        moved[g] = True
        p = kernels.predict(theta, features[this], offsets[this])[0]
        doubts[g] += _stretched_gain(theta, phi, p, outcomes[t])
        weights = safe_weights(theta, factor, radii[g], bound, phi, padding, p)
        kernels.curvature_rows(phi, weights, 1.0, rows, free)
        kernels.absorb(factor, rows)
        free.fill(0.0)
        kernels.add_gradient(phi, p, outcomes[t], 1.0, free)
        kernels.solve_lower(factor, free)
        kernels.solve_upper(factor, free)
        for j in range(dim):
            old[j] = theta[j]
            free[j] = theta[j] = theta[j] - free[j]
        if dot(theta, theta) > (bound * (1 + 1e-14)) ** 2:
            kernels.project(factor, theta, bound)
        radii[g] = math.sqrt(radii[g] ** 2 + _growth(factor, old, free, theta))
        if not doubts[g] <= radii[g] ** 2 / 2 + math.log(100):
            return False
    return True


@compiled
def logit_intervals(theta: Array, factor: Array, radius: float, bound: float, rows: Array) -> Array:
    """(2, n): the least and the most that each row.theta* can be, by the ellipsoid and the ball."""
    norms, ends = kernels.inverse_norms(factor, rows), np.empty((2, len(rows)))
    for n in range(len(rows)):
        logit, most = dot(rows[n], theta), bound * math.sqrt(dot(rows[n], rows[n]))
        ends[0, n] = max(logit - radius * norms[n], -most)
        ends[1, n] = min(logit + radius * norms[n], most)
    return ends
