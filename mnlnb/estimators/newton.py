"""The one convex solver, shared by the MLE and implicit OMD."""

import numpy as np

from mnlnb import kernels
from mnlnb.checks import Array
from mnlnb.kernels import dot
from mnlnb.model import Likelihood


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
    large = data.features.size * data.dim > 3e6
    solver = getattr(_newton, "py_func", _newton) if large else _newton
    problem = data.features, data.offsets, data.counts, penalty.astype(float, copy=False)
    middle = np.zeros(data.dim) if centre is None else centre
    root = np.sqrt(problem[3]) if root is None else root
    try:
        return solver(*problem, root, middle, start.astype(float), float(bound))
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
    gram = rows.T @ rows + root * root
    gram.flat[:: len(gram) + 1] *= 1 + 1e-13  # as in `_newton`
    factor = np.linalg.cholesky(gram).T.copy()
    _refine(factor, gram, root, rows)
    return factor


@kernels.compiled
def _refine(factor: Array, hessian: Array, root: Array, rows: Array) -> None:
    """If forming the Hessian lost its weak directions, factor it from the rows, using them up."""
    lost = False
    for j in range(len(factor)):
        lost |= factor[j, j] ** 2 < 1e-11 * hessian[j, j]
    if lost:
        kernels.copy_into(factor, root)
        for j in range(len(factor)):
            floor = np.zeros(len(factor))
            floor[j] = 1e-10 * np.sqrt(hessian[j, j])
            kernels.absorb(factor, floor)
        for n in range(len(rows)):
            kernels.absorb(factor, rows[n])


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
            hessian[j, j] *= 1 + 1e-13  # keeps collinear features factorable
        factor, step = np.linalg.cholesky(hessian).T.copy(), gradient.copy()
        _refine(factor, hessian, root, rows)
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
