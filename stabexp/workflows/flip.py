"""`flip_sign`: how few rows carry the sign of a coefficient."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stabexp._types import Array, DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.analysis.lost_rank import RankCheck, without_lost_rank
from stabexp.analysis.ranking import storable_labels
from stabexp.analysis.results import Flip
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.data.table import Table
from stabexp.engine.flip import CONFIRMING_SEEDS, FlipOutcome, FlipSearch
from stabexp.engine.given_sample import coefficient_ladder
from stabexp.engine.plan import first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError, Unsupported
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.space import NormMismatchError
from stabexp.workflows.output import warn
from stabexp.workflows.training_set import TrainingSet

_NOT_AFFINE = "The model has no coefficient with a sign to flip. Use a linear model."
_NOTABLE_NOISE = 0.01  # a seed that moves the coefficient by a larger share gets a caution

# The rounding of a fitted score, as a share of the targets' spread and of their size.
_ROUNDING = 1e-11
_OFFSET_ROUNDING = 1e-14


def flip_sign(
    learner: LearnerLike,
    X: DataLike | Table,
    y: DataLike | None,
    term: str | int,
    *,
    groups: DataLike | None = None,
    sample_weight: DataLike | None = None,
    output: str | None = None,
    exact: bool | None = None,
    rng: SeedLike = 0,
) -> Flip:
    """Search for the fewest rows or groups whose removal changes the sign of a coefficient.

    Parameters
    ----------
    X, y : the rows; or a `Table` and None.
    term : a name from `Influence.terms`, or the position of a column.
    output : whose coefficient it is, for a model with several outputs.
    learner, groups, sample_weight, exact, rng : as in `influence`.

    Returns
    -------
    A `Flip`, confirmed by a refit from the start. The search gives up at half of the rows.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import LinearRegression
    >>> flip = stabexp.flip_sign(LinearRegression(), [[0], [1], [2], [9]], [2, 1, 0, 9], "x0")
    >>> flip.rows.tolist(), round(flip.before, 2), round(flip.after, 2)
    ([3], 0.92, -1.0)
    """
    training = TrainingSet(learner, X, y, groups, sample_weight, exact, rng)
    flip = Flipper(training, term, output).search().flip
    warn(training.remarks)
    return flip


class SearchResult(NamedTuple):
    flip: Flip
    searched: int  # how many rows or groups the search removed on its way
    # If no flip was found: why that says nothing for the sign, as a clause. None if it does.
    obstacle: Unsupported | None


class Flipper:
    """Sign-flip search for one coefficient. Raises InputError for an unknown term."""

    def __init__(self, training: TrainingSet, term: object, output: str | None = None) -> None:
        self.training = training
        self.seed = fit_seed(training.seed, "single")
        table = training.table
        learner = training.adapter(len(table))

        def read_terms(fit: Fits) -> tuple[CoefficientSpace, Terms]:
            ladder = coefficient_ladder(fit, learner, table.X)
            if not ladder.rungs:
                raise InputError(_NOT_AFFINE)
            space = ladder.norm.coefficient_space(table.X)
            return space, Terms(space, space.embed(fit), table, learner)

        name = intake.name_of(learner.estimator)
        with guarded():
            examined, _ = first_fit(name, learner, [(table.X, table.y)], self.seed, read_terms)
        self.space, self.terms = examined
        self.output_index, self.term_index = self.terms.indices(term, output)
        self.term_name = self.terms.names[self.term_index]
        self.rounding = self._rounding(learner)
        self.rank_check = RankCheck.of(learner, table.X)
        if self.rank_check and self.terms.involved_in(self.rank_check.arbitrary)[self.term_index]:
            self.rank_check = None  # there is nothing left to keep determined
            training.remarks.caution(
                f"The data do not determine {self.term_name!r}. Its sign, and any flip of it, are "
                "those of the learner’s own choice among equally good fits."
            )

    def search(self) -> SearchResult:
        table = self.training.table
        groups = self.training.groups
        if groups is None:  # each row is a group of its own
            groups = Groups(np.arange(len(table)), np.arange(len(table)))
        search = FlipSearch(
            learner_for=self.training.adapter,
            X=table.X,
            y=table.y,
            groups=groups,
            space=self.space,
            read_coefficient=self._read_coefficient,
            rounding=self.rounding,
            is_determined_without=self._is_determined_without,
            seed=self.seed,
        )
        with guarded():
            try:
                outcome = search.run()
            except NormMismatchError:
                raise InputError(_NOT_AFFINE) from None
            # The term stays determined throughout, so a loss of other terms does not matter here.
            self.training.remarks.on_warnings([without_lost_rank(take_warnings())])
        obstacle = self._obstacle(outcome, groups)
        self._add_cautions(outcome, obstacle)
        return SearchResult(self._as_result(outcome, groups, obstacle), outcome.searched, obstacle)

    def _rounding(self, learner: Learner) -> float:
        """How far rounding may move the term: a tiny share of the size that its units suggest."""
        table = self.training.table
        score_rounding = _ROUNDING
        if not (learner.target.classes or self.space.on_link):
            y = learner.target.encode(table.y)
            score_rounding = _ROUNDING * y.std() + _OFFSET_ROUNDING * np.abs(y).max()
        columns = sparse.csc_array(self.space.design.to_matrix(table.X))
        ranges = (columns.max(axis=0) - columns.min(axis=0)).toarray().ravel()
        steps = np.append(score_rounding / np.where(ranges > 0, ranges, 1), score_rounding)
        moves = np.tile(steps, len(self.terms.outputs))[None]
        return float(abs(self.terms.changes(moves)[0, self.output_index, self.term_index]))

    def _is_determined_without(self, removed_rows: Array) -> bool:
        if self.rank_check is None:
            return True
        directions = self.rank_check.lost_directions(removed_rows)
        arbitrary = self.rank_check.with_shared_effects(directions)
        return not self.terms.involved_in(arbitrary)[self.term_index]

    def _obstacle(self, outcome: FlipOutcome, groups: Groups) -> Unsupported | None:
        if outcome.removed is not None:
            return None
        if abs(outcome.before) <= self.rounding:
            return Unsupported("the coefficient is 0 within rounding, so it has no sign")
        if outcome.failures:
            return Unsupported(_failed_refits(outcome.failures))
        if outcome.barred:
            first = outcome.barred[0]
            if self.training.groups:
                name = f"group {groups.names[first]}"
            else:
                name = f"row {self.training.table.row_names[first]}"
            return Unsupported(
                f"after {outcome.searched:,} removals the term rests on {name}, without which "
                "the data do not determine it"
            )
        return None

    def _read_coefficient(self, points: Array) -> Array:
        return self.terms.values(points)[:, self.output_index, self.term_index]

    def _add_cautions(self, outcome: FlipOutcome, obstacle: Unsupported | None) -> None:
        remarks = self.training.remarks
        if obstacle:
            remarks.caution(
                f"The search for a flip of {self.term_name!r} could not run its course: "
                f"{obstacle.reason}. That does not show that its sign is stable."
            )
        elif outcome.failures:
            remarks.caution(
                f"In the search for a flip of {self.term_name!r}, "
                f"{_failed_refits(outcome.failures)}. Those removals were passed over, and may "
                "flip it sooner."
            )
        if outcome.noise > _NOTABLE_NOISE * abs(outcome.before):
            remarks.caution(
                f"The seed alone moves the coefficient of {self.term_name!r} by "
                f"{outcome.noise:.3g}, which misleads the search. A flip counts only if it holds "
                f"for {CONFIRMING_SEEDS} seeds."
            )
        if not outcome.is_confirmed and not outcome.failures:
            remarks.caution(
                f"The minimiser flips {self.term_name!r}, but the learner’s own solver stops too "
                "early to show it. Lower its tol to repeat the flip."
            )

    def _as_result(
        self, outcome: FlipOutcome, groups: Groups, obstacle: Unsupported | None
    ) -> Flip:
        noun = "groups" if self.training.groups else "rows"
        removed_rows = None
        removed_groups = None
        notes = list(self.training.remarks.notes)
        if outcome.removed is None and not obstacle:
            notes.append(
                f"No set of {noun} was found that changes the sign of {self.term_name!r}; the "
                f"search removed {outcome.searched:,}. That does not prove that there is none."
            )
        if outcome.removed is not None:
            if len(outcome.removed) > 1:
                notes.append(
                    f"The count of {len(outcome.removed):,} is an upper limit on the fewest {noun} "
                    f"that flip {self.term_name!r}: a smaller set may also flip it."
                )
            removed_rows = groups.rows_of(outcome.removed)
            if self.training.groups:
                removed_groups = storable_labels(groups.names)[outcome.removed]
        return Flip(
            term=self.term_name,
            rows=removed_rows,
            before=outcome.before,
            after=outcome.after,
            groups=removed_groups,
            notes=tuple(notes),
        )


def _failed_refits(failures: tuple[str, ...]) -> str:
    count = "1 refit" if len(failures) == 1 else f"{len(failures):,} refits"
    return f"{count} failed, the first with {failures[0].rstrip('.')}"
