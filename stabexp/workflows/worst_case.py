"""`worst_case`: a lower bound on α that anyone can check."""

from typing import Any

import numpy as np
from scipy import sparse

from stabexp.adapters import intake
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Witness
from stabexp.engine import audit
from stabexp.engine.design import Design, check_memory
from stabexp.engine.plan import make_plan
from stabexp.engine.search import MeasuredPair, search
from stabexp.engine.seeds import root_seed
from stabexp.engine.source import at_sizes
from stabexp.errors import check_count, check_switch
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.choice import NormChoice, check_norm, descend, on_ladder
from stabexp.workflows.output import warn


def _only_row(X: Any) -> Any:
    if hasattr(X, "iloc"):
        return X.iloc[0]
    return X if sparse.issparse(X) else X[0]  # older SciPy has no one-dimensional sparse array


def _classes(y: Any) -> int:
    return len(np.unique(y))


def worst_case(
    learner: Any,
    data: Any,
    n: int,
    *,
    rng: Any = 0,
    budget: int = 1500,
    norm: NormChoice = "auto",
    exact: bool | None = None,
) -> Witness:
    """Search for the sample, the position and the replacement that move `learner` most.

    Parameters
    ----------
    data : the search stays within its bounds; for a table, or without bounds, among its rows.
    n : the size of the sample.
    budget : how many pairs to try, at two fits each.
    learner, rng, norm, exact : as in `measure`.

    Returns
    -------
    A `Witness`, whose distance is a lower bound on α.

    Examples
    --------
    >>> import stabexp
    >>> data = stabexp.SyntheticRegression(2)
    >>> witness = stabexp.worst_case(stabexp.RERMRegressor(lam=1), data, 20, budget=200)
    >>> 0.05 < witness.distance < 0.15
    True
    """
    n, budget = check_count("n", n, 2), check_count("budget", budget)
    estimators, source = intake.estimators_for(learner, n), at_sizes(data, [n], root_seed(rng))[n]
    name, remarks = intake.name_of(estimators.whole), Remarks(source.data, source)
    design = Design(
        {name: {n: estimators}}, {n: source}, check_norm(norm), exact=check_switch("exact", exact)
    )
    check_memory(design, 1, budget=budget)
    with guarded():
        plan = make_plan(design)

        def run() -> MeasuredPair:
            with on_ladder(name):
                return search(plan.cells[0].learner, plan.cells[0].space(), source, n, budget)

        found, cell = descend(plan.ladders, run), plan.cells[0]
        remarks.on_norm(plan.ladders[name], bool(cell.learner.target.classes))
        remarks.on_warnings([take_warnings()])
        remarks.on_repeats([audit.repeated(found.base)])
    warn(remarks)
    X_new, y_new = found.change.incoming()
    neighbour = found.change.apply(found.base.X, found.base.y, 0)[1]
    return Witness(
        X=found.base.X,
        y=found.base.y,
        row=int(found.change.at[0, 0]),
        x_new=_only_row(X_new),
        y_new=y_new[0],
        distance=found.distance,
        error=found.error,
        norm=cell.norm.name,
        learner=cell.learner.for_refits(
            found.base.seed, min(found.base.y, neighbour, key=_classes)
        ),
        notes=tuple(remarks.notes),
    )
