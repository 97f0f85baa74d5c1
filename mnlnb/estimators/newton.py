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
) -> Array:
    """Minimise loss + |theta - centre|^2_penalty / 2 over the ball, from a start inside it.

    Damped Newton steps, so the scale of the features does not matter. Raises RuntimeError
    if they do not converge.
    """
    # Uncompiled, the same lines form a large Hessian faster: NumPy sees that it is symmetric.
    large = data.features.size * data.dim > 3e6
    solver = getattr(_newton, "py_func", _newton) if large else _newton
    problem = data.features, data.offsets, data.counts, penalty.astype(float, copy=False)
    middle = np.zeros(data.dim) if centre is None else centre
    try:
        return solver(*problem, middle, start.astype(float), float(bound))
    except np.linalg.LinAlgError as error:
        raise RuntimeError(f"Newton's method failed ({error}); a larger ridge would help") from None


@kernels.compiled
def _newton(
    features: Array,
    offsets: Array,
    counts: Array,
    penalty: Array,
    centre: Array,
    theta: Array,
    bound: float,
) -> Array:
    move, best, promised = np.zeros(len(theta)), np.inf, 0.0
    for _ in range(500):
        trial = theta + move
        value, gradient, rows = kernels.log_loss(trial, features, offsets, counts)
        pull = penalty @ (trial - centre)
        value += dot(pull, trial - centre) / 2
        if not value <= best * (1 + 1e-12) + 1e-4 * promised:
            move, promised = move / 2, promised / 2
            continue
        theta, best, gradient, hessian = trial, value, gradient + pull, rows.T @ rows + penalty
        rounding = 0.0  # a move this small is lost in theta's last digits
        for j in range(len(theta)):
            rounding += hessian[j, j] * (1e-13 * theta[j]) ** 2
            hessian[j, j] *= 1 + 1e-13  # keeps collinear features factorable
        factor, step = np.linalg.cholesky(hessian).T.copy(), gradient.copy()
        kernels.solve_lower(factor, step)
        kernels.solve_upper(factor, step)
        if not dot(step, step) < 1e200:
            break
        target = theta - step
        if dot(target, target) > bound**2:
            kernels.project(factor, target, bound)
        move = target - theta
        if dot(move, hessian @ move) <= 1e-12 * value + rounding:
            return target
        promised = dot(gradient, move)
    raise RuntimeError("Newton's method did not converge; a larger ridge would help")
