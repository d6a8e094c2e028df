"""`trajectory`: the distance between twins along one run, on a given sample."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stabexp._types import Array, DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.scoring import Scoring
from stabexp.analysis.remarks import Remarks
from stabexp.data import rows as row_tools
from stabexp.data.changes import Replacements
from stabexp.engine.fitted import FittedSample
from stabexp.engine.given_job import DISTANCE_LADDER
from stabexp.engine.plan import all_failed, first_pass
from stabexp.engine.seeds import fit_seed, root_seed
from stabexp.engine.trajectory import (
    PARTIAL_FIT_NOTE,
    Trajectory,
    empirical_risks,
    from_passes,
    from_paths,
)
from stabexp.errors import InputError, check_count
from stabexp.execution import memory
from stabexp.execution.guard import guarded, take_warnings
from stabexp.learners.sgd_run import Run
from stabexp.norms.choice import NormChoice, descend, ladder_for, norm_at
from stabexp.theory.stability import Problem
from stabexp.workflows.arguments import check_replacements
from stabexp.workflows.output import warn

_COLUMNS = ["pair", "step", "distance", "bound", "epochs", "first_visit", "empirical_risk"]

# Twins run side by side in blocks whose snapshots hold about this many numbers.
_VALUES_PER_BLOCK = 2**22
_FEWEST_TWINS_PER_BLOCK = 64

# For the estimate of the memory.
_COPIES_OF_A_BLOCK = 4.0
_BYTES_PER_LINE = 150.0


def trajectory(
    learner: LearnerLike,
    X: DataLike,
    y: DataLike,
    rows: ArrayLike,
    X_new: DataLike,
    y_new: DataLike,
    *,
    snapshots: int = 50,
    norm: NormChoice = "auto",
    rng: SeedLike = 0,
    points: DataLike | None = None,
) -> pd.DataFrame:
    """Follow the distance between a run on (X, y) and runs with one row replaced, as they train.

    Parameters
    ----------
    learner : estimator, callable or str
        The built-in SGD, or an estimator with `partial_fit`.
    X : array, sparse matrix or DataFrame
        The training rows.
    y : array
        Their targets.
    rows : array of int
        The position that each replacement takes.
    X_new : array, sparse matrix or DataFrame
        The new rows, one for each entry of `rows`.
    y_new : array
        Their targets.
    snapshots : int, default 50
        How many evenly spaced steps to record. For `partial_fit`, it is the number of passes.
    norm : str, float or callable, default "auto"
        How two fits are compared, as in `measure`.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    points : array or DataFrame, optional
        The rows at which predictions are compared; by default those of X.

    Returns
    -------
    DataFrame
        A line for each `pair` and `step`, with the `distance`, the sure `bound` (NaN if there is
        none), the `epochs` so far, the step of the `first_visit` to the replaced row, and a column
        for each part of the norm. The built-in SGD also gives the `empirical_risk` of its run on
        (X, y), in its own loss. `attrs` holds the `norm` and the `notes`.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticClassification().sample(100, 0)
    >>> found = stabexp.trajectory(stabexp.LinearSGDClassifier(), X, y, [0], X[:1], -y[:1])
    >>> len(found), bool((found["distance"] <= found["bound"]).all())
    (50, True)
    """
    features, targets, changes, remarks = check_replacements(X, y, rows, X_new, y_new)
    norm = norm_at(norm, points)
    seed = fit_seed(root_seed(rng), "single")
    checked_points = None if points is None else row_tools.as_points(points, features)
    n = check_count("The number of rows", len(targets), 2)
    estimators = intake.estimators_for(learner, n, data=targets)
    adapter = intake.adapt(estimators, [(features, targets), *changes.donor_samples])
    if adapter.cannot_snapshot:
        raise InputError(adapter.cannot_snapshot.reason)
    adapter.snapshots = check_count("snapshots", snapshots)

    with guarded():
        if adapter.batches:
            fit = adapter.fit(features, targets, seed)
        else:
            fit = first_pass(adapter, features, targets, seed)
        ladder = ladder_for(norm, fit, adapter.estimator, features, checked_points)

        def follow_in_present_norm() -> list[Trajectory]:
            space = ladder.norm.space(features)
            base = FittedSample(adapter, space, features, targets, seed, fit, space.embed(fit))
            if adapter.batches:
                return _side_by_side(base, changes)
            return [_in_passes(base, changes, remarks)]

        blocks = descend({DISTANCE_LADDER: ladder}, follow_in_present_norm)
        remarks.on_warnings([take_warnings()])

    remarks.on_norm(ladder, bool(adapter.target.classes))
    if blocks[0].no_bound:
        remarks.note(f"There is no bound: {blocks[0].no_bound}.")
    columns = _joined_columns(blocks)
    no_error = 0 * columns["distance"]  # NaN where the twin failed
    remarks.on_distances(columns["distance"], no_error, 0.0)
    table = pd.DataFrame(dict.fromkeys(_COLUMNS, np.nan) | columns, copy=False)
    table.attrs = {"norm": ladder.norm.name, "notes": tuple(remarks.notes)}
    warn(remarks)
    return table


def _side_by_side(base: FittedSample, changes: Replacements) -> list[Trajectory]:
    """Follow the twins of the built-in SGD by its fast path, one block of twins at a time."""
    assert isinstance(base.fit, LinearFits)
    problem = _problem_at_hand(base, changes)
    run: Run = base.fit.model
    snapshots = len(run.snapshot_steps)
    values_per_twin = snapshots * problem.d
    values_held = _COPIES_OF_A_BLOCK * _FEWEST_TWINS_PER_BLOCK * values_per_twin
    memory.check(values_held, 1, _BYTES_PER_LINE * len(changes) * snapshots, "snapshots or rows")

    twins_per_block = max(_VALUES_PER_BLOCK // values_per_twin, _FEWEST_TWINS_PER_BLOCK)
    blocks = []
    for start in range(0, len(changes), twins_per_block):
        block_changes = changes[start : start + twins_per_block]
        batch = base.learner.neighbours(base.fit, base.X, base.y, block_changes)
        assert batch
        assert batch.paths
        blocks.append(from_paths(base, block_changes, batch.paths, problem))

    assert batch
    assert batch.paths
    own_loss = Scoring(run.descent.loss.name, base.learner.target, run.descent.loss)
    risks = empirical_risks(base, batch.paths, own_loss)
    for block in blocks:
        block.shared["empirical_risk"] = risks
    return blocks


def _problem_at_hand(base: FittedSample, changes: Replacements) -> Problem:
    """The bounds on ‖x‖ and |y| over the sample and the new rows.

    The rows at hand bound these pairs, whatever else their distribution might give.
    """
    X_new = row_tools.dense(changes.X)
    y_new = base.learner.target.signed(changes.y)
    run = base.fit.model
    assert isinstance(run, Run)
    largest_in_sample = run.largest
    largest_new = [row_tools.largest_norm(X_new), np.abs(y_new).max()]
    B, Y = np.maximum(largest_in_sample, largest_new)
    return Problem(n=len(base.y), d=X_new.shape[1], feature_bound=float(B), target_bound=float(Y))


def _in_passes(base: FittedSample, changes: Replacements, remarks: Remarks) -> Trajectory:
    """Follow the twins by calls of `partial_fit`, and check that the first call repeats itself."""
    repeated_point = base.space.embed(first_pass(base.learner, base.X, base.y, base.seed))
    followed = from_passes(base, changes)
    failures = followed.failures
    if len(failures) == len(changes):
        raise all_failed(intake.name_of(base.learner.estimator), "run", failures[0], base.X)
    remarks.note(PARTIAL_FIT_NOTE)
    distances = base.space.distances(base.point, repeated_point)
    remarks.on_repeats([distance for distance in distances if distance > base.rounding])
    remarks.on_failures([(f"for pair {pair}", message) for pair, message in failures.items()])
    return followed


def _joined_columns(blocks: list[Trajectory]) -> dict[str, Array]:
    """The columns of consecutive blocks of twins, with the pairs numbered throughout."""
    columns_by_block = []
    first_pair = 0
    for block in blocks:
        columns_by_block.append(block.columns(first_pair))
        first_pair += len(block.pairs["distance"])
    joined = {}
    for name in columns_by_block[0]:
        joined[name] = np.concatenate([columns[name] for columns in columns_by_block])
    return joined
