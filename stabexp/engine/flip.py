"""The search for few rows whose removal changes the sign of a coefficient.

It removes the row that helps most, fits again, and repeats. The count that it reaches is an upper
limit on the fewest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.groups import Groups
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed
from stabexp.errors import RunError
from stabexp.execution.guard import Failure
from stabexp.norms.affine import CoefficientSpace

_SECONDS, _SHORTLIST = 0.05, 16  # of one step, by the adapter's formula; the least that it tries
SEEDS = 5
_MANY = 5000  # beyond so many rows, a step that is far from the end removes several


@dataclass(frozen=True)
class Found:
    removed: Array | None  # the rows or groups, in order
    before: float
    after: float
    searched: int  # how many were removed before the search ended
    noise: float  # how far the seed alone moves the coefficient
    is_confirmed: bool = True  # by the learner's own solver, and not the minimiser alone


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
        if isinstance(base := self._fit(present), Failure):
            raise RunError(f"The fit on all rows failed ({base.message}). Check the learner.")
        before = after = float(self.value(base.point)[0])
        noise = float(np.ptp(self._refits(present))) if base.learner.can_vary else 0.0
        sign, rescan, first = np.sign(before), 0, None
        gains = np.zeros(len(present))  # how far each takes the coefficient towards the other sign
        while sign and not isinstance(base := self._fit(present), Failure):
            after = float(self.value(base.point)[0])
            if (now := sign * after) < 0:
                found = Found(np.array(removed), before, after, len(removed), noise)
                if (sign * self._refits(present) < 0).all():
                    return found
                # A solver that stops short of the minimiser may need a row or two more.
                first = first or replace(found, is_confirmed=False)
                if not base.learner.can_vary and len(removed) > first.searched + 2:
                    return first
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
        is_sure = first and not isinstance(base, Failure) and not base.learner.can_vary
        return first if first and is_sure else Found(None, before, after, len(removed), noise)

    def _fit(self, present: Array, refit: int | None = None) -> FittedSample | Failure:
        kept = np.flatnonzero(present[self.groups.codes])
        sizes = set(np.unique(np.bincount(self.groups.codes)[present]).tolist()) - {len(kept)}
        learner = self.adapter(len(kept), sizes if refit is None else set())
        weights = None if learner.weights is None else learner.weights[kept]
        learner = (learner if refit is None else learner.as_it_runs()).weighted(weights)
        seed = fit_seed(self.seed, "confirm", refit) if refit else self.seed
        return fit_sample(learner, self.space, rows.take(self.X, kept), self.y[kept], seed)

    def _refits(self, present: Array) -> Array:
        """The coefficient as a user would find it, under several seeds if those may matter."""
        fits = [self._fit(present, 0)]
        if not isinstance(fits[0], Failure) and fits[0].learner.can_vary:
            fits += [self._fit(present, k) for k in range(1, SEEDS)]
        return np.array(
            [np.nan if isinstance(f, Failure) else self.value(f.point)[0] for f in fits]
        )

    def _values(self, base: FittedSample, present: Array, tried: Array) -> Array:
        codes = self.groups.codes[present[self.groups.codes]]
        values = np.full(len(tried), np.nan)

        def see(fits: Fits, which: Array, _: float) -> None:
            values[which] = self.value(self.space.embed(fits))

        base.visit(Groups(self.groups.names, codes).removals(tried), see)
        return values
