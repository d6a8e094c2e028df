"""`worst_case`: a lower bound on α that anyone can check."""

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Features, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Witness
from stabexp.engine import audit
from stabexp.engine.design import Design, check_memory
from stabexp.engine.plan import Cell, make_plan
from stabexp.engine.search import MeasuredPair, search
from stabexp.engine.seeds import root_seed
from stabexp.engine.source import DistributionLike, at_sizes
from stabexp.errors import check_count, check_switch
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.choice import NormChoice, check_norm, descend, on_ladder
from stabexp.workflows.output import warn


def worst_case(
    learner: LearnerLike,
    data: DistributionLike,
    n: int,
    *,
    rng: SeedLike = 0,
    budget: int = 1500,
    norm: NormChoice = "auto",
    exact: bool | None = None,
) -> Witness:
    """Search for the sample, the position and the replacement that move `learner` most.

    It builds samples from a few distinct examples, and improves random starts by local moves.

    Parameters
    ----------
    learner : estimator, callable or str
        A scikit-learn-compatible estimator, a function from n to one, or a preset such as "ols".
    data : object or callable
        As in `measure`. The search stays within the data's declared bounds. For a table, or data
        without bounds, it stays among the rows.
    n : int
        The size of the sample.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    budget : int, default 1500
        How many pairs to try, at two fits each.
    norm : str, float or callable, default "auto"
        How two fits are compared, as in `measure`.
    exact : bool, optional
        True measures the exact solution of a linear model, and False the output of its own solver.
        By default it is the solver's output, unless the solver is a direct one.

    Returns
    -------
    Witness
        The worst pair that was found. Its distance is a lower bound on α.

    Examples
    --------
    >>> import stabexp
    >>> data = stabexp.SyntheticRegression(2)
    >>> witness = stabexp.worst_case(stabexp.RERMRegressor(lam=1), data, 20, budget=200)
    >>> 0.05 < witness.distance < 0.15
    True
    """
    n = check_count("n", n, 2)
    budget = check_count("budget", budget)
    estimators = intake.estimators_for(learner, n, data=data)
    source = at_sizes(data, [n], root_seed(rng))[n]
    name = intake.name_of(estimators.whole)
    remarks = Remarks(source.data, source)
    design = Design(
        estimators={name: {n: estimators}},
        sources={n: source},
        norm=check_norm(norm),
        exact=check_switch("exact", exact),
    )
    check_memory(design, workers=1, budget=budget)

    with guarded():
        plan = make_plan(design)

        def search_in_present_norm() -> MeasuredPair:
            with on_ladder(name):
                cell = plan.cells[0]
                return search(cell.learner, cell.space(), source, n, budget)

        worst = descend(plan.ladders, search_in_present_norm)
        cell = plan.cells[0]
        remarks.on_norm(plan.ladders[name], bool(cell.learner.target.classes))
        remarks.on_warnings([take_warnings()])
        remarks.on_repeats([audit.repeated(worst.base)])
    warn(remarks)
    return _as_witness(worst, cell, remarks)


def _as_witness(worst: MeasuredPair, cell: Cell, remarks: Remarks) -> Witness:
    base = worst.base
    X_new, y_new = worst.change.incoming()
    _, neighbour_y = worst.change.apply(base.X, base.y, 0)
    # The witness's estimator must be able to fit both samples, even if one lacks a class.
    y_with_fewer_classes = min(base.y, neighbour_y, key=lambda y: len(np.unique(y)))
    return Witness(
        X=base.X,
        y=base.y,
        row=int(worst.change.at[0, 0]),
        x_new=_only_row(X_new),
        y_new=y_new[0],
        distance=worst.distance,
        error=worst.error,
        norm=cell.norm.name,
        learner=cell.learner.for_refits(base.seed, y_with_fewer_classes),
        notes=tuple(remarks.notes),
        cautions=tuple(remarks.cautions),
    )


def _only_row(X: Features) -> Features | pd.Series:
    if hasattr(X, "iloc"):
        return X.iloc[0]
    if sparse.issparse(X):
        return X  # older SciPy has no one-dimensional sparse array
    return X[0]
