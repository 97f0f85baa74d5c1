# %% [markdown]
# # 08. Certified learning: a guarantee that one can run
#
# Chapter 04 left us with a choice. With the proved constants the agent does not learn in any run
# that we can afford, and with tuned constants it promises nothing. **Can a one-pass learner be fast
# enough to use, and still tell us, correctly, how good its present policy is?**
#
# We build a confidence set whose radius is computed from the data, turn it into bounds on values,
# and use those bounds to watch over a bold agent and to decide when to stop buying labels.
# **This chapter is not in the talk. It is our own result, and it has not been peer reviewed.**
# Every formula is derived here unless it is marked otherwise, and every proof is given in full so
# that you can check it. The ingredients are well known, and are credited near the end.
#
# **A short route.** You need the MNL model (chapter 01), Ville's inequality (02), the one-pass
# estimator (03) and the ladder (04). The core is the coin, "The set", "From a set to a
# certificate", "Propose, then check", "Regret" and "When the assumptions are false". At a first
# reading, take the safe matrices and the alarm on trust. "Label until the gap is small" needs
# chapter 06.

# %% tags=["parameters"]
episodes = 2_000  # episodes in a run on the ladder; full: 10_000
seeds = 5  # seeds that are reported; full: 20
tuning_seeds = 2  # other seeds, on which the rival is tuned; full: 12
short_episodes = 400  # episodes in a run on the random MDP; full: 2_000
rounds = 800  # rounds of the logistic bandit; full: 4_000
trials = 40  # short runs that estimate a probability; full: 400
jobs = -1  # processes; -1 is one for each core

# %%
import warnings
from dataclasses import replace
from functools import partial
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.linalg import inv, norm, solve
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

import mnlnb
from mnlnb import CertifiedBandit, CertifiedOMD, CertifiedUCB, OnePassBandit, OnePassUCB, plots
from mnlnb.chapter import show, use_style

use_style()

# %% [markdown]
# Statistical findings are asserted only at the default sizes or above, and identities always. The
# failure probability is $\delta = 0.05$ throughout.

# %%
sizes = np.array([episodes, seeds, tuning_seeds, short_episodes, rounds, trials])
enough_data = np.all(sizes >= [2_000, 5, 2, 400, 800, 40])
delta = 0.05


def on_sphere(rng, *shape):
    points = rng.normal(size=shape)
    return points / norm(points, axis=-1, keepdims=True)


# %% [markdown]
# ## The smallest example
#
# A coin lands heads with probability $\sigma(\theta^\star)$: the MNL model with scalar features
# $(0, 1)$. We know only that $\lvert \theta^\star \rvert \le B = 2$. After every toss we want an
# interval for $\theta^\star$, with probability at least $1 - \delta$ that *none* of them is wrong.
# Here is ours, beside that of the talk's estimator with its theory constants.

# %%
coin = np.array([[0.0], [1.0]])
tosses = (np.random.default_rng(0).random(10_000) < expit(1.0)).astype(int)  # theta* is 1
theory = mnlnb.Theory(dim=1, bound=2.0, outcomes=2, delta=delta)
for n in 10, 100, 1_000, 10_000:
    ours, talk = CertifiedOMD(1, 2.0, delta), mnlnb.OMD(1, 2.0, theory.omd_ridge, theory.omd_step)
    for estimator in ours, talk:
        estimator.update_many(np.tile(coin, (n, 1, 1)), tosses[:n])
    low, high = ours.interval([[1.0]])[:, 0]
    reach = theory.omd_radius(n + 1) * talk.uncertainty([[1.0]])[0]
    print(f"{n:6,} tosses: [{low:5.2f}, {high:4.2f}]; theory {talk.theta[0]:.2f} ± {reach:.2f}")
    assert low <= 1 <= high and reach > 2 + abs(talk.theta[0])
assert high - low < 0.3

# %% [markdown]
# The theory's interval still holds everything that we believed before the first toss. Its radius
# was fixed in advance, for the worst data that could come. Ours pays only for the data that came.
#
# ## The set
#
# Sample $t = 1, 2, \dots$ has features $\phi_1, \dots, \phi_U \in \mathbb{R}^d$ and an outcome $y$.
# The probabilities are (1.1), and the loss is $\ell_t(\theta) = -\log p_y(\theta)$. We assume two
# things, and nothing else.
#
# 1. **The model is right.** Given everything that came before, $y$ is drawn from $p(\theta^\star)$.
#    The features may depend on the past in any way.
# 2. **The bound is right.** We know a $B$ with $\lVert \theta^\star \rVert \le B$.
#
# Before sample $t$ we hold an estimate $\theta_t$, a positive definite matrix $\mathcal{H}_t$ and a
# radius $\beta_t$. With $\lVert x \rVert_M^2 = x^\top M x$, they describe an ellipsoid cut by the
# ball,
#
# $$
# \mathcal{C}_t = \lbrace \theta : \lVert \theta - \theta_t \rVert_{\mathcal{H}_t} \le \beta_t,
# \ \lVert \theta \rVert \le B \rbrace. \tag{8.1}
# $$
#
# We start from $\theta_1 = 0$, $\mathcal{H}_1 = \lambda I$ and
# $\beta_1^2 = \lambda B^2 + 2\log(1/\delta)$. Any ridge $\lambda \gt 0$ is valid. We take
# $\lambda = 4d/B^2$, so that rescaling the features, and $B$ to match, changes nothing.
#
# Let $g_t = \nabla\ell_t(\theta_t)$. Call a positive semidefinite matrix $M_t$ **safe** if the loss
# bends at least that much between the estimate and every point of the present set:
#
# $$
# \ell_t(\theta) - \ell_t(\theta_t) \ge g_t^\top (\theta - \theta_t)
# + \tfrac12 \lVert \theta - \theta_t \rVert_{M_t}^2 \quad \text{for all } \theta \in \mathcal{C}_t.
# \tag{8.2}
# $$
#
# The zero matrix is safe, by convexity, but teaches nothing; the next section finds large ones.
# Given a safe matrix, we take a Newton step, project it on the ball, and enlarge the radius:
#
# $$
# \begin{aligned}
# \mathcal{H}_{t+1} &= \mathcal{H}_t + M_t, \qquad
# \theta' = \theta_t - \mathcal{H}_{t+1}^{-1} g_t, \qquad
# \theta_{t+1} = \arg\min_{\lVert \theta \rVert \le B}
# \lVert \theta - \theta' \rVert_{\mathcal{H}_{t+1}}, \cr
# \beta_{t+1}^2 &= \beta_t^2 + \gamma_t, \qquad
# \gamma_t = \lVert g_t \rVert_{\mathcal{H}_{t+1}^{-1}}^2
# - \lVert \theta_{t+1} - \theta' \rVert_{\mathcal{H}_{t+1}}^2.
# \end{aligned} \tag{8.3}
# $$
#
# The first term of $\gamma_t$ is the squared distance from $\theta'$ to $\theta_t$, a point of the
# ball, and the second is that to the *nearest* point of the ball. So $\gamma_t \ge 0$.
#
# **Theorem.** Under the two assumptions, with probability at least $1 - \delta$,
# $\theta^\star \in \mathcal{C}_t$ for every $t$.
#
# **Step 1: nobody predicts much better than the truth.** The estimate $\theta_t$ is fixed before
# $y$ is drawn. So, given the past, the ratio $p_y(\theta_t)/p_y(\theta^\star)$ has mean
# $\sum_y p_y(\theta_t) = 1$, and the product of these ratios is a positive martingale that starts
# at 1. By Ville's inequality (recalled; chapter 02), just as in step 4 of chapter 03, with
# probability at least $1 - \delta$,
#
# $$
# \Lambda_n = \sum_{t=1}^n \left[ \ell_t(\theta^\star) - \ell_t(\theta_t) \right] \le \log(1/\delta)
# \quad \text{for all } n. \tag{8.4}
# $$
#
# This is the only use of probability. From here on we suppose that (8.4) holds.
#
# **Step 2: complete the square.** Put $u_t = \theta^\star - \theta_t$, and suppose that
# $\theta^\star \in \mathcal{C}_t$. Since
# $\theta^\star - \theta' = u_t + \mathcal{H}_{t+1}^{-1} g_t$,
#
# $$
# \lVert \theta^\star - \theta' \rVert_{\mathcal{H}_{t+1}}^2
# = \lVert u_t \rVert_{\mathcal{H}_t}^2 + \left( \lVert u_t \rVert_{M_t}^2 + 2 g_t^\top u_t \right)
# + \lVert g_t \rVert_{\mathcal{H}_{t+1}^{-1}}^2, \tag{8.5}
# $$
#
# and by (8.2) the bracket is at most $2[\ell_t(\theta^\star) - \ell_t(\theta_t)]$.
#
# **Step 3: Pythagoras.** The segment from $\theta_{t+1}$ to $\theta^\star$ lies in the ball, so the
# distance to $\theta'$ cannot fall as we set out along it. That is,
# $u_{t+1}^\top \mathcal{H}_{t+1} (\theta_{t+1} - \theta') \ge 0$. This is the cross term in the
# square of $\theta^\star - \theta' = u_{t+1} + (\theta_{t+1} - \theta')$, and so
#
# $$
# \lVert \theta^\star - \theta' \rVert_{\mathcal{H}_{t+1}}^2 \ge
# \lVert u_{t+1} \rVert_{\mathcal{H}_{t+1}}^2
# + \lVert \theta_{t+1} - \theta' \rVert_{\mathcal{H}_{t+1}}^2. \tag{8.6}
# $$
#
# The last term is usually thrown away. We can compute it, so we keep it as a refund in $\gamma_t$.
#
# **Step 4: induction.** Together, (8.5) and (8.6) say that sample $t$ raises
# $\lVert u_t \rVert_{\mathcal{H}_t}^2$ by at most
# $2[\ell_t(\theta^\star) - \ell_t(\theta_t)] + \gamma_t$. It starts at
# $\lambda \lVert \theta^\star \rVert^2 \le \lambda B^2$, so $\theta^\star \in \mathcal{C}_1$. If
# $\theta^\star$ is in $\mathcal{C}_1, \dots, \mathcal{C}_n$, we may add up the first $n$ rises:
#
# $$
# \lVert u_{n+1} \rVert_{\mathcal{H}_{n+1}}^2 \le \lambda B^2 + \sum_{t=1}^n \gamma_t + 2 \Lambda_n
# = \beta_{n+1}^2 + 2 \left[ \Lambda_n - \log(1/\delta) \right]. \tag{8.7}
# $$
#
# By (8.4) this is at most $\beta_{n+1}^2$, so $\theta^\star \in \mathcal{C}_{n+1}$. $\square$
#
# The argument looks circular, since the set vouches for the matrix that shrinks the set. It is not:
# $\mathcal{C}_t$ justifies $M_t$, and $M_t$ is used only for $\mathcal{C}_{t+1}$. This is the gain
# over chapter 03, whose proof had to allow for a $\theta^\star$ anywhere in the ball at every step.
#
# ## How much curvature is safe?
#
# All that we need from $\mathcal{C}_t$ is how far one logit $\phi_i^\top\theta$ can exceed another.
# Drop the index $t$, so that $\theta$ is now the estimate, and let $\theta^\star$ stand for any
# point of the set, since any might be the truth. For $z = \phi_j - \phi_i$, Cauchy–Schwarz, once in
# the ellipsoid and once in the ball, gives
#
# $$
# z^\top\theta^\star \le b_{ij} = \min\left( z^\top\theta + \beta \lVert z
# \rVert_{\mathcal{H}^{-1}},\ B \lVert z \rVert \right). \tag{8.8}
# $$
#
# Exchanging $i$ and $j$ gives $z^\top\theta^\star \ge -b_{ji}$. The interval is not symmetric about
# the estimate: near the edge of the ball there is little room outwards, and much room inwards.
#
# The simplest safe matrix comes from self-concordance, (1.13). If no difference of logits can move
# by more than $R$, then $c(R) \nabla^2\ell(\theta)$ is safe, where
#
# $$
# c(R) = \frac{2 (e^{-R} + R - 1)}{R^2} = 2 \int_0^1 (1 - \tau) e^{-\tau R} d\tau. \tag{8.9}
# $$
#
# The integral shows that $c$ is positive and decreasing on the whole line. But this matrix supposes
# that curvature decays at the fastest possible rate in every direction, and we can do better.
#
# ### Two outcomes
#
# With $z = \phi_2 - \phi_1$ and $f(x) = \log(1 + e^x)$, the loss is $f(z^\top\theta)$ plus a term
# linear in $\theta$. Let $x_0 = z^\top\theta$ and $x = z^\top\theta^\star$. The left side of (8.2),
# less the gradient term, is the *remainder*. The linear term cancels in it, and so it is exactly
# $\frac12 \omega(x) (x - x_0)^2$, where
#
# $$
# \omega(x) = \frac{2 \left[ f(x) - f(x_0) - \sigma(x_0)(x - x_0) \right]}{(x - x_0)^2}
# = 2 \int_0^1 (1 - \tau) \dot\sigma\left( x_0 + \tau (x - x_0) \right) d\tau. \tag{8.10}
# $$
#
# The second form is Taylor's remainder, with $f'' = \dot\sigma = \sigma(1 - \sigma)$. We want the
# least $\omega(x)$ on the interval $[-b_{21}, b_{12}]$, and we claim that it is at one of the ends:
#
# $$
# M = \min\left( \omega(-b_{21}),\ \omega(b_{12}) \right) z z^\top \quad \text{is safe}. \tag{8.11}
# $$
#
# Suppose instead that $\omega$ has a dip, a point lower than one on its left and one on its right.
# It is positive and tends to 0 at both infinities, since $f$ grows only linearly. So it crosses
# some level $m \ne \omega(x_0)$ four times: up, down into the dip, up, and down. The function
# $F(x) = \frac12 (\omega(x) - m)(x - x_0)^2$ vanishes at those four points and at $x_0$. By Rolle's
# theorem $F'$ has four zeros strictly between these five, and it has a fifth at $x_0$, where $F$
# has a double zero. Hence $F''$ has four zeros. But $F'' = \dot\sigma - m$ by (8.10), and
# $\dot\sigma$ rises once and falls once, so $F''$ has at most two. $\square$
#
# ### More outcomes
#
# Write $p_i = p_i(\theta)$, $p_i^\star = p_i(\theta^\star)$ and $u = \theta^\star - \theta$. The
# change in a log-probability is $x_i = \log(p_i^\star/p_i) = \phi_i^\top u - \alpha$, where
# $\alpha$, the change in the log of the normaliser, is the same for all $i$. As in step 1 of
# chapter 03, the remainder in (8.2) is $-\sum_i p_i x_i$. We add $\sum_i p_i (e^{x_i} - 1) = 0$,
# and recognise (8.9):
#
# $$
# -\sum_i p_i x_i = \sum_i p_i \left( e^{x_i} - 1 - x_i \right)
# = \tfrac12 \sum_i p_i c(-x_i) x_i^2. \tag{8.12}
# $$
#
# As $c$ decreases, we need only an *upper* bound on $-x_i$, that is, on how far each probability
# can fall. Now $1/p_i^\star = \sum_j \exp((\phi_j - \phi_i)^\top\theta^\star) \le \sum_j
# e^{b_{ij}}$, which uses just one side of each interval. So $p_i c(-x_i)$ is at least
# $v_i = p_i c(\log(p_i \sum_j e^{b_{ij}}))$, and the remainder is at least
# $\frac12 \sum_i v_i (\phi_i^\top u - \alpha)^2$. We do not know $\alpha$, but a weighted sum of
# squares is least about the weighted mean. With $\phi_v = \sum_i v_i \phi_i / \sum_i v_i$,
# therefore,
#
# $$
# M = \sum_i v_i (\phi_i - \phi_v)(\phi_i - \phi_v)^\top \quad \text{is safe}. \tag{8.13}
# $$
#
# As the set shrinks, both (8.11) and (8.13) tend to the Hessian itself. The fractions in (8.9) and
# (8.10) cancel badly near zero, so our textbook code uses the integrals. Gauss's rule turns each
# into a weighted sum over 40 values of $\tau$.

# %%
nodes, masses = np.polynomial.legendre.leggauss(40)
tau, taper = (1 + nodes) / 2, masses * (1 - nodes) / 2  # the weights include 2 (1 - tau)


def safe_matrix(theta, hessian, radius, bound, phi):
    z = phi[None] - phi[:, None]  # z[i, j] is phi_j - phi_i
    reach = radius * np.sqrt(np.sum(z @ inv(hessian) * z, axis=-1))
    b = np.minimum(z @ theta + reach, bound * norm(z, axis=-1))  # (8.8)
    if len(phi) == 2:
        x0 = z[0, 1] @ theta
        path = x0 + np.outer([-b[1, 0] - x0, b[0, 1] - x0], tau)
        omega = expit(path) * expit(-path) @ taper  # (8.10)
        return omega.min() * np.outer(z[0, 1], z[0, 1])  # (8.11)
    p = softmax(phi @ theta)
    fall = np.log(p * np.exp(b).sum(axis=1))  # the upper bound on -x_i
    v = p * (np.exp(-np.outer(fall, tau)) @ taper)  # (8.9)
    centred = phi - v @ phi / v.sum()
    return centred.T * v @ centred  # (8.13)


# %% [markdown]
# Everything rests on (8.2), so we test it by brute force, at many points of random sets. A ratio of
# the claimed bend to the true remainder above 1 would be a counterexample. The plain Hessian, which
# a Newton method would add, is the control.


# %%
def worst_claims(width, seed, bound=3.0):
    rng = np.random.default_rng([width, seed])
    theta, phi = bound * rng.random() * on_sphere(rng, 2), on_sphere(rng, width, 2)
    radius = 10 ** rng.uniform(-1, 1)  # the matrix of the set is the identity
    u = radius * np.sqrt(rng.uniform(0.01, 1, (2_000, 1))) * on_sphere(rng, 2_000, 2)
    u, logs = u[norm(theta + u, axis=1) <= bound], log_softmax(phi @ theta)  # points of the set
    remainder = (logs - log_softmax((theta + u) @ phi.T, axis=1)) @ np.exp(logs)  # (8.12)
    matrices = safe_matrix(theta, np.eye(2), radius, bound, phi), mnlnb.hessian(theta, phi)
    return [np.max(np.sum(u @ m * u, axis=1) / 2 / (remainder + 1e-12)) for m in matrices]


for width in 2, 3, 6:
    safe, plain = np.max([worst_claims(width, seed) for seed in range(100)], axis=0)
    print(f"{width} outcomes: largest ratio {safe:.2f} for M, and {plain:.2f} for the Hessian")
    assert 0.9 < safe <= 1 < 1.2 < plain

# %% [markdown]
# ## An alarm for a bound that is too small
#
# One might hope that false assumptions would show themselves by an empty set. They never do: the
# centre $\theta_t$ is in the ball, so it is always in $\mathcal{C}_t$. If $B$ is too small, the
# estimate sits on the edge of the ball, and the set shrinks confidently round the wrong point.
#
# What does show is that a *longer* estimate would have predicted better. So we keep the score
#
# $$
# E_n = \sum_{t=1}^n \left[ \ell_t(\theta_t) - \ell_t(1.25 \theta_t) \right]
# = \sum_{t=1}^n \left[ \ell_t(\theta^\star) - \ell_t(1.25 \theta_t) \right] - \Lambda_n. \tag{8.14}
# $$
#
# Step 1 applies to any predictor that is fixed before the outcome, in the ball or not. Apply it to
# $1.25 \theta_t$ at level $\delta/100$: the last sum stays below $\log(1/\delta) + \log 100$. And
# whenever (8.4) holds, so does (8.7), whose left side is not negative; hence
# $\Lambda_n \ge \log(1/\delta) - \beta_{n+1}^2/2$. We subtract the one bound from the other, and
# add the two chances of failure. Under the two assumptions, with probability at least
# $1 - 1.01 \delta$,
#
# $$
# E_n \le \tfrac12 \beta_{n+1}^2 + \log 100 \quad \text{for all } n. \tag{8.15}
# $$
#
# When (8.15) fails, the library issues a `RefutedWarning` and certifies nothing from then on. Note
# which way the guarantee runs. False alarms are rare; **silence proves nothing**, as we shall see.
#
# ## The estimator, and a check of the library
#
# In the code, `square` is $\beta_t^2$, `free` is the unprojected $\theta'$, and `score` is $E_t$.


# %%
def certified(features, outcomes, bound):
    """Yield the estimate, the matrix, the radius and whether the alarm rings, after each sample."""
    dim = features.shape[-1]
    theta, hessian = np.zeros(dim), 4 * dim / bound**2 * np.eye(dim)
    square, score = 4 * dim + 2 * np.log(1 / delta), 0.0
    for phi, y in zip(features, outcomes, strict=True):
        score += log_softmax(1.25 * phi @ theta)[y] - log_softmax(phi @ theta)[y]  # (8.14)
        g = softmax(phi @ theta) @ phi - phi[y]
        hessian = hessian + safe_matrix(theta, hessian, np.sqrt(square), bound, phi)
        free = theta - solve(hessian, g)
        theta = mnlnb.project(free, hessian, bound)
        square += g @ solve(hessian, g) - (theta - free) @ hessian @ (theta - free)  # (8.3)
        yield theta, hessian, np.sqrt(square), score > square / 2 + np.log(100)  # (8.15)


def draw(rng, features, truth):
    """An outcome for each set of features: the largest logit after Gumbel noise is an MNL draw."""
    return np.argmax(features @ truth + rng.gumbel(size=features.shape[:-1]), axis=-1)


# %% [markdown]
# `CertifiedOMD` must agree with this after every sample. We put $\theta^\star$ on the edge of the
# ball, so that the projection is used, and then far outside it, so that the alarm rings. With the
# true $\theta^\star$ in hand we can also follow $\Lambda_n$, as `lead`, and check the key step
# (8.7).

# %%
warnings.simplefilter("ignore", mnlnb.RefutedWarning)  # we read the attribute `refuted` instead
for width, length in (2, 2.0), (4, 2.0), (4, 8.0):
    rng, library, lead, projected = np.random.default_rng(1), CertifiedOMD(2, 2.0, delta), 0.0, 0
    truth, features = length * on_sphere(rng, 2), on_sphere(rng, 400, width, 2)
    outcomes = draw(rng, features, truth)
    for t, (theta, hessian, radius, rings) in enumerate(certified(features, outcomes, 2.0)):
        sample = features[t], outcomes[t]
        lead += mnlnb.loss(truth, *sample) - mnlnb.loss(library.theta, *sample)  # (8.4)
        library.update(*sample)
        assert library.refuted == rings
        if rings:
            break
        theirs = [*library.theta, *library.hessian.flat, library.radius]
        assert_allclose(theirs, [*theta, *hessian.flat, radius], rtol=1e-3, atol=1e-3)
        u, projected = truth - theta, projected + (norm(theta) > 2 - 1e-9)
        assert length > 2 or u @ hessian @ u <= radius**2 + 2 * (lead + np.log(delta))  # (8.7)
    print(f"U = {width}, |theta*| = {length / 2:.0f} B: agree for {t + 1} samples; alarm: {rings}")
    assert projected > 0 and rings == (length > 2)

# %% [markdown]
# ## Watching the set shrink
#
# Three learners with a proof get the same samples, with $d = 2$ and $U = 3$: ours, the talk's
# one-pass estimator with theory constants, and the likelihood-ratio set of chapter 02 (Lee, Yun and
# Jun), which keeps all the data. The sets are convex, so bisection along rays finds their outlines.


# %%
def outline(inside, centre, bound):
    angles = np.linspace(0, 2 * np.pi, 91)
    rays, lengths = np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros((91, 1))
    for step in bound / 2 ** np.arange(14):
        points = centre + (lengths + step) * rays
        lengths[[norm(x) <= bound and bool(inside(x)) for x in points]] += step
    return centre + lengths * rays


def three_sets(menu, picks, outcomes, bound):
    theory, counts = mnlnb.Theory(2, bound, 3, delta), np.zeros(menu.shape[:2])
    ours = CertifiedOMD(2, bound, delta)
    talk = mnlnb.OMD(2, bound, theory.omd_ridge, theory.omd_step)
    for estimator in ours, talk:
        estimator.update_many(menu[picks], outcomes)
    np.add.at(counts, (picks, outcomes), 1)
    ratio = mnlnb.LikelihoodRatioSet(mnlnb.Likelihood.from_counts(menu, counts), bound, delta)
    shape = talk.hessian / theory.omd_radius(len(picks) + 1) ** 2
    yield "one-pass OMD, theory", lambda x: (x - talk.theta) @ shape @ (x - talk.theta) <= 1, [0, 0]
    yield "MLE, likelihood-ratio set", ratio.contains, ratio.centre * (1 - 1e-9)
    yield "CertifiedOMD", ours.contains, ours.theta


# %%
rng, truth, rows = np.random.default_rng(0), np.array([1.5, -1.0]), []
menu, picks = on_sphere(rng, 20, 3, 2) * [1, 0.5], rng.integers(20, size=10_000)
outcomes = draw(rng, menu[picks], truth)
fig, axes = plt.subplots(1, 3, figsize=(9, 4), sharey=True)
for ax, n in zip(axes, [100, 1_000, 10_000], strict=True):
    for name, inside, centre in three_sets(menu, picks[:n], outcomes[:n], 3.0):
        x, y = outline(inside, np.array(centre), 3.0).T
        ax.plot(x, y, label=name, **plots.style(name))
        area = (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2  # of a polygon, by the shoelace formula
        rows.append((name, n, area / (9 * np.pi)))
        assert inside(truth)
    ax.plot(*truth, "k+", label=r"$\theta^\star$")
    ax.set(aspect="equal", title=f"{n:,} samples", xlabel="first coordinate")
axes[0].set(ylabel="second coordinate")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
areas = pd.DataFrame(rows, columns=["set", "samples", "share of the ball"])
caption = "Three 95% sets on one stream of samples, each cut by the ball of radius 3. "
show(fig, "08_sets", caption + "The theory's set is still the whole ball.", areas)

# %%
shares = areas.pivot(index="samples", columns="set", values="share of the ball")
print(shares.round(4).to_string())
against = shares["CertifiedOMD"] / shares["MLE, likelihood-ratio set"]
assert shares["one-pass OMD, theory"].min() > 0.99 and against.between(0.5, 2).all()

# %% [markdown]
# In this example our set's area is within a factor of two of the likelihood-ratio set's, although
# it forgets each sample after one use.
#
# ### Does it hold at all times?
#
# A set fails if it loses $\theta^\star$ even once, so for each run we record the *largest* value of
# $\lVert u_t \rVert_{\mathcal{H}_t} / \beta_t$. The features are chosen from the past: one of them
# always points along the present error. To see whether the test can fail, we ask what would have
# happened had we reported only a fraction of the radius.


# %%
def largest_ratio(length, seed):
    rng, estimator, ratios = np.random.default_rng([seed, 8]), CertifiedOMD(2, 3.0, delta), []
    truth = 3.0 * length * on_sphere(rng, 2)
    for phi in on_sphere(rng, 200, 2 + seed % 3, 2):
        u = truth - estimator.theta
        ratios.append(np.sqrt(u @ estimator.hessian @ u) / estimator.radius)
        phi[0] = u / norm(u)
        estimator.update(phi, draw(rng, phi, truth))
    return np.inf if estimator.refuted else max(ratios)  # a false alarm counts as a failure


ratios = np.reshape(mnlnb.each(largest_ratio, [1.0, 0.5], range(trials), jobs=jobs), (2, trials))
ratios = pd.DataFrame(ratios.T, columns=["on the edge", "halfway out"]).rename_axis("seed")
lost = pd.DataFrame({"the radius": (ratios > 1).mean(), "half of it": (ratios > 0.5).mean()})
print(lost.rename_axis(columns="share of runs lost at").round(3).to_string())
if enough_data:
    assert lost["the radius"].max() <= delta and lost["half of it"].min() > 3 * delta

# %%
fig, ax = plt.subplots()
fractions = np.linspace(0.3, 1.2, 181)
for name, dashes in zip(ratios, ["-", "--"], strict=True):
    share = (ratios[name].to_numpy() > fractions[:, None]).mean(axis=1)
    ax.plot(fractions, share, dashes, color=plots.PINK, label=rf"$\theta^\star$ {name}")
ax.axhline(delta, color=plots.GREY, linestyle=":", label=r"$\delta$")
ax.plot([1, 1], [delta, 1], color=plots.BLACK, linewidth=1, label="ruled out by\nthe theorem")
ax.set(xlabel=r"fraction of the radius $\beta_t$", ylabel=r"share of runs that lose $\theta^\star$")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
caption = (
    f"{trials} runs of 200 samples for each curve, with d = 2, B = 3 and two to four outcomes. "
    "A run counts if the truth is ever outside the scaled ellipsoid. The theorem says that, up to "
    "sampling error, the curves pass below the black line."
)
show(fig, "08_coverage", caption, ratios.reset_index())

# %% [markdown]
# The radius keeps its promise, and half of it would not. On the edge of the ball, half the radius
# fails from the start. With $\theta^\star$ halfway out it starts well, and is defeated by noise.
#
# ## From a set to a certificate
#
# In an MDP with horizon $H$ we keep one set for each stage, at level $\delta/H$, so that all hold
# together with probability $1 - \delta$. If the stages share one $\theta^\star$, one set at level
# $\delta$ takes every transition. Suppose from now on that the sets hold.
#
# **Probabilities.** Fix a stage, a state and an action, and let
# $w_{ij} = \beta \lVert \phi_j - \phi_i \rVert_{\mathcal{H}^{-1}}$. In
# $1/p_i^\star = \sum_j \exp((\phi_j - \phi_i)^\top\theta^\star)$, term $j$ is within a factor
# $e^{\pm w_{ij}}$ of its estimate $p_j/p_i$. Hence
#
# $$
# p_i^- = \frac{p_i}{\sum_j p_j e^{w_{ij}}} \le p_i^\star
# \le \frac{p_i}{\sum_j p_j e^{-w_{ij}}} = p_i^+. \tag{8.16}
# $$
#
# **One step.** Let successor $i$ be worth $V_i$, and let $\mathcal{P}$ be the distributions $q$
# that satisfy (8.16). To maximise $q^\top V$ over them, give each successor its $p_i^-$, and hand
# out the remaining mass to the best successors first, each up to its $p_i^+$. In any other $q$,
# some mass could move from a worse successor to a better one without loss, so this is optimal. The
# minimum is minus the maximum for $-V$. Unlike the bonus of chapter 04, this has no factor $H$ and
# needs no clipping, since it is an average of the $V_i$.
#
# **All steps.** With rewards $r_h$, a policy $\pi$, and zeros at stage $H + 1$, define
#
# $$
# \begin{aligned}
# \overline V_h(s) &= \max_a \Big[ r_h(s,a) + \max_{q \in \mathcal{P}_h(s,a)}
# q^\top \overline V_{h+1} \Big], \cr
# \underline V_h^\pi(s) &= r_h(s,a) + \min_{q \in \mathcal{P}_h(s,a)}
# q^\top \underline V_{h+1}^\pi \quad \text{at } a = \pi_h(s),
# \end{aligned} \tag{8.17}
# $$
#
# and let $\overline V^\pi$ be the first recursion with $a = \pi_h(s)$ in place of the best action.
# If $\overline V_{h+1} \ge V_{h+1}^\star$, then, because $p^\star \in \mathcal{P}$, the best $q$
# gives at least $p^{\star\top} \overline V_{h+1} \ge p^{\star\top} V_{h+1}^\star$. So
# $\overline V_h \ge V_h^\star$ by backward induction, and the other two bounds follow in the same
# way. At the start state, for every episode and every policy at once,
#
# $$
# \underline V^\pi \le V^\pi \le V^\star \le \overline V,
# \qquad V^\pi \le \overline V^\pi. \tag{8.18}
# $$
#
# The pair $(\underline V^\pi, \overline V)$ is the **certificate**. The agent can announce it
# before it plays $\pi$, and that episode's regret is at most its width.


# %%
def box(theta, hessian, radius, phi):  # (8.16)
    z = phi[None] - phi[:, None]
    w = radius * np.sqrt(np.sum(z @ inv(hessian) * z, axis=-1))
    return 1 / np.exp(z @ theta + w).sum(axis=1), 1 / np.exp(z @ theta - w).sum(axis=1)


def best_case(low, high, values):
    q = low.copy()
    for i in np.argsort(-values):
        q[i] += min(high[i] - low[i], 1 - q.sum())
    return q @ values


# %%
def backed_up(agent, sign, policy=None):
    """(8.17): an upper bound for sign 1, a lower bound for -1; with no policy, the best action."""
    known, values = agent.known, np.zeros(agent.known.states)
    for h in reversed(range(known.horizon)):
        q, g = known.rewards[h].copy(), h % known.parameters  # the set's number: h, or 0 if shared
        ellipsoid = agent.theta[g], agent.hessian[g], agent.radius[g]
        for pair in np.ndindex(q.shape):
            real = known.mask[pair]  # the successors that are not padding
            phi, after = known.features[pair][real], known.successors[pair][real]
            q[pair] += sign * best_case(*box(*ellipsoid, phi), sign * values[after])
        values = q.max(axis=1) if policy is None else q[np.arange(len(q)), policy[h]]
    return values[known.start]


# %% [markdown]
# ## Propose, then check
#
# The obvious agent is **always optimistic**: it plays the policy that attains $\overline V$. For
# that policy $\overline V^\pi = \overline V$, so its regret is at most the width of the policy's
# own bounds, $W^\pi = \overline V^\pi - \underline V^\pi$. This is what makes optimism work: a
# policy can be bad only if we are unsure about *it*, and playing it is how we become sure.
#
# But a valid set is wide, and an agent that explores all of it explores too much. The theorem holds
# however the features are chosen, so we are free to act boldly and keep the set as a guard.
#
# 1. **Propose.** Beside the set, run the one-pass estimator of chapter 03 with step $\eta = 1$ and
#    ridge $d/B^2$. Let $\pi$ be the optimistic policy of (8.17) for *its* centre and matrix, at the
#    radius $\sqrt d$, the typical size of an estimator's error in the norm of its Hessian. Nothing
#    is proved about it.
# 2. **Check.** Play $\pi$ if the certified sets say that
#
# $$
# \overline V - \underline V^\pi \le 2 W^\pi, \tag{8.19}
# $$
#
# and otherwise fall back on the optimistic policy, which passes (8.19) with a factor to spare.
# Either way, (8.18) gives for the policy $\pi_k$ that is played in episode $k$
#
# $$
# V^\star - V^{\pi_k} \le \overline V - \underline V^{\pi_k} \le 2 W^{\pi_k}. \tag{8.20}
# $$
#
# **The guarantee is (8.18) and (8.20), for all episodes together, with probability $1 - \delta$.
# There is no more.** In particular we have not proved that the widths add up to order $\sqrt K$
# over $K$ episodes, so we have no regret theorem like the talk's Theorem 2.
#
# This agent is `CertifiedUCB`, and we call its constants **certified**. It must agree with (8.17).

# %%
for mdp in mnlnb.ladder(), mnlnb.random_mdp(10, 3, 4, 3, 5, shared=True), mnlnb.river_swim():
    agent = CertifiedUCB(mdp.known, delta)
    mnlnb.run(mdp, agent, 500)
    policy = agent.plan(np.random.default_rng(0))
    lower, own_upper = backed_up(agent, -1, policy), backed_up(agent, 1, policy)
    upper = backed_up(agent, 1)
    assert_allclose(agent.certificate(), [lower, upper], atol=1e-7)
    assert upper - lower <= 2 * (own_upper - lower) + 1e-7  # (8.19)
    chain = [lower, mdp.value(policy), mdp.optimal_value, upper]
    print(" <= ".join(f"{value:.3f}" for value in chain), "on", mdp)
    assert np.all(np.diff(chain) >= -1e-9)  # (8.18)

# %% [markdown]
# Now we follow whole runs on the ladder, with a parameter for each stage or a shared one. Each seed
# draws its own instance. Later, `told` will tell the agent something false.


# %%
def follow(shared, propose, seed, **told):
    """The certificate, the true values and the alarm in each episode of a run."""
    mdp, rng, rows = mnlnb.ladder(seed, shared), np.random.default_rng([seed, 1]), []
    agent, best = (
        CertifiedUCB(replace(mdp.known, **told), delta, propose=propose),
        mdp.optimal_value,
    )
    with warnings.catch_warnings(action="ignore", category=mnlnb.RefutedWarning):
        for _ in range(episodes):
            states, actions, regret = mdp.play(agent.plan(rng), rng)
            rows.append((*agent.certificate(), best - regret, agent.refuted))
            agent.observe(states, actions)
    lower, upper, value, alarm = np.array(rows).T
    wrong = (lower > value) | (best > upper)  # (8.18) fails
    record = {"lower": lower, "upper": upper, "value": value, "wrong": wrong, "alarm": alarm > 0}
    return record | {"best": best, "fallbacks": agent.fallbacks}


# %%
forms, names = ["per-stage ladder", "shared ladder"], ["CertifiedUCB", "always optimistic"]
records = mnlnb.each(follow, [False, True], [True, False], range(seeds), jobs=jobs)
index = pd.MultiIndex.from_product([forms, names, range(seeds)], names=["problem", "agent", "seed"])
rows = [
    (r["wrong"].any(), r["alarm"].any(), r["best"], r["upper"][-1] - r["lower"][-1], r["fallbacks"])
    for r in records
]
audit = pd.DataFrame(rows, index, ["ever wrong", "alarm", "V*", "last width", "fallbacks"])
means = audit.groupby(["problem", "agent"]).mean()
print(means.round(2).to_string())
if enough_data:
    widths = means["last width"].unstack()
    assert audit["ever wrong"].mean() <= delta and not audit["alarm"].any()
    assert np.all(widths["always optimistic"] < widths["CertifiedUCB"])
    assert np.all(widths.loc["shared ladder"] < 0.6 * widths.loc["per-stage ladder"])
    assert means["fallbacks"].max() < 0.01 * episodes
    regret_now = np.mean([r["best"] - r["value"][-100:] for r in records])
    assert audit["last width"].mean() > 10 * regret_now

# %%
fig, axes = plt.subplots(1, 2, figsize=(9, 3.9), sharey=True)
k = np.unique(np.geomspace(1, episodes, 300).round().astype(int))
for ax, form in zip(axes, forms, strict=True):
    record = records[index.get_loc((form, "CertifiedUCB", 0))]
    lower, value, upper = (record[key][k - 1] for key in ("lower", "value", "upper"))
    ax.fill_between(k, lower, upper, color=plots.PINK, alpha=0.25, lw=0, label="certificate")
    ax.plot(k, value, ".", color=plots.PINK, markersize=4, label="true value of the policy")
    ax.axhline(record["best"], color=plots.BLACK, linewidth=1, label=r"optimal value $V^\star$")
    ax.set(xscale="log", xlabel="episode $k$", title=form)
axes[0].set(ylabel="value at the start state")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
caption = (
    f"CertifiedUCB on seed 0 for {episodes:,} episodes. The band runs from the policy's certified "
    "lower bound to the certified upper bound on the optimal value; the agent sees only the band."
)
show(fig, "08_certificate", caption, audit.reset_index())

# %% [markdown]
# The certificate closes slowly: the policy is good long before the agent can prove it. Boldness has
# a price, since the always-optimistic agent gathers just the data that lower $\overline V$, and
# ends with the narrower certificate. The check seldom rejects anything, so on the ladder the
# agent's regret is in effect that of the unproved proposal.
#
# ### When the check says no
#
# So is the check needed? Take a logistic bandit (5.1), in which arm $x$ pays 1 with probability
# $\sigma(x^\top\theta^\star)$. A pull is an MNL sample with the features $(0, x)$, and an arm's
# bounds are $\sigma$ of the ends of the interval (8.8) for $z = x$. The proposal, `OnePassBandit`,
# pulls the arm with the largest $x^\top\theta + \beta \lVert x \rVert_{\mathcal{H}^{-1}}$ for its
# own estimate, matrix and radius. With the check added, it is `CertifiedBandit`.
#
# Let $d = 1$, with a *sure* arm $x = 0$, whose mean is $1/2$, and a *gamble* $x = 1$. After an
# unlucky start the proposal writes the gamble off, never pulls it again, and so never learns
# better. But the sure arm has $W = 0$, so (8.19) allows it only once the gamble is *certified* to
# be no better.

# %%
arms, rng = np.array([[0.0], [1.0]]), np.random.default_rng(0)
guard, bold = CertifiedOMD(1, 2.0, delta), OnePassBandit(1, 2.0, radius=1.0, ridge=1 / 4)
library, rejected = CertifiedBandit(1, 2.0, delta), 0
for t in range(100):
    (lower, upper), arm = expit(guard.interval(arms)), bold.choose(arms)
    if upper.max() - lower[arm] > 2 * (upper[arm] - lower[arm]) + 1e-9:  # (8.19) fails
        arm, rejected = upper.argmax(), rejected + 1
    assert library.choose(arms) == arm and library.fallbacks == rejected
    assert_allclose(library.certificate(), [lower[arm], upper.max()], atol=1e-8)
    reward = int(t >= 3 and rng.random() < expit(0.8 * arm))  # the first three pulls are unlucky
    guard.update([[0.0], arms[arm]], reward)
    for agent in bold, library:
        agent.observe(arms[arm], reward)
print(f"the check rejected {rejected} proposals; the proposal is now arm {bold.choose(arms)}")
assert rejected > 0 and bold.choose(arms) == 1

# %% [markdown]
# Now we let the bad luck come by itself, and also try a gamble that really is worse. Ties go to the
# gamble, so that even the greedy agent tries it once. A run "ends wrong" if its last 50 pulls are
# all of the worse arm.


# %%
def gamble(truth, name, seed):
    makers = {
        "CertifiedBandit": partial(CertifiedBandit, 1, 2.0, delta),
        "proposal alone": partial(OnePassBandit, 1, 2.0, 1.0, 1 / 4),
        "greedy": partial(OnePassBandit, 1, 2.0, 0.0, 1 / 4),
    }
    regret = mnlnb.run_bandit(arms[::-1], [truth], makers[name](), seed, rounds=200).regret
    return "better" if truth > 0 else "worse", name, seed, regret.sum(), regret[-50:].all()


names = ["CertifiedBandit", "proposal alone", "greedy"]
rows = mnlnb.each(gamble, [0.8, -0.8], names, range(trials), jobs=jobs)
gambles = pd.DataFrame(rows, columns=["gamble", "agent", "seed", "regret", "ends wrong"])
table = gambles.groupby(["gamble", "agent"])[["regret", "ends wrong"]].mean()
print(table.round(2).to_string())
if enough_data:
    stuck, cost = table.loc["better", "ends wrong"], table.loc["worse", "regret"]
    assert stuck["CertifiedBandit"] == 0 and stuck["proposal alone"] >= 0.05
    assert cost["CertifiedBandit"] > 3 * cost["proposal alone"]

# %% [markdown]
# Left alone, the proposal abandons the better arm in a fair share of runs, and would pay for ever.
# The check prevents that. Like any insurance it has a premium: when the gamble is worse, the check
# insists on proof, and the proof costs pulls.
#
# ## Regret
#
# The rivals are the greedy agent and the talk's `OnePassUCB`, with theory constants and with tuned
# ones. We tune its radius and ridge for each problem, on seeds that we do not report; the ridge is
# 1, as in chapter 04, or the proposal's $d/B^2$. The certified agents get no tuning, though we
# chose their fixed constants while experimenting on these same families of problems.
#
# The random MDP has $S = 100$, $A = 4$, $U = 5$, $d = 8$, $H = 10$ and a shared $\theta^\star$. The
# bandit has $d = 10$, $\lVert \theta^\star \rVert = 5$, $B = 6$, and ten fresh arms a round, drawn
# uniformly from the unit ball; there the same five agents take their bandit forms.


# %%
def mdp_agent(kind, known):
    """`kind` is a word, or the radius and ridge of a tuned agent."""
    if kind == "theory":
        return OnePassUCB.from_theory(known, delta)
    if kind in ("checked", "optimistic"):
        return CertifiedUCB(known, delta, propose=kind == "checked")
    radius, ridge = kind
    return OnePassUCB(known, radius, known.dim / known.bound**2 if ridge == "d/B^2" else 1.0)


def on_mdp(make_mdp, length, kinds, seeds):
    agents = {name: partial(mdp_agent, kind) for name, kind in kinds.items()}
    return mnlnb.sweep(make_mdp, agents, length, seeds, jobs=jobs, progress=False)


# %%
def bandit_regret(kind, seed):
    rng, theory = np.random.default_rng([seed, 2]), mnlnb.Theory(10, 6.0, 2, delta)
    truth = 5 * on_sphere(rng, 10)
    offered = on_sphere(rng, rounds, 10, 10) * rng.random((rounds, 10, 1)) ** (1 / 10)
    if kind == "theory":
        agent = OnePassBandit(10, 6.0, theory.omd_radius, theory.omd_ridge, theory.omd_step)
    elif kind in ("checked", "optimistic"):
        agent = CertifiedBandit(10, 6.0, delta, propose=kind == "checked")
    else:
        agent = OnePassBandit(10, 6.0, kind[0], 10 / 36 if kind[1] == "d/B^2" else 1.0)
    return mnlnb.run_bandit(offered, truth, agent, seed).regret


def on_bandit(kinds, seeds):
    """`sweep` plays only MDPs, so here we fill in its result ourselves."""
    runs = np.array(mnlnb.each(bandit_regret, kinds.values(), seeds, jobs=jobs))
    return mnlnb.Sweep(tuple(seeds), dict(zip(kinds, np.split(runs, len(kinds)), strict=True)), {})


# %%
def random_mdp(seed):
    return mnlnb.random_mdp(100, 4, seed=seed, shared=True)


problems = {  # how to play each, and the smallest radius to try
    "per-stage ladder": (partial(on_mdp, mnlnb.ladder, episodes), 0.01),
    "shared ladder": (partial(on_mdp, partial(mnlnb.ladder, shared=True), episodes), 0.02),
    "random MDP": (partial(on_mdp, random_mdp, short_episodes), 0.005),
    "logistic bandit": (on_bandit, 0.25),
}
tuned = {}
for name, (play, smallest) in problems.items():
    radii = smallest * 2.0 ** np.arange(6)
    grid = {f"radius {r:g}, ridge {ridge}": (r, ridge) for r in radii for ridge in ("1", "d/B^2")}
    totals = play(grid, range(10_000, 10_000 + tuning_seeds)).summary()["regret"]
    choice = totals.round(6).idxmin()
    tuned[name] = grid[choice]
    print(f"{name}: {choice} (of six radii from {radii[0]:g} to {radii[-1]:g})")

# %%
results = {}
for name, (play, _) in problems.items():
    kinds = {"CertifiedUCB": "checked", "always optimistic": "optimistic"}
    kinds |= {"OnePassUCB, tuned": tuned[name], "OnePassUCB, theory": "theory", "greedy": (0, "1")}
    results[name] = play(kinds, range(seeds))
summary = pd.concat({name: result.summary() for name, result in results.items()})
summary["median"] = [np.median(x.sum(axis=1)) for r in results.values() for x in r.regret.values()]
print(summary.rename(columns={"error": "standard error"}).round(1).to_string())

# %%
fig, axes = plt.subplots(2, 2, figsize=(9, 6.8))
for ax, (name, result) in zip(axes.flat, results.items(), strict=True):
    mnlnb.plot_regret(result, ax).get_legend().remove()
    ax.set(title=name, yscale="log", ylim=(summary.loc[name, "regret"].min() / 4, None))
ax.set(xlabel="round $t$")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5)
caption = (
    f"Cumulative regret on a logarithmic scale: means of {seeds} seeds, in bands of two standard "
    f"errors; a band that nears zero leaves the frame. The tuned agent's radius and ridge were "
    f"chosen on {tuning_seeds} other seeds. In the last panel each agent is its bandit form."
)
numbers = pd.concat({name: r.to_frame(points=2) for name, r in results.items()}, names=["problem"])
show(fig, "08_regret", caption, numbers.reset_index("problem"))

# %%
total = summary["regret"].unstack()
if enough_data:
    assert np.all(total["CertifiedUCB"] < total["always optimistic"])
    assert np.all(3 * total["CertifiedUCB"] < total["OnePassUCB, theory"])
    assert np.all(10 * total.loc[forms, "CertifiedUCB"] < total.loc[forms, "greedy"])
    assert np.all(total["CertifiedUCB"][forms] < 2 * total["OnePassUCB, tuned"][forms])
    assert total.loc["logistic bandit", "greedy"] < 1.5 * total.loc["logistic bandit"].min()
    for rival in "OnePassUCB, tuned", "greedy":
        assert total.loc["random MDP", rival] < total.loc["random MDP", "CertifiedUCB"]

# %% [markdown]
# Among the agents that promise something, `CertifiedUCB` has the least regret on every problem.
# On the ladders, where exploration matters, it is within a factor of two of the tuned agent or
# better, and the greedy agent is far behind. But look at the medians: a few bad seeds can rule the
# tuned agent's mean, so it may lose on average and still win on a typical seed.
#
# **`CertifiedUCB` does not always win.** On the random MDP any action teaches something about the
# shared parameter, so exploring on purpose is wasted, and the tuned and greedy agents have less
# regret. The bandit's fresh arms also explore for free, and there greed does about as well as any.
#
# ## Label until the gap is small
#
# In RLHF, response $a$ to prompt $x$ has the reward $\phi(x,a)^\top\theta^\star$, and a label that
# compares two responses is an MNL sample with two outcomes. Take a finite pool of prompts with
# known frequencies, and let $\mathbb{E}_x$ average over it. The *gap* of a policy $\pi$ is how far
# its mean reward falls short of the best. With $z = \phi(x,a) - \phi(x,\pi(x))$, (8.8) bounds it:
#
# $$
# \mathbb{E}_x \max_a z^\top\theta^\star \le G_t(\pi) = \mathbb{E}_x \max_a
# \min\left( z^\top\theta_t + \beta_t \lVert z \rVert_{\mathcal{H}_t^{-1}},\ B \lVert z \rVert
# \right). \tag{8.21}
# $$
#
# This suggests a rule. Let $\pi$ be greedy for $\theta_t$. **If $G_t(\pi) \lt \epsilon$, stop.**
# Otherwise find the prompt and the rival response that add most to $G_t(\pi)$, ask for a label that
# compares the rival with $\pi$'s response, and repeat.
#
# With an ordinary confidence interval, stopping at the first good-looking moment would be cheating.
# Here (8.21) holds for all $t$ and all $\pi$ on one event of probability $1 - \delta$, so it holds
# for whichever $t$ and $\pi$ we end on. The chance that we stop with a gap of $\epsilon$ or more is
# at most $\delta$. We have not proved how soon the rule stops.


# %%
def pool(seed):
    """Twenty prompts with four responses each, their true rewards, and `prefers(x, a, b)`."""
    rng = np.random.default_rng([seed, 3])
    phi, truth = on_sphere(rng, 20, 4, 4), 2 * on_sphere(rng, 4)
    return phi, phi @ truth, lambda x, a, b: draw(rng, phi[x, [b, a]], truth) == 1


(phi, _, prefers), estimator, gaps = pool(0), CertifiedOMD(4, 3.0, delta), []
while True:
    policy = np.argmax(phi @ estimator.theta, axis=1)
    z = phi - phi[np.arange(20), policy, None]
    reach = estimator.radius * np.sqrt(np.sum(z @ inv(estimator.hessian) * z, axis=-1))
    gains = np.minimum(z @ estimator.theta + reach, 3.0 * norm(z, axis=-1))
    gaps.append(gains.max(axis=1).mean())  # (8.21)
    if gaps[-1] < 0.5:
        break
    x, rival = np.unravel_index(gains.argmax(), gains.shape)
    estimator.update(phi[x, [policy[x], rival]], int(prefers(x, rival, policy[x])))
assert_allclose(mnlnb.certified_gap(estimator, phi, policy), gaps[-1])
assert_allclose(mnlnb.label_until(phi, pool(0)[2], 0.5, 3.0, delta).gaps, gaps)
print(f"both versions stop after {len(gaps) - 1} labels, with a certified gap of {gaps[-1]:.3f}")


# %%
def labelled(epsilon, seed):
    phi, rewards, prefers = pool(seed)
    result = mnlnb.label_until(phi, prefers, epsilon, 3.0, delta)
    true_gap = np.mean(rewards.max(axis=1) - rewards[np.arange(20), result.policy])
    return epsilon, seed, result.reached, result.labels, result.gap, true_gap


# %%
rows = mnlnb.each(labelled, [0.8, 0.4, 0.2, 0.1], range(seeds), jobs=jobs)
stops = pd.DataFrame(rows, columns=["epsilon", "seed", "reached", "labels", "certified", "true"])
fig, ax = plt.subplots()
ax.plot(stops["labels"], stops["certified"], "o", color=plots.PINK, label="certified gap (8.21)")
ax.plot(stops["labels"], stops["true"], "x", color=plots.BLACK, label="true gap")
ax.set(xscale="log", xlabel="labels bought when the rule stops", ylabel="gap in mean reward")
ax.set_xticks(ticks := [200, 500, 1_000, 2_000, 5_000], map(str, ticks))
ax.minorticks_off()
ax.legend()
caption = f"The stopping rule for four targets, on {seeds} seeds: 20 prompts, 4 responses, d = 4."
show(fig, "08_label_until", caption, stops)
print(stops.groupby("epsilon")[["labels", "certified", "true"]].mean().round(3).to_string())
if enough_data:
    assert stops["reached"].all() and np.mean(stops["true"] > stops["certified"]) <= delta
    assert stops["certified"].mean() > 10 * stops["true"].mean()

# %% [markdown]
# The rule stops, and what it says is true, with much to spare. Most of the labels are bought to
# *prove* that the policy is good, and few to make it so.
#
# ## When the assumptions are false
#
# On the shared ladder, where $\lVert \theta^\star \rVert = 4$, we mislead the agent: first with a
# bound that is too small, and then with a wrong model, by hiding half of every feature.


# %%
def misled(case, seed):
    hidden = mnlnb.ladder(seed).known.features * [1, 1, 1, 0, 0, 0]
    told = {"features": hidden} if case == "half the features" else {"bound": float(case[4:])}
    record = follow(True, True, seed, **told)
    return record["wrong"], record["alarm"]


cases = ["B = 2", "B = 3", "B = 3.6", "half the features"]
flags = np.array(mnlnb.each(misled, cases, range(seeds), jobs=jobs))  # (runs, 2, episodes)
firsts = np.where(flags.any(axis=-1), flags.argmax(axis=-1) + 1, np.inf)  # inf means never
index = pd.MultiIndex.from_product([cases, range(seeds)], names=["told", "seed"])
firsts = pd.DataFrame(firsts, index, ["first wrong", "alarm"])
events = {"ever wrong": firsts["first wrong"] < np.inf, "alarm rang": firsts["alarm"] < np.inf}
events["wrong before any alarm"] = firsts["first wrong"] < firsts["alarm"]
events = pd.DataFrame(events).groupby("told").mean()
print(events.rename_axis(columns="share of runs").round(2).to_string())

# %%
fig, axes = plt.subplots(1, 4, figsize=(9, 3.6), sharey=True)
for ax, case, runs in zip(axes, cases, np.split(flags, len(cases)), strict=True):
    wrong, rung = runs.mean(axis=0)
    ax.plot(k, wrong[k - 1], color=plots.RED, label="the certificate is wrong")
    ax.plot(k, rung[k - 1], "--", color=plots.BLACK, label="the alarm has rung")
    ax.set(xscale="log", xlabel="episode $k$", title=f"told: {case}")
axes[0].set(ylabel="share of runs")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
caption = (
    f"CertifiedUCB under false assumptions: {seeds} seeds of the shared ladder, whose parameter "
    f"has norm 4, for {episodes:,} episodes. After the alarm it claims nothing, so is not wrong."
)
show(fig, "08_false_assumptions", caption, firsts.reset_index())
if enough_data:
    assert events.loc["B = 2", "alarm rang"] > 0.7
    assert events.loc["B = 2", "wrong before any alarm"] > 0.1
    assert events.loc["half the features", "ever wrong"] > 0.5
    assert events.loc[["B = 3.6", "half the features"], "alarm rang"].max() < 0.3

# %% [markdown]
# **The alarm is late and partial.** With a bound that is far too small it rings, but in some runs
# only after the agent has issued false certificates. With the wrong features, most runs get false
# certificates and few get an alarm, for it listens only for an estimate that is too short. And if
# the bound is only a little too small, stretching by a quarter overshoots, the score (8.14) drifts
# *down*, and more data do not help. On the ladder the certificate's slack can hide so small a
# fault. The coin has no such slack.

# %%
tosses = (np.random.default_rng(0).random(300_000) < expit(1.1)).astype(int)
estimator = CertifiedOMD(1, 1.0, delta)
estimator.update_many(np.tile(coin, (len(tosses), 1, 1)), tosses)
low, high = estimator.interval([[1.0]])[:, 0]
print(f"theta* is 1.1 and B is 1: certified [{low:.3f}, {high:.3f}]; alarm: {estimator.refuted}")
assert high < 1.1 and not estimator.refuted

# %% [markdown]
# ## Where it is too wide to be of use
#
# The remedy would seem to be a generous $B$, but that has a cost too. Take comparisons $z$ of norm
# 1, so that $B$ bounds the logit; for other norms, read $B \lVert z \rVert$ for $B$. While the
# interval (8.8) is wide, it reaches logits at which the loss is almost straight. By (8.10) the safe
# curvature is then of order $1/B$ at best, so the matrix grows slowly, the steps are long, and the
# radius grows fast, which keeps the interval wide. As $\gamma_t \ge 0$, the radius never recovers.
#
# Dimension hurts as well, and here we can give a bound. We have $\beta^2 \ge \lambda B^2 = 4d$, and
# $\omega \le 1/4$ in (8.11). For a unit vector $z$, Cauchy–Schwarz gives
# $\lVert z \rVert_{\mathcal{H}^{-1}} \ge 1/\lVert z \rVert_{\mathcal{H}}$. So after the comparisons
# $z_1, \dots, z_n$, whatever their labels,
#
# $$
# \beta^2 \lVert z \rVert_{\mathcal{H}^{-1}}^2
# \ge \frac{4d}{4d/B^2 + \frac14 \sum_t (z_t^\top z)^2}. \tag{8.22}
# $$
#
# If the comparisons are spread evenly over all directions, the sum is about $n/d$. The ellipsoid
# gives a logit to within $\pm\epsilon$ only if the left side is at most $\epsilon^2$, that is, only
# if $4d/B^2 + n/(4d) \ge 4d/\epsilon^2$. That takes $n \ge 16 d^2 (1/\epsilon^2 - 1/B^2)$
# labels. We measure both effects with $\lVert \theta^\star \rVert = 2$ and 6,400 labels, as many as
# Li, Qian, Zhao and Zhou use in the language-model experiment that the talk reports.


# %%
def mean_width(dim, bound, seed):
    """The mean width of the certified interval for the probability of a fresh comparison."""
    rng, estimator = np.random.default_rng([seed, 4]), CertifiedOMD(dim, bound, delta)
    truth, z, fresh = 2 * on_sphere(rng, dim), on_sphere(rng, 6_400, dim), on_sphere(rng, 100, dim)
    features = np.stack([0 * z, z], axis=1)
    estimator.update_many(features, draw(rng, features, truth))
    floor = 4 * dim / (4 * dim / bound**2 + np.sum((z @ fresh.T) ** 2, axis=0) / 4)
    assert np.all((estimator.radius * estimator.uncertainty(fresh)) ** 2 >= floor)  # (8.22)
    width = np.ptp(expit(estimator.interval(fresh)), axis=0).mean()
    return dim, bound, seed, estimator.radius, width


bounds = [2, 5, 10, 20, 30, 50]
rows = mnlnb.each(mean_width, [2, 4, 16, 64], bounds, range(2), jobs=jobs)
widths = pd.DataFrame(rows, columns=["d", "B", "seed", "radius", "width"])
table = widths.pivot_table("width", "B", "d")
radii = widths.pivot_table("radius", "B", "d")
print(pd.concat({"width": table.round(2), "radius": radii.round(1)}, axis=1).to_string())
needed = 16 * 4_096**2 * (1 / 1**2 - 1 / 5**2)
print(f"d = 4,096 and B = 5: logits to within ±1 take {needed / 1e6:.0f} million labels or more")

# %%
fig, ax = plt.subplots()
for dim, marker in zip(table, "os^v", strict=True):
    ax.plot(bounds, table[dim], marker=marker, label=f"$d$ = {dim}")
ax.set(xscale="log", ylim=(0, 1.05), xlabel=r"bound $B$ times the feature norm")
ax.set(ylabel="width of a certified probability")
ax.set_xticks(bounds, map(str, bounds))
ax.minorticks_off()
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
caption = "After 6,400 random comparisons; means of 2 seeds. An interval of width 1 says nothing."
show(fig, "08_too_wide", caption, widths)
assert table.loc[5, 2] < 0.15 and table.loc[50].min() > 0.9 and table.loc[5, 64] > 0.9
assert np.all(radii.loc[50] > 2 * radii.loc[5])

# %% [markdown]
# The method is for small dimensions and moderate logits. A language model's features have thousands
# of coordinates, and there the certificate, though true, says nothing at a budget like the talk's.
# Real features are not spread evenly, and (8.22) is kinder along the directions that they favour,
# but its $4d$ remains. Keeping only a few coordinates risks the wrong model of the last section.
#
# ## What this does and does not show
#
# - **Proved**, if the model and the bound are right: with probability $1 - \delta$, at all times,
#   the set (8.1), the certificate (8.18), each episode's regret (8.20) and the gap (8.21); and with
#   probability $1 - 1.01 \delta$, a silent alarm too. The proofs are unreviewed, and are for exact
#   arithmetic; the library allows $10^{-9}$ for rounding.
# - **Not proved:** that the certificate closes, that the labelling stops, or any rate for the total
#   regret. The talk's algorithm has a $\sqrt K$ theorem, and ours has none.
# - The low regret is a measurement on four simulated problems, and is due to a proposal about which
#   nothing is proved. The agents also differ in their planners, so the comparison does not isolate
#   the confidence set.
# - The certificate is much wider than the true regret, and is of no use for large $B$ or $d$.
# - If the model or the bound is wrong, certificates can be false with no warning. Human labels are
#   unlikely to follow the model exactly, and (8.21) speaks only of the prompts in the pool.
#
# **Credits**, from memory. Ville's inequality dates from 1939. *Likelihood-ratio confidence
# sequences* are due to Robbins and his co-workers, and more recently to Wasserman, Ramdas and
# Balakrishnan, and Emmenegger, Mutný and Krause. Abbasi-Yadkori, Pál and Szepesvári, and Jun and
# co-workers, turned an online learner's losses into an ellipsoid. The recursion (8.17) is that of
# *interval MDPs* (Givan, Leach and Dean), and *policy certificates* are due to Dann, Li, Wei and
# Brunskill.
#
# ## Exercises
#
# ### Exercise 8.1 (derive)
#
# Work the coin's first toss by hand, for any $B$. Show that the interval (8.8) is $[-B, B]$, and
# find the safe curvature (8.11) in closed form. Define it as `first_curvature(bound)`. How does it
# behave for small and for large $B$? The check compares it with one update of `CertifiedOMD`.

# %% [markdown] tags=["solution"]
# The ellipsoid reaches $\beta_1/\sqrt\lambda \gt B$, so the ball decides. At $x_0 = 0$ the bracket
# in (8.10) is $\log(1 + e^x) - \log 2 - x/2 = \log\cosh(x/2)$, which is even. So
# $M = 2 \log\cosh(B/2)/B^2$. For small $B$ this tends to the Hessian, $1/4$. For large $B$ it is
# about $1/B$, where the least Hessian on the interval, $\dot\sigma(B)$, is about $e^{-B}$.


# %% tags=["solution"]
def first_curvature(bound):
    return 2 * np.log(np.cosh(bound / 2)) / bound**2


# %%
for bound in 0.1, 2.0, 30.0:
    estimator = CertifiedOMD(1, bound)
    estimator.update(coin, 1)
    assert_allclose(estimator.hessian[0, 0] - 4 / bound**2, first_curvature(bound), rtol=1e-6)

# %% [markdown]
# ### Exercise 8.2 (implement)
#
# The bounds (8.18) hold for every policy at once, even one that was never played. Define
# `surely_better(agent, new, old)`, which is true only if the agent's sets prove that the policy
# `new` has a higher value than `old`. You may use `backed_up`. The check trains an agent on the
# shared ladder, and tries your function on policies that are far apart and on some that are close.


# %% tags=["solution"]
def surely_better(agent, new, old):
    return backed_up(agent, -1, new) > backed_up(agent, 1, old)


# %%
mdp = mnlnb.ladder(shared=True)
agent, resting = CertifiedUCB(mdp.known), np.zeros_like(mdp.optimal_policy)
assert not surely_better(agent, mdp.optimal_policy, resting)  # true, but not yet known
mnlnb.run(mdp, agent, 1_000)
nearly = mdp.optimal_policy.copy()
nearly[0] = resting[0]  # it wastes the first step, which costs too little to be proved
policies = [resting, resting + 1, mdp.optimal_policy, agent.plan(np.random.default_rng(0))]
for new, old in product(policies, repeat=2):
    assert mdp.value(new) > mdp.value(old) or not surely_better(agent, new, old)
assert surely_better(agent, mdp.optimal_policy, resting)
assert not surely_better(agent, mdp.optimal_policy, nearly)

# %% [markdown]
# ### Exercise 8.3 (investigate)
#
# How large is the alarm's blind spot? For the coin with $\theta^\star \gt B$, the estimate settles
# at $B$. Find the $\theta^\star$ below which the score (8.14) then drifts down, and define it as
# `blind_spot(bound)`. The check tosses coins a little to each side of your answer.

# %% [markdown] tags=["solution"]
# The expected loss at $\theta$ is $f(\theta) - \sigma(\theta^\star) \theta$. So the score's mean
# step is $f(B) - f(1.25 B) + 0.25 B \sigma(\theta^\star)$, which is negative while
# $\sigma(\theta^\star)$ is below the slope of the chord of $f$ from $B$ to $1.25 B$. The blind spot
# ends near the middle of that chord, about an eighth beyond the bound.


# %% tags=["solution"]
def blind_spot(bound):
    slope = (np.logaddexp(0, 1.25 * bound) - np.logaddexp(0, bound)) / (0.25 * bound)
    return np.log(slope / (1 - slope))


# %%
uniforms = np.random.default_rng(0).random(200_000)
for bound, (factor, rings) in product([1.0, 2.0], [(0.95, False), (1.05, True)]):
    estimator, heads = CertifiedOMD(1, bound), uniforms < expit(factor * blind_spot(bound))
    estimator.update_many(np.tile(coin, (len(heads), 1, 1)), heads.astype(int))
    assert estimator.refuted == rings

# %% [markdown]
# ### Open problem
#
# Does `CertifiedUCB` have regret of order $\sqrt K$, with chapter 01's $\kappa$ absent from the
# leading term? By (8.20) it is enough to bound the sum of the played policies' widths. The
# difficulty is that the radius depends on the safe matrices, and they depend on the radius. The
# last figure suggests that any such theorem must allow for a long wait when $B$ is large.
