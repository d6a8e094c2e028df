"""`trajectory`: the distance between twins along one run, on a given sample."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp.adapters import intake
from stabexp.analysis.remarks import Remarks
from stabexp.data import rows as row_tools
from stabexp.data.changes import Replacements
from stabexp.engine import trajectory as engine
from stabexp.engine.fitted import FittedSample
from stabexp.engine.plan import all_failed, first_pass
from stabexp.engine.seeds import fit_seed, root_seed
from stabexp.errors import InputError, check_count
from stabexp.execution import memory
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.choice import NormChoice, descend, ladder_for, norm_at
from stabexp.theory.stability import Problem
from stabexp.workflows.neighbours import replacements
from stabexp.workflows.output import warn

_COLUMNS = ["pair", "step", "distance", "bound", "epochs", "first_visit"]


def trajectory(
    learner: Any,
    X: Any,
    y: Any,
    rows: Any,
    X_new: Any,
    y_new: Any,
    *,
    snapshots: int = 50,
    norm: NormChoice = "auto",
    rng: Any = 0,
    points: Any = None,
) -> pd.DataFrame:
    """Follow the distance between a run on (X, y) and its twins, as they train.

    Parameters
    ----------
    learner : the built-in SGD, or an estimator with `partial_fit`.
    rows, X_new, y_new : twin k has (X_new[k], y_new[k]) at the position rows[k].
    snapshots : how many evenly spaced steps to record. For `partial_fit`, the number of passes.
    norm, rng, points : as in `replace_one`.

    Returns
    -------
    A line for each `pair` and `step`, with the `distance`, the sure `bound` (NaN if there is none),
    the `epochs` so far, the step of the `first_visit` to the replaced row, and a column for each
    part of the norm. `attrs` holds the `norm` and the `notes`.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticClassification().sample(100, 0)
    >>> found = stabexp.trajectory(stabexp.LinearSGDClassifier(), X, y, [0], X[:1], -y[:1])
    >>> len(found), bool((found["distance"] <= found["bound"]).all())
    (50, True)
    """
    X, y, changes, remarks = replacements(X, y, rows, X_new, y_new)
    norm, seed = norm_at(norm, points), fit_seed(root_seed(rng), "single")
    points = None if points is None else row_tools.as_points(points, X)
    estimators = intake.estimators_for(learner, check_count("The number of rows", len(y), 2))
    adapter = intake.adapt(estimators, [(X, y), *changes.newcomers])
    if adapter.cannot_follow:
        raise InputError(adapter.cannot_follow)
    adapter.snapshots = check_count("snapshots", snapshots)
    with guarded():
        fit = adapter.fit(X, y, seed) if adapter.batches else first_pass(adapter, X, y, seed)
        ladder = ladder_for(norm, fit, adapter.estimator, X, points)

        def follow() -> list[engine.Trajectory]:
            space = ladder.norm.space(X)
            base = FittedSample(adapter, space, X, y, seed, fit, space.embed(fit))
            return (
                _side_by_side(base, changes)
                if adapter.batches
                else _in_passes(base, changes, remarks)
            )

        blocks = descend({"": ladder}, follow)
        remarks.on_warnings([take_warnings()])
    remarks.on_norm(ladder, bool(adapter.target.classes))
    if blocks[0].no_bound:
        remarks.note(f"There is no bound: {blocks[0].no_bound}.")
    starts = np.cumsum([0] + [len(block.pairs["distance"]) for block in blocks])
    each = [block.columns(start) for block, start in zip(blocks, starts, strict=False)]
    found = {name: np.concatenate([columns[name] for columns in each]) for name in each[0]}
    remarks.on_distances(found["distance"], 0 * found["distance"], 0.0)
    table = pd.DataFrame(dict.fromkeys(_COLUMNS, np.nan) | found, copy=False)
    table.attrs = {"norm": ladder.norm.name, "notes": tuple(remarks.notes)}
    warn(remarks)
    return table


def _side_by_side(base: FittedSample, changes: Replacements) -> list[engine.Trajectory]:
    fit: Any = base.fit
    X, y = row_tools.dense(changes.X), base.learner.target.signed(changes.y)
    # The rows at hand bound these pairs, whatever else their distribution might give.
    B, Y = np.maximum(fit.model.largest, [row_tools.largest_norm(X), np.abs(y).max()])
    problem = Problem(n=len(base.y), d=X.shape[1], feature_bound=float(B), target_bound=float(Y))
    length, blocks = len(fit.model.ends), []
    memory.check(
        64.0 * 4 * length * problem.d, 1, 150.0 * len(changes) * length, "snapshots or rows"
    )
    size = max(2**22 // (length * problem.d), 64)
    for start in range(0, len(changes), size):
        some = changes[start : start + size]
        batch = base.learner.neighbours(fit, base.X, base.y, some)
        assert batch
        assert batch.paths
        blocks.append(engine.from_paths(base, some, batch.paths, problem))
    return blocks


def _in_passes(
    base: FittedSample, changes: Replacements, remarks: Remarks
) -> list[engine.Trajectory]:
    again = base.space.embed(first_pass(base.learner, base.X, base.y, base.seed))
    found = engine.from_passes(base, changes)
    if len(found.failures) == len(changes):
        raise all_failed(intake.name_of(base.learner.estimator), "run", found.failures[0], base.X)
    remarks.note(engine.IN_PASSES)
    remarks.on_repeats([d for d in base.space.distances(base.point, again) if d > base.rounding])
    remarks.on_failures([(f"for pair {j}", why) for j, why in found.failures.items()])
    return [found]
