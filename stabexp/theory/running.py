"""Proposition 4 along one run: a bound on the twins' distance, had they stopped earlier."""

import numpy as np

from stabexp._types import Array
from stabexp.theory.sgd import Descent, Limits, capped, carried, stretches


def running_bound(run: Descent, limits: Limits, n: int, rows: Array, ends: Array) -> Array:
    """For each set of replaced `rows`, the sum of their α_i after each of `ends` steps."""
    distinct, which = np.unique(rows, return_inverse=True)
    slot_of = np.full(n, -1, dtype=np.int32)
    slot_of[distinct] = np.arange(len(distinct))
    slots = slot_of[run.stream]
    visits = np.flatnonzero(slots >= 0)
    when = visits // run.batch
    recursion = _Recursion(run, stretches(run, limits.s), ends)

    def own(gains: Array) -> Array:
        sizes = np.minimum(len(run.stream) - when * run.batch, run.batch)
        return recursion(when, slots[visits], gains[when] / sizes, len(distinct))

    bounds = own(run.steps)
    if run.regime == "non-smooth":  # the mean of the roots is at most the root of the mean
        squares, every = run.steps**2, np.arange(len(run.steps))
        bounds += np.sqrt(np.maximum(recursion(every, 0 * every, squares, 1) - own(squares), 0))
    return np.asarray(2 * limits.G * bounds.T[which.reshape(rows.shape)].sum(axis=1))


class _Recursion:
    """d_t = ρ_t·d_{t−1} + gain_t, taken a stretch of steps at a time.

    Each gain is carried to the end of its stretch alone, so the work for a row does not grow with
    the steps on which it is not visited.
    """

    def __init__(self, run: Descent, rho: Array, ends: Array) -> None:
        self.ends, self.starts = ends, run.window_starts(ends) if run.average else None
        self.marks = ends if self.starts is None else np.setdiff1d([ends, self.starts], [0])
        self.firsts, self.rho = np.append(0, self.marks[:-1]), rho
        factors, last = np.roll(rho, -1), np.zeros(len(rho))
        factors[self.marks - 1], last[self.marks - 1] = 0, 1
        self.left = np.ones(len(rho)) if (rho == 1).all() else capped(carried(last, factors))
        if run.average:
            self.summed = capped(carried(np.ones(len(rho)), factors))

    def __call__(self, when: Array, owners: Array, gains: Array, count: int) -> Array:
        """For each end and each owner of gains: d_t, or its mean over the window."""
        cells = np.searchsorted(self.marks, when, side="right") * count + owners

        def gathered(weights: Array) -> Array:
            sums = np.bincount(cells, gains * weights[when], len(self.marks) * count)
            return sums.astype(float).reshape(-1, count)

        entering = self.rho[self.firsts]
        onward = np.append((entering * self.left[self.firsts])[1:], 0)
        # `carried` runs backwards, so the stretches of each owner are laid out in reverse.
        factors = np.tile(np.roll(onward, 1)[::-1], count)
        found = carried(gathered(self.left)[::-1].T.ravel(), factors).reshape(count, -1).T[::-1]
        found = capped(found)
        if self.starts is None:
            return found
        sums = gathered(self.summed)
        sums[1:] += (entering * self.summed[self.firsts])[1:, None] * found[:-1]
        inside = (self.marks > self.starts[:, None]) & (self.marks <= self.ends[:, None])
        return np.asarray(inside @ sums / (self.ends - self.starts)[:, None])
