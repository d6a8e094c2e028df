"""`flip_sign`: how few rows carry the sign or the significance of a coefficient."""

import numpy as np

from stabexp._types import Array, DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.fits import Fits
from stabexp.adapters.sandwich import Sandwich
from stabexp.analysis import flips
from stabexp.analysis.lost_rank import RankCheck, without_lost_rank
from stabexp.analysis.ranking import storable_labels
from stabexp.analysis.results import Flip
from stabexp.analysis.standard_errors import cluster_noun, on_few_clusters, sandwich_of
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.data.table import Table
from stabexp.engine.fitted import FittedSample
from stabexp.engine.flip import FlipOutcome, FlipSearch
from stabexp.engine.flip_goals import GOALS
from stabexp.engine.given_job import Coefficients
from stabexp.engine.given_sample import coefficient_ladder
from stabexp.engine.plan import first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError, Unsupported, check_choice, check_number
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.space import NormMismatchError
from stabexp.workflows.output import warn
from stabexp.workflows.training_set import TrainingSet

DEFAULT_LEVEL = 0.05

_NOT_AFFINE = "The model has no coefficient with a sign to flip. Use a linear model."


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
    goal: str = "sign",
    level: float = 0.05,
    cluster: DataLike | None = None,
) -> Flip:
    """Search for few rows whose removal changes the sign or the significance of a coefficient.

    The search is greedy, and gives up at half of the rows. A real refit confirms what it finds.

    Parameters
    ----------
    learner : estimator or str
        A linear model, a pipeline that is linear in the table's columns, or a preset such as "ols".
    X : array, DataFrame or Table
        The rows.
    y : array or None
        Their targets. Pass None with a `Table`.
    term : str or int
        A name from `Influence.terms`, or the position of a column.
    groups : array, optional
        A name for each row. Whole groups are then removed.
    sample_weight : array, optional
        A weight for each row, which every fit gets.
    output : str, optional
        Whose coefficient it is, for a model with several outputs.
    exact : bool, optional
        True follows the exact solution, and False the learner's own solver. By default it is the
        exact solution if the learner's own fit converged.
    rng : int or Generator, default 0
        The seed of a randomised learner.
    goal : {"sign", "significance", "opposite"}, default "sign"
        "significance" makes a significant term lose that, and any other term gain it with its
        present sign. "opposite" makes it significant with the other sign.
    level : float, default 0.05
        The level of the two-sided test, which uses the sandwich standard error (HC0) and the
        normal distribution.
    cluster : array, optional
        A label for each row, by which the standard errors are clustered; by default the groups.

    Returns
    -------
    Flip
        The rows, and the coefficient along the way. For least squares, `at_least` is a proved
        lower bound on the number of rows that a change of sign takes.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import LinearRegression
    >>> flip = stabexp.flip_sign(LinearRegression(), [[0], [1], [2], [9]], [2, 1, 0, 9], "x0")
    >>> flip.rows.tolist(), round(flip.before, 2), round(flip.after, 2)
    ([3], 0.92, -1.0)
    """
    training = TrainingSet(
        learner, X, y, groups=groups, cluster=cluster, weights=sample_weight, exact=exact, rng=rng
    )
    flip = Flipper(training, term, output, goal, level).search()
    warn(training.remarks)
    return flip


class Flipper:
    """The search for one coefficient.

    Raises InputError for an unknown term, and if the goal needs a standard error that it lacks.
    """

    def __init__(
        self,
        training: TrainingSet,
        term: object,
        output: str | None = None,
        goal: str = "sign",
        level: float = DEFAULT_LEVEL,
    ) -> None:
        self.training = training
        self.goal = check_choice("goal", goal, GOALS)
        self.level = check_number("level", level, 0, 1)
        self.seed = fit_seed(training.seed, "single")
        table = training.table
        learner = training.adapter(len(table))
        # Without groups, each row is a group of its own.
        self.groups = training.groups or Groups(table.row_names, np.arange(len(table)))

        def read_terms(fit: Fits) -> tuple[FittedSample, Terms]:
            ladder = coefficient_ladder(fit, learner, table.X)
            if not ladder.rungs:
                raise InputError(_NOT_AFFINE)
            self.space = ladder.norm.coefficient_space(table.X)
            point = self.space.embed(fit)
            sample = FittedSample(learner, self.space, table.X, table.y, self.seed, fit, point)
            return sample, Terms(self.space, point, table, learner)

        name = intake.name_of(learner.estimator)
        with guarded():
            examined, _ = first_fit(name, learner, [(table.X, table.y)], self.seed, read_terms)
            self.full_fit, self.terms = examined
            self.output_index, self.term_index = self.terms.indices(term, output)
            self.sandwich = self._sandwich(self.full_fit)
        self.term_name = self.terms.names[self.term_index]
        if self.goal != "sign":
            self._require_standard_error()
        self.rounding = float(self.terms.rounding[self.output_index, self.term_index])
        self.rank_check = RankCheck.of(learner, table.X)
        if self.rank_check and self.terms.involved_in(self.rank_check.arbitrary)[self.term_index]:
            self.rank_check = None  # there is nothing left to keep determined
            training.remarks.caution(
                f"The data do not determine {self.term_name!r}. Its sign, and any flip of it, are "
                "those of the learner’s own choice among equally good fits."
            )

    def search(self) -> Flip:
        training = self.training
        search = FlipSearch(
            learner_for=training.adapter,
            X=training.table.X,
            y=training.table.y,
            groups=self.groups,
            clusters=training.clusters,
            space=self.space,
            read_coefficient=self._read_coefficient,
            read_sandwich=self._read_sandwich,
            rounding=self.rounding,
            is_determined_without=self._is_determined_without,
            seed=self.seed,
        )
        with guarded():
            try:
                outcome = search.run(self.goal, self.level)
            except NormMismatchError:
                raise InputError(_NOT_AFFINE) from None
            # The term stays determined throughout, so a loss of other terms does not matter here.
            training.remarks.on_warnings([without_lost_rank(take_warnings())])
        return self._as_result(outcome)

    def _sandwich(self, sample: FittedSample) -> Sandwich | Unsupported:
        sandwich = sandwich_of(sample, Coefficients(self.space, sample.point), self.terms)
        if isinstance(sandwich, Unsupported):
            return sandwich
        if self.terms.involved_in(sandwich.undetermined)[self.term_index]:
            return Unsupported("the data do not determine a finite value for it")
        return sandwich.of_term(self.term_index)

    def _read_sandwich(self, sample: FittedSample) -> Sandwich | None:
        if isinstance(self.sandwich, Unsupported):  # fewer rows would not give it one
            return None
        sandwich = self._sandwich(sample)
        return None if isinstance(sandwich, Unsupported) else sandwich

    def _require_standard_error(self) -> None:
        training = self.training
        if isinstance(self.sandwich, Unsupported):
            reason = self.sandwich.reason
        elif self.sandwich.errors(training.clusters).rests_on[0] >= 0:
            reason = f"it rests on single {cluster_noun(training.clusters, training.groups)}s"
        else:
            on_few_clusters(training.clusters, training.groups, training.weights, training.remarks)
            return
        raise InputError(
            f"The goal {self.goal!r} needs standard errors, and {self.term_name!r} has none: "
            f"{reason}. Use the goal 'sign'."
        )

    def _is_determined_without(self, removed_rows: Array) -> bool:
        if self.rank_check is None:
            return True
        directions = self.rank_check.lost_directions(removed_rows)
        arbitrary = self.rank_check.with_shared_effects(directions)
        return not self.terms.involved_in(arbitrary)[self.term_index]

    def _read_coefficient(self, points: Array) -> Array:
        return self.terms.values(points)[:, self.output_index, self.term_index]

    def _lower_bound(self, before: float) -> int | Unsupported:
        if self.goal == "significance":
            return Unsupported("it is known only for a change of sign")
        if abs(before) <= self.rounding:
            return Unsupported("the coefficient has no sign")
        if intake.is_function_of_n(self.training.learner):
            return Unsupported("the learner changes with the number of rows")
        return flips.lower_bound(self.full_fit.learner, self.sandwich, before, self.groups)

    def _as_result(self, outcome: FlipOutcome) -> Flip:
        training = self.training
        search = flips.Search(
            term=self.term_name,
            goal=self.goal,
            level=self.level,
            unit="group" if training.groups else "row",
            groups=Groups(storable_labels(self.groups.names), self.groups.codes),
            rounding=self.rounding,
            outcome=outcome,
            at_least=self._lower_bound(outcome.before.estimate),
        )
        return search.to_flip(training.remarks)
