"""The one-pass estimator on features (z, 0), taking a block of rows at a time.

With P the inverse Hessian, every vector that the recursion meets is a combination of the rows of
Z P. So it can run on the block's logits and on Z P Z' alone, and then change P once, at
matrix-matrix speed. The iterates are those of `OMD`, to rounding.

P changes by subtraction, which ill-conditioned rows would in time make indefinite. Before that can
happen, what has been learned moves into a triangular basis, in which P starts again as I.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular
from threadpoolctl import ThreadpoolController

from mnlnb import kernels
from mnlnb.checks import Array, Indices
from mnlnb.online import first_best

MOST_CANCELLED = 1e9  # how many times larger than z' P z its terms may be
_pools = cache(ThreadpoolController)


def _threads_for(rows: Array) -> AbstractContextManager[object]:
    """One BLAS thread, unless the matrices are large or the job is too small to start any.

    Threads that meet after every small product can be 400 times slower on a busy machine.
    """
    if rows.shape[1] >= 1000 or (len(rows) == 1 and rows.shape[1] < 200):
        return nullcontext()
    return _pools().limit(limits=1, user_api="blas")


@kernels.inlined
def _sigmoid(logit: float) -> tuple[float, float]:
    """sigmoid(logit) and sigmoid(-logit), both with all their digits."""
    odds = math.exp(-abs(logit))
    likely, unlikely = 1 / (1 + odds), odds / (1 + odds)
    return (likely, unlikely) if logit > 0 else (unlikely, likely)


@kernels.compiled
def _recursion(gram: Array, logits: Array, labels: Array, step: float, out: Array) -> None:
    """Row t moves theta by out[0, t] u_t and P by -out[1, t]^2 u_t u_t', where u_t = P_t z_t.

    `logits` become those predicted for each row before learning from it. The strict upper triangle
    of `gram` becomes that of the unit triangular M with M' u = Z P.
    """
    for t in range(len(labels)):
        (p, not_p), q = _sigmoid(logits[t]), max(gram[t, t], 0.0)
        move = step * (labels[t] * not_p - (1 - labels[t]) * p) / (1 + step * p * not_p * q)
        p, not_p = _sigmoid(logits[t] + move * q)  # the look-ahead
        shrink = p * not_p / (1 + p * not_p * q)
        out[0, t], out[1, t] = move, math.sqrt(shrink)
        first, end = np.uint64(t + 1), np.uint64(len(labels))  # unsigned indices vectorise
        for i in range(first, end):
            logits[i] += move * gram[t, i]
            weight = shrink * gram[t, i]
            for j in range(i, end):
                gram[i, j] -= weight * gram[t, j]
            gram[t, i] = weight


@kernels.compiled
def _cancels(rows: Array, inverse: Array, gram: Array, out: Array) -> bool:
    """Whether, after `_recursion`, the rows' variances would keep too few of their digits.

    Their errors go straight into the logits, so a variance above 1 excuses no more than 1 does.
    """
    squares, terms, left = np.zeros(rows.shape[1]), 0.0, 0.0
    for t in range(len(rows)):
        left += min(gram[t, t] * (1 - out[1, t] ** 2 * gram[t, t]), 1.0)
        for j in range(len(squares)):
            squares[j] += rows[t, j] ** 2
    for j in range(len(squares)):
        terms += squares[j] * inverse[j, j]
    return not terms <= MOST_CANCELLED * left


@dataclass
class Track:
    """One estimator. Only the upper triangle of `inverse`, which is Fortran-ordered, is kept.

    `inverse` is P itself or, if there is an upper triangular `basis` R, it is R P R'.
    """

    theta: Array
    inverse: Array
    basis: Array | None = None

    def __setstate__(self, state: dict[str, Array]) -> None:
        """Copy, since BLAS would write even to an array that was unpickled read-only."""
        self.theta, self.inverse = np.array(state["theta"]), np.array(state["inverse"], order="F")
        self.basis = state.get("basis")

    @classmethod
    def start(cls, dim: int, ridge: float) -> "Track":
        inverse = np.zeros((dim, dim), order="F")
        np.fill_diagonal(inverse, 1 / ridge)
        return cls(np.zeros(dim), inverse)

    def factor(self) -> Array:
        """The upper triangular R whose R'R is the Hessian."""
        root = np.linalg.cholesky(self.inverse[::-1, ::-1])[::-1, ::-1]  # reversed, so it is upper
        basis = np.eye(len(root)) if self.basis is None else self.basis
        return np.ascontiguousarray(blas.dtrsm(1.0, root, basis))

    def undo_rounding(self, ridge: float) -> None:
        """Files of format 1 may hold a P that rounding has made just indefinite. Lift it."""
        if lapack.dpotrf(self.inverse)[1]:
            least, most = np.linalg.eigvalsh(self.inverse, "U")[[0, -1]]
            if -1e-9 / ridge < least and 0 < most < 2 / ridge:
                self.inverse += (2 * abs(least) + 1e-15 * most) * np.eye(len(self.theta))

    def could_follow(self, ridge: float) -> bool:
        """Whether P is positive definite and no larger than it starts, as learning leaves it."""
        with np.errstate(all="ignore"):
            axes = self.inverse.diagonal()
            if self.basis is not None:
                axes = np.append(axes / ridge, self.variances(np.eye(len(axes))))
            in_range = (axes * ridge > 1e-60) & (axes * ridge < 2)
        return lapack.dpotrf(self.inverse)[1] == 0 and bool(in_range.all())

    def _into_basis(self, rows: Array) -> Array:
        return rows if self.basis is None else blas.dtrsm(1.0, self.basis.T, rows.T, lower=1).T

    def _from_basis(self, moves: Array) -> Array:
        """A move, or columns of them, as changes in theta."""
        return moves if self.basis is None else solve_triangular(self.basis, moves)

    def times_inverse(self, rows: Array) -> Array:
        """rows @ `inverse`."""
        if len(rows) == 1:
            return blas.dsymv(1.0, self.inverse, rows[0])[None]
        return blas.dsymm(1.0, self.inverse, rows.T).T

    def variances(self, rows: Array) -> Array:
        """z' P z for each row."""
        parts = [
            np.vecdot(self.times_inverse(part), part)
            for part in map(self._into_basis, np.split(rows, range(1024, len(rows), 1024)))
        ]
        return np.maximum(np.concatenate(parts), 0)

    def most_uncertain(self, rows: Array, n: int) -> Indices:
        """n greedy picks. Each lowers a copy of P, and so every variance in O(d)."""
        future, x = Track(self.theta, self.inverse.copy(order="F")), self._into_basis(rows)
        picks, scores = np.empty(n, np.int64), future.variances(x)
        with _threads_for(rows):
            for k in range(n):
                picks[k] = i = first_best(scores, 1e-10)
                weight = math.prod(_sigmoid(rows[i] @ self.theta))
                if weight * scores[i] > MOST_CANCELLED:
                    factor = future.factor()
                    kernels.absorb(factor, math.sqrt(weight) * x[i : i + 1])
                    future.inverse = np.eye(len(factor), order="F")
                    x = Track(self.theta, future.inverse, factor)._into_basis(x)
                    scores = np.where(scores > -np.inf, np.vecdot(x, x), scores)
                else:
                    (u,) = future.times_inverse(x[i][None])
                    u *= math.sqrt(weight / (1 + weight * max(scores[i], 0)))
                    future._subtract_squares(u[:, None])
                    scores -= (x @ u) ** 2
                scores[i] = -np.inf
        return picks

    def _subtract_squares(self, columns: Array) -> None:
        if columns.shape[1] == 1:
            blas.dsyr(-1.0, columns[:, 0], a=self.inverse, overwrite_a=1)
        else:
            blas.dsyrk(-1.0, columns, 1.0, self.inverse, overwrite_c=1)

    def learn(self, rows: Array, labels: Array, step: float, bound: float) -> Array:
        """Update in place, and return each row's logit as predicted before learning from it."""
        size = 32 if len(self.theta) < 200 else 64 if len(self.theta) < 1000 else 256
        logits = np.empty(len(rows))
        with _threads_for(rows):
            for first in range(0, len(rows), size):
                block = slice(first, first + size)
                logits[block] = self._block(rows[block], labels[block], step, bound)
        return logits

    def _block(self, rows: Array, labels: Array, step: float, bound: float) -> Array:
        x, logits, out = self._into_basis(rows), rows.dot(self.theta), np.empty((2, len(rows)))
        u = self.times_inverse(x)
        gram = blas.dgemm(1.0, x.T, u.T, trans_a=1).T  # NumPy's BLAS has rival threads
        _recursion(gram, logits, labels, step, out)
        if _cancels(x, self.inverse, gram, out):
            return self._row_by_row(rows, labels, step, bound)
        u = blas.dtrsm(1.0, gram.T, u.T, side=1, lower=1, trans_a=1, diag=1, overwrite_b=1)
        if bound < math.inf:
            path = self.theta[:, None] + self._from_basis(np.cumsum(u * out[0], axis=1))
            if np.linalg.norm(path, axis=0).max() > bound:
                return self._row_by_row(rows, labels, step, bound)
        self.theta += self._from_basis(u.dot(out[0]))
        u *= out[1]
        self._subtract_squares(u)
        return logits

    def _row_by_row(self, rows: Array, labels: Array, step: float, bound: float) -> Array:
        """`OMD`'s steps, which can project and never subtract. Their factor is the new basis."""
        factor = self.factor()
        sets, offsets = np.stack([rows, 0 * rows], axis=1), np.zeros((len(rows), 2))
        shares, logits = np.stack([labels, 1 - labels], axis=1), np.empty(len(rows))
        state, moved = (self.theta[None], factor[None]), np.empty(1, bool)
        for t in np.arange(len(rows))[:, None]:
            logits[t] = rows[t] @ self.theta
            kernels.omd_steps(*state, sets, offsets, shares, t, t, step, bound, moved)
        self.basis, self.inverse = factor, np.eye(len(factor), order="F")
        return logits
