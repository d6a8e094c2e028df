"""The search for few rows whose removal changes the sign of a coefficient.

It removes the row that helps most, fits again, and repeats. The count that it reaches is an upper
limit on the fewest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.groups import Groups
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.errors import RunError
from stabexp.execution.guard import Failure
from stabexp.norms.affine import CoefficientSpace

_SECONDS, _SHORTLIST = 0.05, 16  # of one step, by the adapter's formula; the least that it tries
_MANY = 5000  # beyond so many rows, a step that is far from the end removes several


@dataclass(frozen=True)
class Found:
    removed: Array | None  # the rows or groups, in order
    before: float
    after: float
    searched: int  # how many were removed before the search ended


@dataclass
class FlipSearch:
    """`value` reads the coefficient from points of the `space`."""

    adapter: Callable[[int, set[int]], Learner]  # for a size, and the rows that neighbours lack
    X: Features
    y: Array
    groups: Groups  # single rows count as groups
    space: CoefficientSpace
    value: Callable[[Array], Array]
    seed: int

    def run(self) -> Found:
        present = np.ones(len(self.groups.names), dtype=bool)
        removed: list[int] = []
        before = self._refitted(present)
        if np.isnan(before):
            raise RunError("The fit on all rows failed. Check the learner.")
        sign, after, rescan = np.sign(before), before, 0
        gains = np.zeros(len(present))  # how far each takes the coefficient towards the other sign
        while sign and not isinstance(base := self._fit(present), Failure):
            now = sign * self.value(base.point)[0]
            # The user's own solver has the last word, and may need one more row.
            if now < 0 and sign * (after := self._refitted(present)) < 0:
                return Found(np.array(removed), before, after, len(removed))
            after = sign * now
            if 2 * len(base.y) <= len(self.y) or present.sum() < 2:
                break
            tried = np.flatnonzero(present)
            most = max(int(_SECONDS / base.learner.neighbour_cost(*base.X.shape)), _SHORTLIST)
            if len(removed) >= rescan:
                rescan = 2 * len(removed) + 4
            elif len(tried) > 4 * _SHORTLIST:
                tried = tried[np.argsort(-gains[tried], kind="stable")[:most]]
            gains[tried] = now - sign * self._values(base, present, tried)
            gains[np.isnan(gains)] = -np.inf
            best = tried[np.argsort(-gains[tried], kind="stable")]
            if not gains[best[0]] > 0:
                break
            count = max(int(now / gains[best[0]] / 100), 1) if len(present) > _MANY else 1
            removed += best[: min(count, len(present) // 100 + 1)].tolist()
            present[removed] = False
        return Found(None, before, float(after), len(removed))

    def _fit(self, present: Array, *, plainly: bool = False) -> FittedSample | Failure:
        kept = np.flatnonzero(present[self.groups.codes])
        sizes = np.bincount(self.groups.codes)[present]
        learner = self.adapter(
            len(kept), set() if plainly else set(np.unique(sizes).tolist()) - {len(kept)}
        )
        weights = None if learner.weights is None else learner.weights[kept]
        learner = (learner.as_it_runs() if plainly else learner).weighted(weights)
        return fit_sample(learner, self.space, rows.take(self.X, kept), self.y[kept], self.seed)

    def _refitted(self, present: Array) -> float:
        fit = self._fit(present, plainly=True)
        return np.nan if isinstance(fit, Failure) else float(self.value(fit.point)[0])

    def _values(self, base: FittedSample, present: Array, tried: Array) -> Array:
        codes = self.groups.codes[present[self.groups.codes]]
        values = np.full(len(tried), np.nan)

        def see(fits: Fits, which: Array, _: float) -> None:
            values[which] = self.value(self.space.embed(fits))

        base.visit(Groups(self.groups.names, codes).removals(tried), see)
        return values
