"""The learner that a command takes for a file when no --learner is given.

`influence` describes the model that an analyst would fit, so it has no penalty wherever such a
model exists. `measure` needs a penalty, without which the paper's bounds do not apply.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp._types import Estimator, LearnerLike
from stabexp.adapters import intake, presets, settings, specs
from stabexp.adapters.penalty_settings import logistic_at
from stabexp.adapters.recognition import training_problem
from stabexp.adapters.target import Target
from stabexp.data.table import Table, looks_like_classes
from stabexp.errors import Caution, Unsupported
from stabexp.learners.logit import Logit
from stabexp.learners.solvers.solution import NoMinimiserError
from stabexp.learners.solvers.unpenalised import solve_unpenalised
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES
from stabexp.workflows.penalty_cautions import on_token_penalty

_LAM_FOR_INFLUENCE = 1e-4  # where there is no unpenalised model
_LAM_FOR_MEASURE = 1e-2

# Beyond two classes, this penalty on the summed loss only keeps separable classes finite.
_TOKEN_PENALTY = 5e-5
_WEAKER_TOKEN_PENALTY = 5e-8  # to find out whether it does


class DefaultLearner(NamedTuple):
    make: Callable[[specs.Settings], LearnerLike]  # from the values of --set
    lam: float  # 0 if it has no penalty to speak of
    needs_scaling: bool  # whether the table is to be standardized for it
    notes: list[str]


def default_learner(table: Table, chosen: specs.Settings, *, for_influence: bool) -> DefaultLearner:
    classes = max(len(np.unique(table.y)), 2) if presets.holds_classes(table.y) else 0
    cautions = []
    # Settings such as lam=0.01 ask for the penalised learner.
    if for_influence and not chosen and not (classes and table.y.ndim > 1):
        estimator = _unpenalised(table.encoded(), classes)
        if not isinstance(estimator, Unsupported):
            note = _note(estimator, table, classes, ", with no penalty" if classes <= 2 else "")
            notes = [note]
            if classes > 2:
                weaker = _multinomial(_WEAKER_TOKEN_PENALTY)
                notes += map(Caution, on_token_penalty(table.standardized(), estimator, weaker))
            # Scaling makes no difference to this model, but it makes sparse rows dense.
            return DefaultLearner(lambda _: estimator, 0.0, sparse.issparse(table.X), notes)
        cautions.append(
            Caution(
                f"There is no model without a penalty, since {estimator.reason}. The estimates "
                "and the ranking depend on the penalty; choose it with --set lam=."
            )
        )

    lam = _LAM_FOR_INFLUENCE if for_influence else _LAM_FOR_MEASURE
    make = partial(
        specs.suited,
        lam=lam,
        classes=classes,
        outputs=table.y[0].size,
        weighted=table._weights is not None,
    )
    penalised = intake.estimator_for(make(chosen), len(table))
    chosen_lam = chosen.get("lam", lam)
    assert isinstance(chosen_lam, int | float)  # making the learner has checked it
    return DefaultLearner(make, chosen_lam, True, [_note(penalised, table, classes), *cautions])


def _unpenalised(table: Table, classes: int) -> Estimator | Unsupported:
    n, d = table.X.shape
    if d >= n:
        return Unsupported(f"{n:,} rows cannot determine {d + 1:,} coefficients")
    if d > MAX_FEATURES:
        return Unsupported(f"{d:,} columns are too many to solve for exactly")
    if not classes:
        return presets.preset("ols", has_classes=False)
    if classes > 2:
        return _multinomial(_TOKEN_PENALTY)
    if _is_completely_separated(table):
        return Unsupported("a linear rule separates the classes")
    return presets.preset("logit", has_classes=True)


def _multinomial(penalty: float) -> Estimator:
    model = LogisticRegression(
        **logistic_at(1, penalty), solver="newton-cg", tol=1e-10, max_iter=1000
    )
    pipeline: Estimator = make_pipeline(StandardScaler(), model)
    return pipeline


def _is_completely_separated(table: Table) -> bool:
    target = Target.classification(table.y)
    problem = training_problem(Logit()._objective(), target, table.X, table.y, table._weights)
    try:
        with warnings.catch_warnings(action="ignore"):
            solution = solve_unpenalised(problem, allows_separation=True)
    except NoMinimiserError:
        return True  # the classes are separable to within rounding
    return solution.finite is None


def _note(estimator: Estimator, table: Table, classes: int, remark: str = "") -> str:
    kind = f"{len(np.unique(table.y))} classes" if classes else "numbers"
    note = f"The target holds {kind}, so the learner is {settings.describe(estimator)}{remark}."
    if not classes and looks_like_classes(table.y):
        note += " If its values are classes, pass its name to --categorical."
    return note
