"""Whether `influence` and `remove_one` use a pool of bags, and how many bags it has."""

import math
from dataclasses import replace

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import intake
from stabexp.adapters.bagged import as_bagged, is_ensemble
from stabexp.adapters.learner import Learner
from stabexp.analysis.bag_remarks import round_up
from stabexp.analysis.remarks import Remarks
from stabexp.data.changes import Changes, Removals
from stabexp.data.options import option
from stabexp.engine.bag_estimates import FEWEST_BAGS
from stabexp.engine.bag_pool import BagPool, output_width, removed_rows
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError, Unsupported, check_count
from stabexp.execution.guard import Failure, attempt, guarded
from stabexp.norms.choice import NormChoice, norm_setting

SMALLEST_POOL = 4 * FEWEST_BAGS  # a third of the bags lack a row, so fewer would answer few rows

# On the training rows, a typical square over its standard error grows like bags/√n.
_BAGS_PER_ROOT_OF_N = 100
_USUAL_POOLS = (2000, 5000)
_MOST_USUAL_OUTPUTS = 2.5e8  # 1 GB; a pool above the least usual size holds no more
_LARGEST_DEFAULT_POOL = 10_000  # for removals that few bags lack or contain
_EXPECTED_BAGS = 2 * FEWEST_BAGS  # with so many expected on a side, it has enough but for 1 in 1e5


def check_bags(bags: object) -> int | None:
    """None for the default, 0 for plain refits, or the size of a pool."""
    if bags is None:
        return None
    count = check_count("bags", bags, 0)
    if 0 < count < SMALLEST_POOL:
        raise InputError(
            f"bags must be at least {SMALLEST_POOL}, so that enough of them lack each row, but it "
            f"is {count}. Try {_USUAL_POOLS[0]}, or 0 for plain refits."
        )
    return count


class PoolChoice:
    """The pool of bags that could answer the removal of some rows, or the reason why none can."""

    def __init__(
        self,
        learner: Learner,
        X: Features,
        y: Array,
        removals: Changes,
        *,
        norm: NormChoice,
        points: Features | None,
        seed: int,
    ) -> None:
        self._learner = learner
        self._needed_to_lack = 0.0  # the bags that it takes for enough to lack each removal
        self._is_of_groups = not isinstance(removals, Removals)
        self._pool: BagPool | Unsupported
        with guarded():  # it also drops the warnings, which the run's own fits repeat
            self._pool = self._default_pool(X, y, removals, norm, points, seed)

    def required(self, bags: int) -> BagPool:
        """The pool that the user asked for. Raises InputError if it does not suit."""
        if isinstance(self._pool, Unsupported):
            name = intake.name_of(self._learner.estimator)
            raise InputError(
                f"{option('bags', bags)} does not suit this {name}: {self._pool.reason}. Leave "
                "bags out to refit it."
            )
        return replace(self._pool, count=bags, is_required=True)

    def by_default(self, remarks: Remarks) -> BagPool | None:
        """The pool if it can answer the removals. If not, an ensemble gets a note on why."""
        if isinstance(self._pool, Unsupported):
            reason = self._pool.reason
        elif self._needed_to_lack <= _LARGEST_DEFAULT_POOL:
            return self._pool
        else:
            what = "the largest group" if self._is_of_groups else "the heaviest row"
            reason = f"too few bags would lack {what}"
            if self._needed_to_lack <= 100 * _LARGEST_DEFAULT_POOL:
                reason += f" (it takes about {option('bags', round_up(self._needed_to_lack))})"
        if is_ensemble(self._learner.estimator):
            remarks.note(f"The ensemble is refitted, with no pool of bags, since {reason}.")
        return None

    @property
    def suggested_bags(self) -> int | None:
        """The size of the default pool, if that can answer the removals."""
        if isinstance(self._pool, Unsupported) or self._needed_to_lack > _LARGEST_DEFAULT_POOL:
            return None
        return self._pool.count

    def _default_pool(
        self,
        X: Features,
        y: Array,
        removals: Changes,
        norm: NormChoice,
        points: Features | None,
        seed: int,
    ) -> BagPool | Unsupported:
        bagged = as_bagged(self._learner, X, y, fit_seed(seed, "single"))
        if isinstance(bagged, Unsupported):
            return bagged
        if norm not in ("auto", "predictions"):
            return Unsupported(f"a pool compares predictions, and the norm is {norm_setting(norm)}")
        if len(removals) == 0:
            return Unsupported("no row is removed")
        drawing = attempt(lambda: bagged.draw_chances(bagged.preprocess(X, None)[0], y), seed=0)
        if isinstance(drawing, Failure):
            return Unsupported(f"a first bag could not be fitted ({drawing.message})")

        chances, draws = drawing
        removed = removed_rows(removals, len(y))
        chance_of_lacking = np.clip(1 - removed @ chances, 0, 1) ** draws
        self._needed_to_lack = _needed_for(float(chance_of_lacking.min()))
        chance_of_containing = 1 - chance_of_lacking[chance_of_lacking < 1]
        needed_to_contain = _needed_for(float(chance_of_containing.min(initial=1)))
        needed = min(max(self._needed_to_lack, needed_to_contain), _LARGEST_DEFAULT_POOL)
        usual = _usual_size(len(y), output_width(self._learner.target, y, X, points))
        count = round_up(max(usual, needed))
        return BagPool(bagged, X, y, points, removed, count, seed, is_required=False)


def _needed_for(chance: float) -> float:
    """The bags that it takes for enough of them to do what each does with this chance."""
    return _EXPECTED_BAGS / chance if chance else math.inf


def _usual_size(n: int, width: int) -> float:
    least, most = _USUAL_POOLS
    wanted = min(_BAGS_PER_ROOT_OF_N * math.sqrt(n), _MOST_USUAL_OUTPUTS / width, most)
    return max(wanted, least)
