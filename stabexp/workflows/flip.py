"""`flip_sign`: how few rows carry the sign of a coefficient."""

import numpy as np

from stabexp._types import Array, DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.fits import Fits
from stabexp.analysis.ranking import storable_labels
from stabexp.analysis.results import Flip
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.data.table import Table
from stabexp.engine.flip import CONFIRMING_SEEDS, FlipOutcome, FlipSearch
from stabexp.engine.given_sample import coefficient_ladder
from stabexp.engine.plan import first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.space import NormMismatchError
from stabexp.workflows.output import warn
from stabexp.workflows.training_set import TrainingSet

_NOT_AFFINE = "The model has no coefficient with a sign to flip. Use a linear model."
_NOTABLE_NOISE = 0.01  # a seed that moves the coefficient by a larger share gets a caution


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
    flip, _ = Flipper(training, term, output).search()
    warn(training.remarks)
    return flip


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
            space = CoefficientSpace(table.X, 2.0, ladder.norm.on_link)
            return space, Terms(space, space.embed(fit), table, learner)

        name = intake.name_of(learner.estimator)
        with guarded():
            examined, _ = first_fit(name, learner, [(table.X, table.y)], self.seed, read_terms)
        self.space, self.terms = examined
        self.output_index, self.term_index = self.terms.indices(term, output)
        self.term_name = self.terms.names[self.term_index]

    def search(self) -> tuple[Flip, int]:
        """The result, and how many rows or groups the search removed on its way."""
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
            seed=self.seed,
        )
        with guarded():
            try:
                outcome = search.run()
            except NormMismatchError:
                raise InputError(_NOT_AFFINE) from None
            self.training.remarks.on_warnings([take_warnings()])
        self._add_cautions(outcome)
        return self._as_result(outcome, groups), outcome.searched

    def _read_coefficient(self, points: Array) -> Array:
        return self.terms.values(points)[:, self.output_index, self.term_index]

    def _add_cautions(self, outcome: FlipOutcome) -> None:
        remarks = self.training.remarks
        if outcome.noise > _NOTABLE_NOISE * abs(outcome.before):
            remarks.caution(
                f"The seed alone moves the coefficient of {self.term_name!r} by "
                f"{outcome.noise:.3g}, which misleads the search. A flip counts only if it holds "
                f"for {CONFIRMING_SEEDS} seeds."
            )
        if not outcome.is_confirmed:
            remarks.caution(
                f"The minimiser flips {self.term_name!r}, but the learner’s own solver stops too "
                "early to show it. Lower its tol to repeat the flip."
            )

    def _as_result(self, outcome: FlipOutcome, groups: Groups) -> Flip:
        noun = "groups" if self.training.groups else "rows"
        removed_rows = None
        removed_groups = None
        if outcome.removed is None:
            note = (
                f"No set of {noun} was found that changes the sign of {self.term_name!r}; the "
                f"search removed {outcome.searched:,}. That does not prove that there is none."
            )
        else:
            note = (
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
            notes=(*self.training.remarks.notes, note),
        )
