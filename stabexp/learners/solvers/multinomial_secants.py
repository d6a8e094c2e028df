"""Limited-memory BFGS for a batch of edits, each of which has its own objective.

Where the classes are nearly separable, the removal of one row can change the Hessian so much that
steps with the old one diverge. The gradients met on the way correct it. No certificate relies on
these steps.
"""

from collections.abc import Callable

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import dots

_MEMORY = 20


class Secants:
    """The recent steps of some edits, and the changes of the gradient along them."""

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._pairs: list[tuple[Array, Array, Array]] = []  # with the inverse of their product

    def record(self, moves: Array, gradients: Array) -> None:
        if self._last is not None:
            steps = moves - self._last[0]
            changes = gradients - self._last[1]
            products = dots(steps, changes)  # positive by convexity, unless it is rounding
            inverses = np.where(products > 0, 1 / products, 0)
            self._pairs = [*self._pairs, (steps, changes, inverses)][-_MEMORY:]
        self._last = (moves, gradients)

    def keep(self, which: Array) -> None:
        """Forget all edits but those at these positions."""
        assert self._last is not None
        self._last = (self._last[0][which], self._last[1][which])
        self._pairs = [(s[which], y[which], inverse[which]) for s, y, inverse in self._pairs]

    def next_moves(self, newton_steps: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
        """Where to go from the last moves. `newton_steps` takes gradients and moves."""
        assert self._last is not None
        moves, gradients = self._last
        remaining = gradients.copy()
        amounts = []
        for steps, changes, inverses in reversed(self._pairs):
            amounts.append(inverses * dots(steps, remaining))
            remaining -= amounts[-1][:, None] * changes
        direction, _ = newton_steps(remaining, moves)
        for (steps, changes, inverses), amount in zip(self._pairs, reversed(amounts), strict=True):
            direction -= (amount + inverses * dots(changes, direction))[:, None] * steps
        return np.asarray(moves + direction)
