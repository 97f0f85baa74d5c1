"""What an agent may see of an MDP: everything but theta and the true probabilities."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mnlnb import checks
from mnlnb.checks import Array, Indices
from mnlnb.mdp.induction import locate


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only copy, so that nothing can change an array once it has been checked."""
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def check_sizes(shape: tuple[int, ...], horizon: int) -> None:
    """Refuse an MDP whose features (S, A, U, d) or tables would not fit, before any is built."""
    checks.fits_in_memory("features", *shape, copies=4)
    checks.fits_in_memory("the table of stages and transitions", horizon, *shape[:3], copies=2)


@dataclass(frozen=True, eq=False, repr=False)
class Known:
    """Read it from `MDP.known`. Its arrays are read-only."""

    features: Array  # (S, A, U, d), zero for padding
    successors: Indices  # (S, A, U), padded at the end with -1
    rewards: Array  # (H, S, A)
    horizon: int
    bound: float
    start: int
    shared: bool  # one theta for all stages, or one for each

    @classmethod
    def checked(
        cls,
        features: ArrayLike,
        successors: ArrayLike,
        rewards: ArrayLike,
        horizon: int,
        bound: float,
        start: int,
        shared: bool,
    ) -> "Known":
        """From the arguments of `MDP`, which it checks and copies."""
        phi = checks.shaped("features", features, ("S", "A", "U", "d"))
        if phi.size == 0:
            raise ValueError(f"features must have no empty axis, but has shape {phi.shape}")
        horizon, bound = checks.integer("horizon", horizon), checks.positive("bound", bound)
        check_sizes(phi.shape, horizon)
        phi = checks.floats("features", phi)
        targets = _checked_successors(successors, phi.shape[:3])
        pay, table = checks.floats("rewards", rewards), (horizon, *phi.shape[:2])
        pay = checks.unit_interval("rewards", pay, table if pay.ndim == 3 else table[1:])
        start = int(checks.indices("start", start, (), len(phi)))
        phi, pay = phi * (targets >= 0)[..., None], np.broadcast_to(pay, table)
        return cls(frozen(phi), frozen(targets), frozen(pay), horizon, bound, start, shared)

    @cached_property
    def states(self) -> int:
        """S, the number of states."""
        return self.features.shape[0]

    @cached_property
    def actions(self) -> int:
        """A, the number of actions."""
        return self.features.shape[1]

    @cached_property
    def outcomes(self) -> int:
        """U, the most successors that a state and action can have."""
        return self.features.shape[2]

    @cached_property
    def dim(self) -> int:
        """d, the length of a feature."""
        return self.features.shape[3]

    @property
    def parameters(self) -> int:
        """How many thetas there are to learn. Stage h uses number h modulo this."""
        return 1 if self.shared else self.horizon

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """(S, A, U): which outcomes are real."""
        return frozen(self.successors >= 0)

    @cached_property
    def offsets(self) -> Array:
        """(S, A, U): the mask as it is added to logits, 0 or -inf."""
        return frozen(np.where(self.mask, 0.0, -np.inf))

    def transitions(self, states: ArrayLike, actions: ArrayLike) -> tuple[Indices, Indices]:
        """Check one episode. Return each stage's pair s * A + a and its outcome, both (H,)."""
        path = checks.indices("states", states, (self.horizon + 1,), self.states)
        moves = checks.indices("actions", actions, (self.horizon,), self.actions)
        pairs, outcomes = np.empty_like(moves), np.empty_like(moves)
        if (h := locate(self.successors, path, moves, pairs, outcomes)) >= 0:
            raise ValueError(
                f"states[{h + 1}] is {path[h + 1]}, which is not a successor of "
                f"state {path[h]} under action {moves[h]}"
            )
        return pairs, outcomes

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out what is cached, so it is the same before and after use."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        sizes = f"S={self.states}, A={self.actions}, U={self.outcomes}, d={self.dim}"
        form = "shared" if self.shared else "per-stage"
        return f"Known({sizes}, H={self.horizon}, B={self.bound:g}, {form})"


def _checked_successors(successors: ArrayLike, shape: tuple[int, ...]) -> Indices:
    targets = checks.shaped("successors", successors, shape, "iu", "integers").astype(np.int64)
    last = shape[0] - 1
    padding = np.logical_or.accumulate(targets == -1, axis=-1)
    order = np.argsort(targets, axis=-1, kind="stable")
    repeats = np.diff(np.take_along_axis(targets, order, -1), prepend=-1) == 0
    repeats = np.take_along_axis(repeats, order.argsort(), -1)
    for bad, rule in (
        ((targets < -1) | (targets > last), f"must be a state in 0..{last}, or -1 for padding"),
        (padding & (targets >= 0), "padding (-1) must come at the end"),
        (padding[..., :1], "every state and action needs a successor"),
        (repeats & ~padding, "the successors of a state and action must be distinct"),
    ):
        checks.refuse_where("successors", targets, bad, rule)
    return targets
