import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import mnlnb
from mnlnb.rlhf.experiments import run_collection, run_optimiser

rng = np.random.default_rng(0)
Z = rng.normal(size=(60, 3))
y = (rng.random(60) < expit(Z @ [1, -1, 0.5])).astype(float)


def curvature(theta, rows):
    return sum((mnlnb.hessian(theta, [z, 0 * z]) for z in rows), np.zeros((3, 3)))


@pytest.mark.parametrize("selection", ["random", "active"])
def test_each_checkpoint_is_the_estimator_on_the_rows_asked(selection):
    mle, omd = (
        run_collection(Z, y, selection, name, ridge=2.0, budget=50, batch=20)
        for name in ("MLE", "OMD")
    )
    assert mle.labels.tolist() == omd.labels.tolist() == omd.work.tolist() == [20, 40, 50]
    assert mle.work.tolist() == [20, 60, 110]
    assert len(set(mle.asked)) == len(set(omd.asked)) == 50
    for k, n in enumerate(mle.labels):
        rival = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-10)
        rival.fit(Z[mle.asked[:n]], y[mle.asked[:n]])
        assert_allclose(mle.thetas[k], rival.coef_[0], atol=1e-6)
        plain, seen = mnlnb.OMD(3, np.inf, 2.0), omd.asked[:n]
        plain.update_many(np.stack([Z, 0 * Z], axis=1)[seen], (1 - y[seen]).astype(int))
        assert_allclose(omd.thetas[k], plain.theta)


@pytest.mark.parametrize("estimator", ["MLE", "OMD"])
def test_active_asks_for_the_most_uncertain_row_left(estimator):
    trace = run_collection(Z, y, "active", estimator, ridge=2.0, budget=20, batch=1)
    for t, row in enumerate(trace.asked):
        at = [trace.thetas[t - 1]] * t if estimator == "MLE" else trace.thetas[:t]
        hessian = 2 * np.eye(3)
        for theta, i in zip(at, trace.asked[:t], strict=True):
            hessian += curvature(theta, [Z[i]])
        scores = np.sum(Z @ np.linalg.inv(hessian) * Z, axis=1)
        scores[trace.asked[:t]] = -1
        assert row == scores.argmax()


@pytest.mark.parametrize(
    "run",
    [
        lambda Z, y: run_collection(Z, y, "active", "MLE", ridge=1.0, batch=8),
        lambda Z, y: run_collection(Z, y, "active", "OMD", ridge=1.0, batch=8),
        lambda Z, y: run_optimiser(Z, y, "MLE", "Adam", rate=0.1, batch=8),
        lambda Z, y: run_optimiser(Z, y, "OMD", "Adam", rate=0.1, batch=8),
    ],
)
def test_putting_the_chosen_response_first_changes_nothing(run):
    assert_allclose(run(Z * (2 * y - 1)[:, None], np.ones(60)).thetas, run(Z, y).thetas, atol=1e-8)


@pytest.mark.parametrize("estimator", ["OMD", "gradient"])
def test_one_pass_sgd_by_hand(estimator):
    trace, theta = run_optimiser(Z, y, estimator, "SGD", rate=0.5, batch=20), np.zeros(3)
    for t, part in enumerate(trace.asked.reshape(3, 20), start=1):
        v = (expit(Z[part] @ theta) - y[part]) @ Z[part] / 20
        if estimator == "OMD":  # at d = 3, three conjugate-gradient steps are exact
            v = np.linalg.solve(curvature(theta, Z[part]) / 20 + 0.8 * t / 3 * np.eye(3), v)
        theta = theta - 0.5 * v
        assert_allclose(trace.thetas[t - 1], theta)
    assert trace.work.tolist() == [20, 40, 60]


def test_refitting_by_sgd_goes_back_to_every_row():
    trace = run_optimiser(np.eye(3), np.ones(3), "MLE", "SGD", rate=1.0, batch=1)
    twice = 0.5 + expit(-0.5)
    assert_allclose(trace.thetas[-1, trace.asked], [twice + expit(-twice), twice, 0.5])
    assert trace.work.tolist() == [1, 3, 6]


def test_a_seed_fixes_the_rows_for_every_contender():
    first = run_collection(Z, y, "random", "MLE", ridge=1.0, budget=9, seed=3)
    for seed in 3, 4:
        other = run_optimiser(Z, y, "OMD", "Adam", rate=1.0, budget=9, seed=seed)
        assert np.array_equal(first.asked, other.asked) == (seed == 3)
    assert_array_equal(first.labels, [9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_collection(Z, y, "best", "MLE", ridge=1.0), "selection"),
        (lambda: run_collection(Z, y, "random", "mle", ridge=1.0), "estimator"),
        (lambda: run_collection(Z, y, "random", "MLE", ridge=0.0), "ridge"),
        (lambda: run_collection(Z, y, "random", "MLE", ridge=1.0, budget=61), "only 60"),
        (lambda: run_optimiser(Z, y, "MLE", "adam", rate=1.0), "optimiser"),
        (lambda: run_optimiser(Z, y[1:], "MLE", "SGD", rate=1.0), "y must have shape"),
        (lambda: run_optimiser(Z, y, "OMD", "SGD", rate=1.0, batch=0), "batch"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
