"""The maximum likelihood estimate."""

import numpy as np
from numpy.typing import ArrayLike

from mnlnb import checks
from mnlnb.checks import Array
from mnlnb.estimators.newton import check_room, minimise
from mnlnb.model import Likelihood


def fit_mle(
    features: ArrayLike,
    outcomes: ArrayLike,
    ridge: float = 0.0,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The theta that minimises the total log-loss plus ridge * |theta|^2 / 2.

    features (n, U, d), outcomes (n,), mask (n, U) for ragged sets, and weights (n,).
    With no ridge, separable data have no minimiser and collinear features have many:
    both raise ValueError.
    """
    data = Likelihood(features, outcomes, mask, weights)
    check_room(data.dim)
    if checks.positive("ridge", ridge, or_zero=True) > 0:
        return minimise(data, ridge * np.eye(data.dim), np.zeros(data.dim))

    origin, no_penalty = np.zeros(data.dim), np.zeros((data.dim, data.dim))
    whiten = _whitening(data.derivatives(origin)[2])
    try:
        theta = minimise(data, no_penalty, origin)
    except RuntimeError:
        _refuse_separable(data, whiten)
        raise
    # Along a separating direction the curvature dies away, which can pass for convergence.
    if np.linalg.eigvalsh(whiten.T @ data.derivatives(theta)[2] @ whiten)[0] < 1e-5:
        _refuse_separable(data, whiten)
    return theta


def _whitening(hessian: Array) -> Array:
    """W with W' hessian W = I."""
    scale = np.sqrt(np.diag(hessian))
    if scale.all():
        values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
        if values[0] > 1e-13 * values[-1]:
            return vectors / np.sqrt(values) / scale[:, None]
    raise ValueError(
        "the data do not identify theta: the features are collinear, or so few that they are "
        "separable; give a ridge above 0"
    )


def _refuse_separable(data: Likelihood, whiten: Array) -> None:
    """Look, by linear programming, for a direction that helps some sample and hurts none."""
    from scipy.optimize import linprog  # slow to import, and seldom needed

    sets, seen = np.nonzero(data.counts)
    leads = (data.features[sets, seen][:, None] - data.features[sets])[data.mask[sets]] @ whiten
    leads = leads[leads.any(axis=1)]
    leads /= np.linalg.norm(leads, axis=1, keepdims=True)
    tight = {"primal_feasibility_tolerance": 1e-10}
    best = linprog(-leads.sum(axis=0), -leads, np.zeros(len(leads)), bounds=(-1, 1), options=tight)
    if not best.success:
        raise RuntimeError(f"could not tell whether the data are separable: {best.message}")
    if (leads @ best.x).max() > 1e-7:
        raise ValueError(
            "the data are separable, so the likelihood has no maximum; give a ridge above 0"
        ) from None
