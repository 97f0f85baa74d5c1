"""The compiled arithmetic that the estimators and planners share. Nothing here checks input.

A positive definite matrix is kept as its `factor`, the upper triangular R with R'R equal to it.
Adding curvature then costs O(d^2), and no rounding can make the matrix indefinite.
`offsets` are added to logits: 0 for a real outcome and -inf for padding.
"""

import math
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from mnlnb.caching import cached
from mnlnb.checks import Array, Indices

TIE = 1e-9  # values this close are equal, so that rounding never chooses the action
_STAMP = zlib.crc32(Path(__file__).read_bytes())


def compiled(
    function: Callable[..., Any], inline: bool = False, reorder: bool = False
) -> Callable[..., Any]:
    """Compile on first use, and cache. A kernel may call those in its own file and in this one.

    Numba's cache misses an edit to a callee in another file, so its name holds this file's stamp.
    `reorder` lets its sums be taken in any order, and so on several terms at once.
    """
    function.__qualname__ += f"_{_STAMP:x}"
    liberties = {"contract", "reassoc"} if reorder else {"contract"}
    return cached(njit(function, error_model="numpy", fastmath=liberties, forceinline=inline))


inlined = partial(compiled, inline=True)
summing = partial(inlined, reorder=True)


@inlined
def unsigned(start: int, stop: int) -> range:
    """An unsigned range. An index that could be negative keeps its loop from being vectorised."""
    return range(np.uint64(start), np.uint64(stop))


@compiled
def aligned(rows: int, columns: int) -> Array:
    """Zeros that start on a cache line, so that no vector of them straddles two."""
    store = np.zeros(rows * columns + 8)
    first = (64 - np.int64(store.ctypes.data) % 64) // 8
    return store[first : first + rows * columns].reshape(rows, columns)


@summing
def dot(x: Array, y: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        total += x[j] * y[j]
    return total


_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))


@inlined
def fast_exp(x: float) -> float:
    """exp(x) for x <= 709, to the last digit or so, and 0 below the normal floats.

    With x = k log 2 + r, this is 2^k times a short series in r. Unlike a call to `math.exp`,
    that runs on several numbers at once, which halves the cost of planning.
    """
    k = np.rint(max(x, -709.0) * 1.4426950408889634)
    r, series = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10, 0.0  # log 2, in two parts
    r = max(r, -1.0)
    for n in range(len(_SERIES)):
        series = series * r + _SERIES[n]
    return series * np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)


@inlined
def softmax(logits: Array, scratch: Array) -> None:
    """Turn each column of logits (U, T) into probabilities, in place. `scratch` is (2, T)."""
    width, sets = logits.shape
    for m in range(sets):
        scratch[0, m], scratch[1, m] = logits[0, m], 0.0
    for i in range(1, width):
        for m in range(sets):
            scratch[0, m] = max(scratch[0, m], logits[i, m])
    for i in range(width):
        for m in range(sets):
            logits[i, m] = fast_exp(logits[i, m] - scratch[0, m])
            scratch[1, m] += logits[i, m]
    for i in range(width):
        for m in range(sets):
            logits[i, m] /= scratch[1, m]


@compiled
def predict(theta: Array, features: Array, offsets: Array) -> Array:
    """The probabilities (n, U) of n reachable sets."""
    sets, width = offsets.shape
    logits = np.empty((width + 2, sets))
    for n in range(sets):
        for i in range(width):
            logits[i, n] = dot(features[n, i], theta) + offsets[n, i]
    softmax(logits[:width], logits[width:])
    return logits[:width].T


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
    every_p, mean = predict(theta, features, offsets), np.empty(dim)
    for n in range(sets):
        p, best, rest, seen = every_p[n], 0, 0.0, 0.0
        for i in range(1, outcomes):  # the likeliest outcome, and the others' total
            rest += min(p[i], p[best])
            best = i if p[i] > p[best] else best
        top = dot(features[n, best], theta)
        for y in range(outcomes):
            if counts[n, y] > 0:  # -log p_y, in a form that is exact as p_y nears 0 or 1
                seen += counts[n, y]
                loss += counts[n, y] * (top - dot(features[n, y], theta) - math.log1p(-rest))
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


@compiled
def absorb(factor: Array, rows: Array) -> None:
    """Add rows'rows to the factored matrix by Givens rotations. Overwrites both.

    It takes all rows past one pivot at a time, so that no square root waits for the one before.
    """
    for i in range(len(factor)):
        pivot, square = factor[i, i], factor[i, i] ** 2
        for n in range(len(rows)):
            if rows[n, i] != 0:
                square += rows[n, i] ** 2
                length = math.sqrt(square)
                cos, sin, pivot = pivot / length, rows[n, i] / length, length
                for j in unsigned(i + 1, rows.shape[1]):
                    upper, lower = factor[i, j], rows[n, j]
                    factor[i, j], rows[n, j] = cos * upper + sin * lower, cos * lower - sin * upper
        factor[i, i] = pivot


@compiled
def cholesky(gram: Array, rows: Array, root: Array) -> Array:
    """The factor of gram = rows'rows + root'root. It may overwrite `gram` and `rows`.

    If forming `gram` lost its weak directions, the factor is built from the rows instead.
    """
    dim, lost = len(gram), False
    for j in range(dim):
        gram[j, j] *= 1 + 1e-13  # keeps collinear features factorable
    factor = np.linalg.cholesky(gram).T.copy()
    for j in range(dim):
        lost |= factor[j, j] ** 2 < 1e-11 * gram[j, j]
    if lost:
        copy_into(factor, root)
        floor = np.zeros((dim, dim))
        for j in range(dim):
            floor[j, j] = 1e-10 * np.sqrt(gram[j, j])
        absorb(factor, floor)
        absorb(factor, rows)
    return factor


@inlined
def solve_lower(factor: Array, x: Array) -> None:
    """x <- inverse(R') x, whose length is x's norm in the inverse matrix."""
    for i in range(len(x)):
        x[i] = pivot = x[i] / factor[i, i]
        for j in unsigned(i + 1, len(x)):
            x[j] -= factor[i, j] * pivot


@summing
def solve_upper(factor: Array, x: Array) -> None:
    """x <- inverse(R) x."""
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for j in unsigned(i + 1, len(x)):
            total -= factor[i, j] * x[j]
        x[i] = total / factor[i, i]


@inlined
def _four(matrix: Array, i: int, j: int) -> tuple[float, float, float, float]:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@compiled
def whiten(factor: Array, columns: Array, white: Array) -> None:
    """white <- inverse(R') columns: `solve_lower` on many at once.

    Up to the last d mod 4 rows it works on 4 x 4 blocks of R, which stay in registers.
    """
    dim, size = len(factor), white.shape[1]
    for j in range(dim):
        for n in range(size):
            white[j, n] = columns[j, n]
    for j in range(0, dim - 3, 4):
        w, x, y, z = white[j], white[j + 1], white[j + 2], white[j + 3]
        for i in range(0, j, 4):
            a, b = _four(factor, i, j), _four(factor, i + 1, j)
            c, d = _four(factor, i + 2, j), _four(factor, i + 3, j)
            blank = a == b == c == d == (0.0, 0.0, 0.0, 0.0)  # as one-hot features leave most of R
            for n in range(0 if blank else size):
                p, q, r, s = white[i, n], white[i + 1, n], white[i + 2, n], white[i + 3, n]
                w[n] = w[n] - a[0] * p - b[0] * q - c[0] * r - d[0] * s
                x[n] = x[n] - a[1] * p - b[1] * q - c[1] * r - d[1] * s
                y[n] = y[n] - a[2] * p - b[2] * q - c[2] * r - d[2] * s
                z[n] = z[n] - a[3] * p - b[3] * q - c[3] * r - d[3] * s
        a, b, c = _four(factor, j, j), _four(factor, j + 1, j), _four(factor, j + 2, j)
        d = 1 / a[0], 1 / b[1], 1 / c[2], 1 / factor[j + 3, j + 3]
        for n in range(size):
            p = w[n] * d[0]
            q = (x[n] - a[1] * p) * d[1]
            r = (y[n] - a[2] * p - b[2] * q) * d[2]
            w[n], x[n], y[n], z[n] = p, q, r, (z[n] - a[3] * p - b[3] * q - c[3] * r) * d[3]
    for j in range(dim - dim % 4, dim):
        w, scale = white[j], 1 / factor[j, j]
        for i in range(j):
            weight = factor[i, j]
            for n in range(size if weight else 0):
                w[n] -= weight * white[i, n]
        for n in range(size):
            w[n] *= scale


@compiled
def inverse_norms(factor: Array, rows: Array) -> Array:
    """The length of each row in the inverse of the factored matrix."""
    white, norms = np.empty(rows.shape[::-1]), np.zeros(len(rows))
    whiten(factor, rows.T.copy(), white)
    for j in range(len(factor)):
        for n in range(len(rows)):
            norms[n] += white[j, n] ** 2
    return np.sqrt(norms)


@inlined
def copy_into(target: Array, source: Array) -> None:
    """Slice assignment does the same, but takes seconds to compile."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@compiled
def _project_by_iteration(factor: Array, x: Array, bound: float) -> bool:
    """From just outside the ball, z <- x - nu inverse(R'R) z settles at O(d^2) a round.

    Each round's nu puts z on the sphere. If it does not settle fast, x is left as it was.
    """
    z, pull, last = x.copy(), np.empty(len(x)), np.inf
    excess = (math.sqrt(dot(x, x)) - bound) * (math.sqrt(dot(x, x)) + bound)
    for _ in range(40):
        for j in range(len(x)):
            pull[j] = z[j]
        solve_lower(factor, pull)
        solve_upper(factor, pull)
        along, square, change = dot(pull, x), dot(pull, pull), 0.0
        if not (along > 1e-290 and square > 1e-290):  # or underflow would leave z off the sphere
            break
        room = 1 - square / along * excess / along
        if not room > 0.5:
            break
        for j in range(len(x)):
            moved = x[j] - excess / (1 + math.sqrt(room)) * (pull[j] / along)
            change, z[j] = change + (moved - z[j]) ** 2, moved
        if change <= (1e-15 * bound) ** 2:
            for j in range(len(x)):
                x[j] = z[j]
            return True
        if not change < last / 4:
            break
        last = change
    return False


@compiled
def project(factor: Array, x: Array, bound: float) -> None:
    """Move x, from outside the ball, to the ball's nearest point in the factored matrix's norm.

    That point minimises |R(z - x)|^2 + nu |z|^2 at the nu that gives |z| = bound. Newton's method
    on 1/|z| climbs to that nu from below, so each round only adds to the diagonal.
    """
    dim = len(x)
    if dim >= 12 and _project_by_iteration(factor, x, bound):
        return
    system, rows, slope = np.empty((dim, dim + 1)), np.empty((dim, dim + 1)), np.empty(dim)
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
        rows.fill(0.0)
        for i in range(dim):
            rows[i, i] = root
        absorb(system, rows)
        for i in range(dim):
            x[i] = system[i, dim]
        solve_upper(system, x)
    raise RuntimeError("the projection on the ball did not converge")


@inlined
def has_choice(offsets: Array) -> bool:
    """A set with one outcome teaches nothing."""
    real = 0
    for i in range(len(offsets)):
        real += offsets[i] == 0
    return real > 1


@compiled
def omd_steps(
    thetas: Array,
    factors: Array,
    features: Array,
    offsets: Array,
    labels: Array,
    sets: Indices,
    outcomes: Indices,
    step: float,
    bound: float,
    moved: NDArray[np.bool_],
) -> None:
    """One-pass updates in place. Sample t goes to estimator t modulo their number.

    Its label is the distribution labels[outcomes[t]], so the identity matrix gives hard labels.
    """
    _, width, dim = features.shape
    rows, temporary = np.empty((width - 1, dim)), np.empty((dim, dim))
    move, mean = np.empty(dim), np.empty(dim)
    for t in range(len(sets)):
        if not has_choice(offsets[sets[t]]):
            continue
        moved[t % len(thetas)] = True
        theta, factor, phi = thetas[t % len(thetas)], factors[t % len(thetas)], features[sets[t]]
        this = slice(sets[t], sets[t] + 1)
        p = predict(theta, features[this], offsets[this])[0]
        curvature_rows(phi, p, step, rows, mean)
        copy_into(temporary, factor)
        absorb(temporary, rows)
        move.fill(0.0)
        for y in range(width):
            if labels[outcomes[t], y] > 0:
                add_gradient(phi, p, y, step * labels[outcomes[t], y], move)
        solve_lower(temporary, move)
        solve_upper(temporary, move)
        for j in range(dim):
            theta[j] -= move[j]
        if dot(theta, theta) > (bound * (1 + 1e-14)) ** 2:
            project(temporary, theta, bound)
        p = predict(theta, features[this], offsets[this])[0]  # the look-ahead, at the new theta
        curvature_rows(phi, p, 1.0, rows, mean)
        absorb(factor, rows)


@inlined
def tile_logits(theta: Array, tile: Array, logits: Array) -> None:
    """A tile has a row for each feature, and then the offsets."""
    for n in range(len(logits)):
        logits[n] = tile[len(theta), n]
    for j in range(len(theta)):
        weight = theta[j]
        for n in range(len(logits)):
            logits[n] += weight * tile[j, n]


@inlined
def column_means(p: Array, x: Array, mean: Array) -> None:
    """mean <- p.x for each column of the two (U, T) arrays."""
    for m in range(len(mean)):
        mean[m] = p[0, m] * x[0, m]
    for i in range(1, len(x)):
        for m in range(len(mean)):
            mean[m] += p[i, m] * x[i, m]


@inlined
def choose(q: Array, draws: Array, policy: Indices, values: Array) -> None:
    """For each state write max_a q, and the tied best action that its uniform draw picks."""
    for s in range(len(q)):
        best, ties = q[s, 0], 0
        for a in range(q.shape[1]):
            best = max(best, q[s, a])
        for a in range(q.shape[1]):
            ties += q[s, a] >= best - TIE
        skip, action = int(draws[s] * ties), 0
        for a in range(q.shape[1]):
            skip -= q[s, a] >= best - TIE
            action += skip >= 0
        policy[s], values[s] = action, best
