"""Cautions that a preset's penalty changes the model of a file, and so makes it look steadier."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.pipeline import Pipeline

from stabexp._types import Array, LearnerLike
from stabexp.adapters import intake, seeding, settings, specs
from stabexp.analysis.terms import list_briefly
from stabexp.data import rows
from stabexp.data.table import Table
from stabexp.execution.guard import Failure, attempt, guarded

_WEAKER = 1e-6  # a penalty this much smaller stands for none
_NOTABLE_CHANGE = 0.1
# A term counts as having at least this share of the largest effect, so that a term near 0 does
# not get a caution for a change that is tiny.
_LEAST_EFFECT = 0.1

# The longest row sets the scale alone if it is this many times longer than nearly all others.
_OUTLYING_LENGTH = 3.0
_NEARLY_ALL = 0.99


def on_penalty(
    table: Table, make: Callable[[specs.Settings], LearnerLike], chosen: specs.Settings, lam: float
) -> Iterator[str]:
    """The cautions for the learner that `make` builds from the settings `chosen`."""
    if not rows.is_finite(table.X):
        return  # the run itself refuses such a table
    yield from _on_scale(table)
    penalised = _coefficients(make(chosen), table)
    reference = _coefficients(make({**chosen, "lam": lam * _WEAKER}), table)
    if penalised is None or reference is None:
        return
    # An effect is a coefficient times the spread of its column, so effects can be compared.
    spreads = rows.dense(table.X).std(axis=0)
    effects = np.abs(reference) * spreads
    is_changed = _is_changed(penalised * spreads, reference * spreads)
    if not is_changed.any():
        return
    output, column = np.unravel_index(np.argmax(np.where(is_changed, effects, 0)), effects.shape)
    count = np.count_nonzero(is_changed.any(axis=0))
    yield (
        f"The penalty (lam={lam:g}) changes {count:,} of the {np.count_nonzero(spreads):,} terms "
        f"by over a tenth: {rows.column_names(table.X)[column]!r} is "
        f"{penalised[output, column] / reference[output, column]:.0%} of its value without it. "
        "That makes the model look steadier than the unpenalised one. Lower it with --set lam=, "
        "or use --learner ols or logit."
    )


def on_token_penalty(table: Table, learner: LearnerLike, weaker: LearnerLike) -> Iterator[str]:
    """A caution if even a token penalty matters. Both learners must scale the columns."""
    effects = _coefficients(learner, table)
    reference = _coefficients(weaker, table)
    if effects is None or reference is None:
        return
    is_changed = _is_changed(effects, reference).any(axis=0)
    if is_changed.any():
        names = [repr(rows.column_names(table.X)[j]) for j in np.flatnonzero(is_changed)]
        yield (
            "The classes are separable in some rows, so only a token penalty keeps the "
            f"coefficients of {list_briefly(names)} finite. Their size means nothing, and the "
            "ranking may depend on that penalty. Choose one with --set lam=."
        )


def _is_changed(effects: Array, reference: Array) -> Array:
    """Which effects differ notably from those under a far weaker penalty."""
    sizes = np.maximum(np.abs(reference), _LEAST_EFFECT * np.abs(reference).max())
    return np.asarray(np.abs(effects - reference) > _NOTABLE_CHANGE * sizes)


def _on_scale(table: Table) -> Iterator[str]:
    """Standardizing divides every row by the longest, which in effect multiplies the penalty."""
    if table._scaling is None:
        return
    lengths = np.linalg.norm(rows.dense(table.X), axis=1)
    ratio = lengths.max() / np.quantile(lengths, _NEARLY_ALL, method="lower")
    if ratio > _OUTLYING_LENGTH:
        yield (
            f"Row {table.row_names[np.argmax(lengths)]} sets the scale: after standardizing it is "
            f"{ratio:.3g} times as long as nearly all others, and every row was divided by its "
            f"length. That makes the penalty {ratio**2:,.0f} times heavier. Check the row for a "
            "blank cell, a rare category or an outlier."
        )


def _coefficients(learner: LearnerLike, table: Table) -> Array | None:
    """The coefficients (outputs, d) on the whole table. The run itself reports a fit that fails."""

    def fit() -> Array:
        estimator = settings.unfitted_copy(intake.estimator_for(learner, len(table)))
        seeding.set_seeds(estimator, 0, fixed_too=False)
        fitted = settings.fit_in_place(estimator, table.X, table.y, table._weights)
        model = fitted[-1] if isinstance(fitted, Pipeline) else fitted
        return np.atleast_2d(model.coef_)

    with guarded(), warnings.catch_warnings(action="ignore"):
        outcome = attempt(fit, seed=0)
    return None if isinstance(outcome, Failure) else outcome
