"""The one convex solver, shared by the MLE and implicit OMD."""

import numpy as np

from mnlnb import checks, kernels
from mnlnb.checks import Array
from mnlnb.kernels import dot
from mnlnb.model import Likelihood


def check_room(dim: int) -> None:
    """Refuse, before any work, a dimension whose matrices `minimise` could not hold."""
    checks.fits_in_memory("the Hessian", dim, dim, copies=6)


def minimise(
    data: Likelihood,
    penalty: Array,
    start: Array,
    *,
    centre: Array | None = None,
    bound: float = np.inf,
    root: Array | None = None,
) -> Array:
    """Minimise loss + |theta - centre|^2_penalty / 2 over the ball, from a start inside it.

    Damped Newton steps, so the scale of the features does not matter. Raises RuntimeError
    if they do not converge. A penalty that is not diagonal needs its upper triangular `root`.
    """
    # Uncompiled, the same lines form a large Hessian faster: NumPy sees that it is symmetric.
    solver = getattr(_newton, "py_func", _newton) if _is_large(data) else _newton
    penalty = penalty.astype(float, copy=False)
    middle = np.zeros(data.dim) if centre is None else centre
    root = np.sqrt(penalty) if root is None else root
    problem = data.features, data.offsets, data.counts, penalty, root, middle
    try:
        return solver(*problem, start.astype(float), float(bound))
    except np.linalg.LinAlgError as error:
        raise RuntimeError(f"Newton's method failed ({error}); a larger ridge would help") from None


def gram_of(factor: Array) -> Array:
    """R'R for factors (..., d, d). Where rounding could make it indefinite, it is rounded up."""
    gram, dim = factor.mT @ factor, factor.shape[-1]
    diagonal = np.einsum("...ii->...i", gram)
    if (np.einsum("...ii->...i", factor) ** 2 < 1e-12 * diagonal).any():
        diagonal *= 1 + 1e-15 * dim
    return gram


def factor_of(rows: Array, root: Array) -> Array:
    """The upper triangular R with R'R = rows'rows + root^2, for a diagonal root. Uses `rows` up."""
    return kernels.cholesky(rows.T @ rows + root * root, rows, root)


def refit(
    sets: Likelihood, counts: Array, ridge: float, thetas: Array, bound: float, stale: Array
) -> None:
    """Move each stale one of thetas (G, d) to the penalised MLE of its own counts (G, n, U)."""
    if _is_large(sets):
        for g in np.flatnonzero(stale):
            data = sets.with_counts(counts[g], counts[g].any(axis=1))
            thetas[g] = minimise(data, ridge * np.eye(sets.dim), thetas[g], bound=bound)
    else:
        _refit(sets.features, sets.offsets, counts, ridge, thetas, bound, stale)


def _is_large(data: Likelihood) -> bool:
    return data.features.size * data.dim > 3e6


@kernels.compiled
def _newton(
    features: Array,
    offsets: Array,
    counts: Array,
    penalty: Array,
    root: Array,
    centre: Array,
    theta: Array,
    bound: float,
) -> Array:
    move, best, promised, rounding = np.zeros(len(theta)), np.inf, 0.0, 0.0
    for _ in range(500):
        trial = theta + move
        value, gradient, rows = kernels.log_loss(trial, features, offsets, counts)
        pull = root @ (trial - centre)
        value += dot(pull, pull) / 2
        if not value <= best * (1 + 1e-12) + 1e-4 * promised + 0.01 * np.sqrt(rounding):
            move, promised = move / 2, promised / 2
            continue
        theta, best, hessian = trial, value, rows.T @ rows + penalty
        gradient += pull @ root
        rounding = 0.0  # a move this small is lost in theta's last digits
        for j in range(len(theta)):
            rounding += hessian[j, j] * (1e-13 * theta[j]) ** 2
        factor, step = kernels.cholesky(hessian, rows, root), gradient.copy()
        kernels.solve_lower(factor, step)
        kernels.solve_upper(factor, step)
        if not dot(step, step) < 1e200:
            break
        target = theta - step
        if dot(target, target) > bound**2:
            kernels.project(factor, target, bound)
        move = target - theta
        white = factor @ move
        if dot(white, white) <= 1e-12 * value + rounding:
            return target
        promised = dot(gradient, move)
    raise RuntimeError("Newton's method did not converge; a larger ridge would help")


@kernels.compiled
def _refit(
    features: Array,
    offsets: Array,
    counts: Array,
    ridge: float,
    thetas: Array,
    bound: float,
    stale: Array,
) -> None:
    identity, keep = np.eye(thetas.shape[1]), np.empty(len(features), np.int64)
    prior = ridge * identity, np.sqrt(ridge) * identity, np.zeros(len(identity))
    for g in range(len(thetas)):
        if stale[g]:
            total = 0
            for n in range(len(features)):
                keep[total] = n
                total += counts[g, n].sum() > 0 and kernels.has_choice(offsets[n])
            seen = keep[:total]
            best = _newton(features[seen], offsets[seen], counts[g][seen], *prior, thetas[g], bound)
            for j in range(len(best)):
                thetas[g, j] = best[j]
