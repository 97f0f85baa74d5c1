"""Compiled per-sample arithmetic of the MNL model and its estimators. Nothing here checks input.

These call each other, so they share a file: Numba's cache misses an edit to a callee elsewhere.
A positive definite matrix is kept as its `factor`, the upper triangular R with R'R equal to it.
Adding curvature then costs O(d^2), and no rounding can make the matrix indefinite.
`offsets` are added to logits: 0 for a real outcome and -inf for padding.
"""

import math

import numpy as np
from numba import njit

from mnlnb.checks import Array, Indices

compiled = njit(cache=True, error_model="numpy")
inlined = njit(cache=True, error_model="numpy", forceinline=True)


@inlined
def dot(x: Array, y: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        total += x[j] * y[j]
    return total


@inlined
def softmax(logits: Array) -> tuple[float, float]:
    """Turn logits into probabilities in place. Their log-sum-exp was top + log1p(rest)."""
    top, best, rest = logits[0], 0, 0.0
    for i in range(1, len(logits)):
        if logits[i] > top:
            top, best = logits[i], i
    logits[best] = logits[0]  # the largest needs no exponential, so it waits in place 0
    for i in range(1, len(logits)):
        logits[i] = math.exp(logits[i] - top)
        rest += logits[i]
    logits[0] = logits[best]
    logits[best] = 1.0
    scale = 1 / (1 + rest)
    for i in range(len(logits)):
        logits[i] *= scale
    return top, rest


@inlined
def predict(theta: Array, features: Array, offsets: Array, p: Array) -> tuple[float, float]:
    """Write the probabilities of one reachable set into p."""
    for i in range(len(p)):
        p[i] = dot(features[i], theta) + offsets[i]
    return softmax(p)


@compiled
def predict_each(theta: Array, features: Array, offsets: Array) -> Array:
    p = np.empty(offsets.shape)
    for n in range(len(p)):
        predict(theta, features[n], offsets[n], p[n])
    return p


@inlined
def add_gradient(features: Array, p: Array, outcome: int, weight: float, total: Array) -> None:
    """Add weight * sum_i p_i (phi_i - phi_y), a form that does not cancel as p_y nears 1."""
    for i in range(len(p)):
        for j in range(len(total)):
            total[j] += weight * p[i] * (features[i, j] - features[outcome, j])


@inlined
def curvature_rows(features: Array, p: Array, weight: float, rows: Array, mean: Array) -> None:
    """Write U - 1 rows whose outer products sum to weight * Cov_p(phi). `mean` is scratch.

    This is the running form of a variance: each outcome is set against the mean of those before.
    """
    mass = p[0]
    for j in range(len(mean)):
        mean[j] = features[0, j]
    for i in range(1, len(p)):
        share = p[i] / (mass + p[i]) if p[i] > 0 else 0.0
        scale = math.sqrt(weight * mass * share)
        for j in range(len(mean)):
            gap = features[i, j] - mean[j]
            rows[i - 1, j] = scale * gap
            mean[j] += share * gap
        mass += p[i]


@compiled
def log_loss(
    theta: Array, features: Array, offsets: Array, counts: Array
) -> tuple[float, Array, Array]:
    """Total log-loss, its gradient, and rows whose Gram matrix is its Hessian."""
    sets, outcomes, dim = features.shape
    loss, gradient, rows = 0.0, np.zeros(dim), np.empty((sets, outcomes - 1, dim))
    p, mean = np.empty(outcomes), np.empty(dim)
    for n in range(sets):
        top, rest = predict(theta, features[n], offsets[n], p)
        seen = 0.0
        for y in range(outcomes):
            if counts[n, y] > 0:
                seen += counts[n, y]
                loss += counts[n, y] * (top - dot(features[n, y], theta) + math.log1p(rest))
                add_gradient(features[n], p, y, counts[n, y], gradient)
        curvature_rows(features[n], p, seen, rows[n], mean)
    return loss, gradient, rows.reshape(sets * (outcomes - 1), dim)


@compiled
def taylor_factor(spread: float) -> float:
    """c(R) = 2 (exp(-R) + R - 1) / R^2, by its series where that formula cancels."""
    if abs(spread) < 0.01:
        r = spread
        return 1 - r / 3 * (1 - r / 4 * (1 - r / 5 * (1 - r / 6 * (1 - r / 7))))
    return 2 * (math.expm1(-spread) + spread) / spread / spread


@inlined
def absorb(factor: Array, row: Array) -> None:
    """Add row row' to the factored matrix by Givens rotations. Overwrites both."""
    for i in range(len(factor)):
        if row[i] != 0:
            length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
            cos, sin = factor[i, i] / length, row[i] / length
            for j in range(i, len(row)):
                upper, lower = factor[i, j], row[j]
                factor[i, j], row[j] = cos * upper + sin * lower, cos * lower - sin * upper


@inlined
def solve_lower(factor: Array, x: Array) -> None:
    """x <- inverse(R') x, whose length is x's norm in the inverse matrix."""
    for i in range(len(x)):
        x[i] /= factor[i, i]
        for j in range(i + 1, len(x)):
            x[j] -= factor[i, j] * x[i]


@inlined
def solve_upper(factor: Array, x: Array) -> None:
    """x <- inverse(R) x."""
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for j in range(i + 1, len(x)):
            total -= factor[i, j] * x[j]
        x[i] = total / factor[i, i]


@inlined
def copy_into(target: Array, source: Array) -> None:
    """Slice assignment does the same, but takes seconds to compile."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@compiled
def project(factor: Array, x: Array, bound: float) -> None:
    """Move x, from outside the ball, to the ball's nearest point in the factored matrix's norm.

    That point minimises |R(z - x)|^2 + nu |z|^2 at the nu that gives |z| = bound. Newton's method
    on 1/|z| climbs to that nu from below, so each round only adds to the diagonal.
    """
    dim = len(x)
    system, row, slope = np.empty((dim, dim + 1)), np.empty(dim + 1), np.empty(dim)
    copy_into(system, factor)
    for i in range(dim):
        system[i, dim] = dot(factor[i], x)
    for _ in range(200):
        norm = math.sqrt(dot(x, x))
        for i in range(dim):
            slope[i] = x[i] / norm
        if norm <= bound * (1 + 1e-12):
            for i in range(dim):
                x[i] = bound * slope[i]
            return
        solve_lower(system, slope)
        root = math.sqrt((norm / bound - 1) / dot(slope, slope))
        for i in range(dim):
            for j in range(dim + 1):
                row[j] = root if j == i else 0.0
            absorb(system, row)
            x[i] = system[i, dim]  # row i is final: the later rotations start below it
        solve_upper(system, x)
    raise RuntimeError("the projection on the ball did not converge")


@compiled
def omd_steps(
    thetas: Array,
    factors: Array,
    features: Array,
    offsets: Array,
    sets: Indices,
    outcomes: Indices,
    step: float,
    bound: float,
) -> None:
    """One-pass updates in place. Sample t goes to estimator t modulo their number."""
    _, width, dim = features.shape
    p, rows, temporary = np.empty(width), np.empty((width - 1, dim)), np.empty((dim, dim))
    move, mean = np.empty(dim), np.empty(dim)
    for t in range(len(sets)):
        theta, factor, phi = thetas[t % len(thetas)], factors[t % len(thetas)], features[sets[t]]
        predict(theta, phi, offsets[sets[t]], p)
        curvature_rows(phi, p, step, rows, mean)
        copy_into(temporary, factor)
        for i in range(width - 1):
            absorb(temporary, rows[i])
        move.fill(0.0)
        add_gradient(phi, p, outcomes[t], step, move)
        solve_lower(temporary, move)
        solve_upper(temporary, move)
        for j in range(dim):
            theta[j] -= move[j]
        if dot(theta, theta) > (bound * (1 + 1e-14)) ** 2:
            project(temporary, theta, bound)
        predict(theta, phi, offsets[sets[t]], p)  # the look-ahead: curvature at the new theta
        curvature_rows(phi, p, 1.0, rows, mean)
        for i in range(width - 1):
            absorb(factor, rows[i])


@inlined
def add_multiple(total: Array, weight: float, x: Array) -> None:
    if weight != 0:  # one-hot features leave most of a factor zero
        for n in range(len(total)):
            total[n] += weight * x[n]


@compiled
def forecast(
    thetas: Array, factors: Array, columns: Array, offsets: Array
) -> tuple[Array, Array, Array]:
    """p_i, |phi_i - mean| and |phi_i| in the inverse matrix, each (estimators, S, A, U).

    `columns` holds the features as (d, U * S * A), so that the inner loops run over all the
    (s, a) pairs and the processor can take several at once.
    """
    (states, actions, width), (dim, size) = offsets.shape, columns.shape
    pairs, flat_offsets = states * actions, offsets.reshape(-1, width)
    out = np.empty((3, len(thetas), pairs, width))
    white, work, mean = np.empty((dim, size)), np.empty((3, size)), np.empty(pairs)
    weights, centred, plain = work[0], work[1], work[2]
    for g in range(len(thetas)):
        work.fill(0.0)
        for j in range(dim):
            add_multiple(weights, thetas[g, j], columns[j])
        for m in range(pairs):
            for i in range(width):
                out[0, g, m, i] = weights[i * pairs + m] + flat_offsets[m, i]
            softmax(out[0, g, m])
            for i in range(width):
                weights[i * pairs + m] = out[0, g, m, i]
        for j in range(dim):  # coordinate j of inverse(R') phi, by forward substitution
            row, scale = white[j], 1 / factors[g, j, j]
            for n in range(size):
                row[n] = scale * columns[j, n]
            for i in range(j):
                add_multiple(row, -scale * factors[g, i, j], white[i])
            mean.fill(0.0)
            for i in range(width):
                p, x = weights[i * pairs :], row[i * pairs :]
                for m in range(pairs):
                    mean[m] += p[m] * x[m]
            for i in range(width):
                x, about_mean, about_zero = (
                    row[i * pairs :],
                    centred[i * pairs :],
                    plain[i * pairs :],
                )
                for m in range(pairs):
                    about_mean[m] += (x[m] - mean[m]) ** 2
                    about_zero[m] += x[m] ** 2
        for n in range(size):
            centred[n], plain[n] = math.sqrt(centred[n]), math.sqrt(plain[n])
        for i in range(width):
            for m in range(pairs):
                out[1, g, m, i], out[2, g, m, i] = centred[i * pairs + m], plain[i * pairs + m]
    tables = out.reshape(3, len(thetas), states, actions, width)
    return tables[0], tables[1], tables[2]
