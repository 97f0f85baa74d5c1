import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from mnlnb import CertifiedBandit, OnePassBandit, run_bandit


class Always:
    def __init__(self, arm):
        self.arm, self.rewards = arm, []

    def choose(self, arms):
        return self.arm

    def observe(self, arm, reward):
        self.rewards.append(reward)


def test_regret_is_exact_and_rewards_follow_the_model():
    agent = Always(1)
    assert_allclose(run_bandit([[2], [1]], [1], agent, rounds=4000).regret, expit(2) - expit(1))
    assert_allclose(np.mean(agent.rewards), expit(1), atol=0.025)


def test_fixed_arms_are_the_same_as_repeated_ones():
    arms = np.random.default_rng(0).normal(size=(5, 2))
    fixed = run_bandit(arms, [1, 0], OnePassBandit(2, 2, 1), rounds=50)
    repeated = run_bandit([arms] * 50, [1, 0], OnePassBandit(2, 2, 1))
    assert_array_equal(fixed.regret, repeated.regret)


def test_the_agent_maximises_the_upper_bound_with_a_radius_that_follows_the_round():
    rng, agent = np.random.default_rng(0), OnePassBandit(3, 4, lambda t: t / 10)
    for t in range(1, 50):
        arms, omd = rng.normal(size=(7, 3)), agent.estimator
        upper = arms @ omd.theta + t / 10 * np.sqrt(
            np.vecdot(arms @ np.linalg.inv(omd.hessian), arms)
        )
        assert agent.choose(arms) == upper.argmax()
        agent.observe(arms[upper.argmax()], rng.integers(2))


def test_optimism_finds_the_arm_that_greedy_never_tries():
    greedy, bold = (
        run_bandit(np.eye(2), [1, 3], OnePassBandit(2, 4, r), rounds=600) for r in (0, 2)
    )
    assert bold.regret.sum() < greedy.regret.sum() / 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_bandit(np.eye(2), [1, 1], Always(0)), r"arms must have shape \(T, N, d\)"),
        (lambda: run_bandit([np.eye(2)], [1], Always(0)), "theta must have shape"),
        (lambda: run_bandit([[[np.nan]]], [1], Always(0)), "arms.* is nan"),
        (lambda: run_bandit([np.eye(2)], [1, 1], Always(-1)), "chose -1"),
        (lambda: OnePassBandit(2, 1, -1), "radius"),
        (lambda: OnePassBandit(2, 1, 1).choose(np.eye(3)), r"shape \(n, 2\)"),
        (lambda: OnePassBandit(2, 1, 1).observe([1, 0], 0.5), "reward must be 0 or 1"),
        (lambda: OnePassBandit(2, 1, 1).choose(np.empty((0, 2))), "arms has no rows"),
        (lambda: CertifiedBandit(2, 1).choose(np.empty((0, 2))), "arms has no rows"),
        (lambda: OnePassBandit(2, 1, 1).choose([]), r"shape \(n, 2\), not \(0,\)"),
        (lambda: OnePassBandit(2, 1, 1).observe(0, 1), "arm must have shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("runs", [20, pytest.param(2000, marks=pytest.mark.slow)])
def test_every_certificate_of_a_bandit_run_holds(runs):
    right = []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        dim, bound = rng.choice([1, 2, 20]), rng.choice([1, 6, 50])
        theta, agent = rng.normal(size=dim), CertifiedBandit(dim, bound, propose=seed % 3 > 0)
        theta *= bound / np.linalg.norm(theta)
        held = []
        for arms in rng.normal(size=(200, 5, dim)) / np.sqrt(dim):
            arm, means = agent.choose(arms), expit(arms @ theta)
            (lower, upper), own = (
                agent.certificate(),
                np.ptp(expit(agent.estimator.interval(arms)[:, arm])),
            )
            held.append(
                lower <= means[arm] and means.max() <= min(upper, means[arm] + 2 * own + 1e-8)
            )
            agent.observe(arms[arm], rng.random() < means[arm])
        right.append(all(held))
    assert np.mean(right) >= 0.95


def test_the_check_rejects_an_arm_that_is_well_known_and_may_be_far_from_best():
    agent = CertifiedBandit(1, 2, delta=1e-6)
    for _ in range(6):
        agent.observe([1], 0)
    assert (agent.choose([[0], [1]]), agent.fallbacks) == (1, 1)
