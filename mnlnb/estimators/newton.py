"""The one convex solver, shared by the MLE and implicit OMD."""

import numpy as np
from scipy.linalg.lapack import dposv

from mnlnb import kernels
from mnlnb.checks import Array
from mnlnb.model import Likelihood


def minimise(
    data: Likelihood,
    penalty: Array,
    start: Array,
    *,
    centre: Array | float = 0.0,
    bound: float = np.inf,
) -> Array:
    """Minimise loss + |theta - centre|^2_penalty / 2 over the ball, from a start inside it.

    Damped Newton steps, so the scale of the features does not matter. Raises RuntimeError
    if they do not converge.
    """

    def objective(theta: Array) -> tuple[float, Array, Array]:
        loss, gradient, hessian = data.derivatives(theta)
        pull = penalty @ (theta - centre)
        return loss + float(pull @ (theta - centre)) / 2, gradient + pull, hessian + penalty

    theta = start
    value, gradient, hessian = objective(theta)
    for _ in range(300):
        hessian.flat[:: data.dim + 1] *= 1 + 1e-13  # keeps collinear features factorable
        factor, step, failed = dposv(hessian, gradient)
        if failed or not np.abs(step).max() < 1e50:
            break
        target = theta - step
        if target @ target > bound**2:
            kernels.project(np.ascontiguousarray(np.triu(factor)), target, bound)
        move = target - theta
        if move @ hessian @ move <= 1e-12 * value:
            return target
        for _ in range(200):
            trial = objective(theta + move)
            if trial[0] <= value * (1 + 1e-12) + 1e-4 * (gradient @ move):
                break
            move /= 2
        theta, (value, gradient, hessian) = theta + move, trial
    raise RuntimeError("Newton's method did not converge; a larger ridge would help")
