"""The noise floor: how far a fit moves for other reasons than the row that was changed.

The sources are the seed, the order of the rows, the learner's jumps and the solver's tolerance.
To add one, give `NoiseFloor` a field, and list it in `NoiseFloor.sources`. A pool of bags has
no such floor: its noise is the Monte Carlo error of each distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from stabexp._types import Array
from stabexp.adapters.bagged import Bagged, as_bagged
from stabexp.analysis.bag_remarks import STANDARD_ERRORS_TO_STAND_OUT, ask_for, bags_to_shrink
from stabexp.analysis.remarks import ROUNDING
from stabexp.engine.audit import Audit
from stabexp.engine.given_job import GivenJob
from stabexp.engine.given_sample import GivenRecords

MARGIN = 1.5  # a distance stands out if it is above this multiple of the noise
# A whole row sets off a booster's jumps at an earlier tree than a nudge does, so they go further.
# The median row counts as such a jump up to this multiple of the nudge's.
_JUMP_MARGIN = 2.5

# An audited distance that the tolerance changes by a smaller share is real, and its error, which
# grows with it, says nothing about the other rows.
_LARGE_TOLERANCE_ERROR = 0.25

# Noise is negligible if the top of the ranking is this many times above it. The top is a share of
# the rows, but within these counts, so that one outlier is not enough.
_FAR_ABOVE = 10
_TOP_SHARE = 0.1
_TOP_COUNTS = (3, 10)

_ASK_OTHERWISE = "remove whole groups of rows, or look for wrong rows by their held-out loss"
_CONVERGENCE_REMEDY = (
    "The solver stops too early. Set a smaller tol and a larger max_iter, and scale the columns."
)
_POOL_REMEDY = (
    "The cause is the ensemble’s own randomness. A pool of bags takes that out, for removal: pass "
    "perturbation='remove' (--perturbation remove)."
)
_CERTIFIED_ERROR_REMEDY = (
    "The cause is the solver’s error or rounding. Set a smaller tol, unless the model fits these "
    "rows exactly."
)


class Source(NamedTuple):
    distance: float
    cause: str
    remedy: str


class NoiseFloor(NamedTuple):
    """The typical distance that each source of noise causes alone. 0 means that it causes none."""

    reseeded: float = 0.0
    reordered: float = 0.0
    nudged: float = 0.0
    tolerance: float = 0.0
    failed_fits: int = 0  # among those that measure the noise
    is_unconverged: bool = False  # the solver warned that it ran out of iterations

    @property
    def sources(self) -> list[Source]:
        """A cause comes before its symptoms: a loose solver also jumps and depends on the order."""
        return [
            Source(
                self.reseeded,
                "reseeding",
                "The cause is the learner’s own randomness. Average over more trees or seeds, "
                f"{_ASK_OTHERWISE}.",
            ),
            Source(
                self.tolerance,
                "the solver’s tolerance",
                _CONVERGENCE_REMEDY,
            ),
            Source(
                self.nudged,
                "a change far smaller than one row",
                "The learner jumps after the slightest change. Use a smoother model, "
                f"{_ASK_OTHERWISE}.",
            ),
            Source(
                self.reordered,
                "reordering the rows",
                "The fit depends on the order of the rows. Average over several orders, or remove "
                "what depends on it, such as ties, unshuffled folds or a single pass.",
            ),
        ]

    @property
    def level(self) -> float:
        return max(source.distance for source in self.sources)

    def describe(self) -> str:
        """The sources that matter, as in "reseeding by 0.2, reordering the rows by 0.1"."""
        sources = [source for source in self.sources if source.distance > 0]
        return ", ".join(f"{source.cause} by {source.distance:.3g}" for source in sources)


@dataclass(frozen=True)
class Noise:
    """Some distances, held against the noise. A NaN among them is a failed fit, and no noise."""

    floor: NoiseFloor
    distances: Array
    # Of each distance: the solver's certified error or several standard errors, and rounding.
    errors: Array
    bags: int = 0  # the size of the pool, if the distances come from one
    could_use_pool: bool = False  # it could if the rows were removed, and not replaced

    @classmethod
    def of(cls, records: GivenRecords, distances: Array, errors: Array, unit: float = 1.0) -> Self:
        """`distances` and their certified `errors` are already multiplied by `unit`."""
        base = records.job.base
        rounding = ROUNDING * unit * base.space.size(base.point)
        bags = 0
        if records.job.pool and records.pooled:
            bags = records.job.pool.count
            errors = STANDARD_ERRORS_TO_STAND_OUT * unit * records.pooled.standard_error
        errors = np.nan_to_num(errors) + rounding
        return cls(_floor(records, unit), distances, errors, bags, _could_use_pool(records.job))

    @cached_property
    def threshold(self) -> float:
        """The distance above which a row stands out from the floor."""
        threshold = MARGIN * self.floor.level
        moving = self.distances[self.distances > 0]
        typical_limit = max(threshold, _JUMP_MARGIN * self.floor.nudged)
        if moving.size == 0 or np.median(moving) > typical_limit:
            return threshold
        # The typical row is noise, so it measures the noise too, and better than a few refits do.
        return max(threshold, MARGIN * float(np.median(moving)))

    @cached_property
    def covered(self) -> Array:
        """Which distances do not stand out from the noise."""
        return np.asarray(self.distances <= np.maximum(self.threshold, self.errors))

    @property
    def moving_rows(self) -> int:
        """A distance of exactly 0 is no noise: the learner ignores that row."""
        return int(np.count_nonzero(self.distances > 0))

    @property
    def clear_rows(self) -> int:
        return int(np.count_nonzero((self.distances > 0) & ~self.covered))

    @property
    def is_negligible(self) -> bool:
        """Whether the top of the ranking is far above the noise, like an SVM's support vectors."""
        noise = np.maximum(self.threshold, self.errors)
        if self.bags:  # the noise itself is one standard error
            noise = noise / STANDARD_ERRORS_TO_STAND_OUT
        far_above = self.distances > _FAR_ABOVE * noise
        top_count = np.clip(_TOP_SHARE * len(self.distances), *_TOP_COUNTS)
        return bool(far_above.sum() >= top_count)

    @property
    def dominates(self) -> bool:
        """Whether the ranking is mostly noise."""
        return self.clear_rows < self.moving_rows / 2 and not self.is_negligible

    @property
    def remedy(self) -> str:
        """The cause of the noise, and what to do about it."""
        if self.bags:
            return self._more_bags
        if self.could_use_pool:
            return _POOL_REMEDY
        level = self.floor.level
        if np.count_nonzero(self.errors > level) > len(self.errors) / 2:
            return _CERTIFIED_ERROR_REMEDY
        # Such a solver never reaches its tolerance, so its error shows as jumps instead.
        if self.floor.is_unconverged and self.floor.reseeded < level / 2:
            return _CONVERGENCE_REMEDY
        return next(source.remedy for source in self.floor.sources if source.distance >= level / 2)

    @property
    def _more_bags(self) -> str:
        hidden = (self.distances > 0) & self.covered
        shortfall = float(np.median(self.errors[hidden] / self.distances[hidden]))
        return (
            "The cause is the Monte Carlo error of the pool of bags. About "
            f"{ask_for(bags_to_shrink(self.bags, shortfall))} would resolve half of the distances "
            "within it, if they are as large as they now seem."
        )

    def recorded(self) -> dict[str, float | bool | str]:
        """The entry "noise" of a result's `info`."""
        return {
            "reseeded": self.floor.reseeded,
            "reordered": self.floor.reordered,
            "nudged": self.floor.nudged,
            "tolerance": self.floor.tolerance,
            "threshold": self.threshold,
            "dominates": self.dominates,
            "remedy": self.remedy if self.dominates else "",
        }


def _could_use_pool(job: GivenJob) -> bool:
    """Whether this ranks an ensemble's rows by replacement, where removal would have a pool."""
    if job.ranked is None or job.ranks_by_removal or job.norm.kind != "predictions":
        return False
    return isinstance(as_bagged(job.learner, job.X, job.y, job.base.seed), Bagged)


def _floor(records: GivenRecords, unit: float) -> NoiseFloor:
    reseeded = [distance for audit in records.noise for distance in audit.reseeded]
    reordered = [distance for audit in records.noise for distance in audit.reordered]
    nudged = [distance for audit in records.noise for distance in audit.nudged]
    refits = [*reseeded, *reordered, *nudged, *records.audit.tightened]
    warned = [message for counts in records.warnings for message in counts]
    return NoiseFloor(
        reseeded=unit * float(np.mean(_worked(reseeded))),
        reordered=unit * float(np.mean(_worked(reordered))),
        # One nudge may happen to cross a boundary. A learner is jumpy if most of them do.
        nudged=unit * float(np.median(_worked(nudged))),
        tolerance=unit * _tolerance_error(records.audit),
        failed_fits=int(np.isnan(refits).sum()),
        is_unconverged=any(message.startswith(ConvergenceWarning.__name__) for message in warned),
    )


def _worked(distances: list[float]) -> list[float]:
    """The distances of the refits that worked, or a single 0 if there are none."""
    worked = [distance for distance in distances if not np.isnan(distance)]
    return worked if worked else [0.0]


def _tolerance_error(audit: Audit) -> float:
    """The largest error among the audited distances that are largely error."""
    errors = [0.0]
    for loose, tight in zip(audit.untightened, audit.tightened, strict=False):
        error = abs(loose - tight)
        if error > _LARGE_TOLERANCE_ERROR * max(loose, tight):
            errors.append(float(error))
    return max(errors)
