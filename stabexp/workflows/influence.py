"""`influence`: which rows of one training set a model leans on."""

import os
from collections.abc import Iterable, Sized
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stabexp._types import Array, DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.learner import Learner
from stabexp.analysis import bag_remarks, bootstrap, flips, ranking
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Influence
from stabexp.data import rows as row_tools
from stabexp.data.changes import Changes, Removals
from stabexp.data.options import option
from stabexp.data.perturbations import Perturbation, Remove, as_perturbation
from stabexp.data.table import Table
from stabexp.engine.bag_pool import BagPool
from stabexp.engine.flip_goals import GOALS
from stabexp.engine.given_job import NamedPoints, RankingScope
from stabexp.engine.given_sample import GivenRun, check_memory, coefficient_count
from stabexp.engine.seeds import stream
from stabexp.errors import InputError, check_choice, check_count, check_number
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at
from stabexp.report import store
from stabexp.report.words import printable
from stabexp.workflows.arguments import as_list, check_positions
from stabexp.workflows.bags import PoolChoice, check_bags
from stabexp.workflows.default_draws import FEWEST_DRAWS, default_draws
from stabexp.workflows.flip import Flipper
from stabexp.workflows.output import Output, describe_run, warn
from stabexp.workflows.run_settings import InfluenceSettings
from stabexp.workflows.training_set import TrainingSet


# The two defaults below show as 5 and "replace" in the signature. Since they are objects of their
# own, `is` tells them from the same values passed by the caller.
class _DefaultCount(int):
    pass


class _DefaultName(str):
    pass


_DEFAULT_DRAWS = _DefaultCount(FEWEST_DRAWS)
_DEFAULT_PERTURBATION = _DefaultName("replace")

_EXPLANATION_COLUMNS = 4  # an explained effect takes as much memory as so many plain outputs
_LONG_WAIT_SECONDS = 20  # before a longer wait, the cautions so far are shown at once


def influence(
    learner: LearnerLike,
    X: DataLike | Table,
    y: DataLike | None = None,
    *,
    perturbation: str | Perturbation = _DEFAULT_PERTURBATION,
    norm: NormChoice = "auto",
    rng: SeedLike = 0,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rows: int | ArrayLike | None = None,
    draws: int = _DEFAULT_DRAWS,
    resamples: int = 100,
    figures: store.FigureChoice | None = None,
    command: str | None = None,
    points: DataLike | None = None,
    threshold: float | None = None,
    groups: DataLike | None = None,
    sample_weight: DataLike | None = None,
    exact: bool | None = None,
    flip: str | Iterable[str] = (),
    bags: int | None = None,
    cluster: DataLike | None = None,
    explain: DataLike | Table | None = None,
    flip_goal: str = "sign",
) -> Influence:
    """Rank the rows of one training set by how far each moves the fitted model.

    The model is also refitted on bootstrap samples, to show how its predictions and its
    coefficients vary.

    Parameters
    ----------
    learner : estimator, callable or str
        A scikit-learn-compatible estimator, a function from n to one, or a preset such as "ols".
    X : array, sparse matrix, DataFrame or Table
        The training rows.
    y : array, optional
        Their targets. Leave it out with a `Table`.
    perturbation : {"replace", "remove"}, default "replace"
        "remove" is leave-one-out. "replace" puts `draws` other rows in each row's place, one at a
        time, and averages.
    norm : str, float or callable, default "auto"
        As in `measure`, but "auto" means "predictions", which ignores the columns' units.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    n_jobs : int, optional
        The number of processes; 1 by default, and -1 for all cores. It changes no result.
    out : path, optional
        A folder for the tables, the figures and the page. An interrupted run resumes from it.
    overwrite : bool, default False
        Whether to replace a finished result in that folder.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal or a notebook gets one.
    rows : int or array of int, optional
        The positions of the rows or groups to rank, or how many to pick at random; by default all.
        The bootstrap covers all rows in any case.
    draws : int, default 5
        The replacements of each row. By default there are more where refits are cheap, as many as
        take two seconds. 0 ranks nothing, and leaves the bootstrap.
    resamples : int, default 100
        The number of bootstrap refits.
    figures : list, optional
        The figures to save: names as in `plot`, (name, x) pairs, or dicts of the arguments of
        `plot`. By default, all that apply are saved.
    command : str, optional
        What the page shows as the way to reproduce the run.
    points : array or DataFrame, optional
        New rows at which predictions are compared and resampled; by default those of X.
    threshold : float, optional
        The probability from which on a label is positive; by default the model's own rule.
    groups : array, optional
        A name for each row. Whole groups are then removed, ranked and resampled.
    sample_weight : array, optional
        A weight for each row, which every fit gets.
    exact : bool, optional
        True measures the exact solution of a linear model, and False the output of its own solver.
        By default it is the exact solution if the learner's own fit converged.
    flip : str or list of str, optional
        The terms for which `flip_sign` is run too.
    bags : int, optional
        Removals from a forest or a bagging ensemble are estimated from one pool of so many bags;
        by default 2,000 or more. 0 refits the ensemble instead.
    cluster : array, optional
        A label for each row. The standard errors are then clustered, and the bootstrap draws whole
        clusters, while single rows are still removed.
    explain : array, DataFrame or Table, optional
        A few points. `explanations` gives each training row's effect on their predictions.
    flip_goal : {"sign", "significance", "opposite"}, default "sign"
        The `goal` of `flip_sign`, at the 5% level.

    Returns
    -------
    Influence
        The ranking, the coefficients and the predictions.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import Ridge
    >>> X, y = stabexp.SyntheticRegression(3).sample(50, 0)
    >>> y[7] += 5
    >>> int(stabexp.influence(Ridge(), X, y).rows["held_out_loss"].idxmax())
    7
    """
    training = TrainingSet(
        learner, X, y, groups=groups, cluster=cluster, weights=sample_weight, exact=exact, rng=rng
    )
    table = training.table
    seed = training.seed
    remarks = training.remarks
    norm = _choose_norm(norm, points, resamples)
    perturbation = _choose_perturbation(perturbation, training)
    has_ranking = check_count("draws", draws, 0) > 0
    ranked = _choose_ranked(training, rows, points, has_ranking=has_ranking)
    ranked = replace(ranked, explained=_choose_explained(table, explain, has_ranking=has_ranking))
    adapter = training.adapter(len(table), ranked.removals.removal_sizes)
    changes = _draw_changes(training, adapter, perturbation, ranked, draws)
    given_points = None if points is None else ranked.points
    pools = PoolChoice(
        adapter, table.X, table.y, ranked.removals, norm=norm, points=given_points, seed=seed
    )
    pool = _choose_pool(pools, check_bags(bags), changes, remarks)
    if pool and ranked.explained:
        pool = replace(pool, explained=ranked.explained.features)

    terms = as_list(flip)
    if check_choice("flip_goal", flip_goal, GOALS) != "sign" and not terms:
        raise InputError(f"{option('flip_goal')} needs a term. Name one with {option('flip')}.")
    resamples = check_count("resamples", resamples, 0)
    if not (has_ranking or resamples or terms):
        raise InputError("With draws=0 and resamples=0 there is nothing to do. Raise one of them.")
    settings = InfluenceSettings(
        perturbation=perturbation,
        norm=norm,
        draws=len(changes) // max(len(ranked.selected), 1),
        resamples=resamples,
        n=len(table),
        ranked_count=len(ranked.selected),
        threshold=None if threshold is None else check_number("threshold", threshold, 0, 1),
        group_count=len(training.groups.names) if training.groups else None,
        cluster_count=len(training.own_clusters.names) if training.own_clusters else None,
        is_weighted=training.weights is not None,
        exact=training.exact,
        point_count=None if points is None else len(ranked.point_names),
        bags=pool.count if pool else None,
    )

    info = describe_run([table], seed, settings)
    info |= store.presentation(figures=figures, command=command)
    rows_lost = ranked.removals.removal_sizes
    estimators = intake.estimators_for(learner, len(table), rows_lost, data=table)
    inputs = [settings.recorded(), seed, info["data"], estimators]
    inputs += [ranked.selected, settings.norm, ranked.points, ranked.explained, training.inputs]
    output = Output(out, overwrite, inputs)

    output_count = len(changes) + len(ranked.point_names) * settings.resamples
    output_count += coefficient_count(adapter, table.X, len(changes))
    if ranked.explained:
        output_count += (
            _EXPLANATION_COLUMNS * len(changes) * len(ranked.explained.names) * adapter.outputs
        )
    point_count = len(ranked.point_names)
    check_memory(adapter, table.X, point_count, output_count, worker_count(n_jobs), pool)
    run = _start_run(training, adapter, changes, ranked, settings, pool, pools.suggested_bags)
    flippers = [Flipper(training, term, goal=flip_goal) for term in dict.fromkeys(terms)]

    def compute(runner: Runner) -> Influence:
        if not adapter.batches and run.fit_time.fitting * len(changes) > _LONG_WAIT_SECONDS:
            for caution in remarks.cautions:
                runner.say(f"Caution: {printable(caution)}")
        records = run.run(runner, resamples=settings.resamples, reseed=True)
        found = [flipper.search() for flipper in flippers]
        with guarded():
            return replace(
                ranking.influence(records, table, info, remarks), flips=flips.table(found)
            )

    result = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return result


def _choose_norm(norm: NormChoice, points: DataLike | None, resamples: int) -> NormChoice:
    if check_norm(norm) == "auto":
        return "predictions"
    # The bootstrap has a use for points also in a norm that compares no predictions.
    return check_norm(norm) if resamples else norm_at(norm, points)


def _choose_perturbation(choice: str | Perturbation, training: TrainingSet) -> Perturbation:
    if training.groups and choice is _DEFAULT_PERTURBATION:
        return Remove()
    perturbation = as_perturbation(choice)
    if perturbation.k > 1:
        raise InputError(
            f"influence ranks single rows, so it takes no {perturbation!r}. Use groups, or measure."
        )
    if training.groups and not perturbation._rows_removed:
        raise InputError("Groups are removed, not replaced. Leave perturbation out.")
    return perturbation


def _choose_ranked(
    training: TrainingSet, rows: object, points: DataLike | None, *, has_ranking: bool
) -> RankingScope:
    """The rows or groups to rank, and the points at which to record predictions."""
    table = training.table
    groups = training.groups
    count = len(groups.names) if groups else len(table)
    selected = _select(rows, count, training.seed)
    if not has_ranking:
        selected = selected[:0]
    elif len(selected) < count:
        noun = "groups" if groups else "rows"
        training.remarks.note(f"Only {len(selected):,} of the {count:,} {noun} are ranked.")

    removals = groups.removals(selected) if groups and has_ranking else Removals(selected[:, None])
    if points is None:
        features = row_tools.copy(table.X)
        names = ranking.storable_labels(table.row_names)
        point_rows = np.arange(len(table))
    else:
        features, names = _named_points(table, points, "points")
        point_rows = None
    return RankingScope(selected, removals, groups, training.clusters, features, names, point_rows)


def _choose_explained(
    table: Table, explain: DataLike | Table | None, *, has_ranking: bool
) -> NamedPoints | None:
    if explain is None:
        return None
    if not has_ranking:
        raise InputError("explain needs the refits of the ranking, and draws=0 has none. Raise it.")
    if isinstance(explain, Table):
        features = table._points(explain.X, "explain")
        return NamedPoints(features, ranking.storable_labels(explain.row_names))
    is_list = isinstance(explain, list | tuple | range | str | int)
    is_flat = all(map(np.isscalar, as_list(explain))) if is_list else np.ndim(explain) == 1
    if is_flat and table.X.ndim == 2:
        raise InputError(
            "explain takes a table of points, with one row for each. For rows of a frame, pass "
            "X.loc[[name]] or X.iloc[[0, 5]]."
        )
    return _named_points(table, explain, "explain")


def _named_points(table: Table, points: DataLike, argument: str) -> NamedPoints:
    """The user's points in the columns that the learner gets, each under its name."""
    features = table._points(points, argument)
    if isinstance(points, pd.DataFrame):
        names = points.index.to_numpy()
    else:
        names = np.arange(features.shape[0])
    return NamedPoints(features, ranking.storable_labels(names))


def _select(rows: object, count: int, seed: int) -> Array:
    """Sorted positions among `count`: all of them, those listed, or that many at random."""
    if rows is None:
        return np.arange(count)
    if isinstance(rows, Sized):
        return np.unique(check_positions(rows, count))
    shuffled = stream(seed, "rows").permutation(count)
    return np.sort(shuffled[: check_count("rows", rows)])


def _draw_changes(
    training: TrainingSet,
    adapter: Learner,
    perturbation: Perturbation,
    ranked: RankingScope,
    draws: int,
) -> Changes:
    """The removal of each ranked row or group, or several replacements of each ranked row."""
    if perturbation._rows_removed or draws == 0:
        return ranked.removals
    table = training.table
    if draws is _DEFAULT_DRAWS:
        draws = default_draws(adapter, table, training.remarks)
    rng = stream(training.seed, "donors")
    return perturbation._changes_for_rows((table.X, table.y), ranked.selected, draws, rng)


def _choose_pool(
    pools: PoolChoice, bags: int | None, changes: Changes, remarks: Remarks
) -> BagPool | None:
    """The pool of bags that answers the changes, or None if they are refitted."""
    if bags == 0:
        return None
    if not changes.donor_samples:
        if bags is not None:
            return pools.required(bags)
        return pools.by_default(remarks) if len(changes) else None
    if bags is not None:
        pools.required(bags)  # if the learner does not suit either, that is said first
        raise InputError(
            "A pool of bags answers removal, and not replacement. Pass perturbation='remove' "
            "(--perturbation remove), or leave bags out."
        )
    if pools.suggested_bags:
        bag_remarks.suggest_pool("perturbation='remove' (--perturbation remove)", remarks)
    return None


def _start_run(
    training: TrainingSet,
    adapter: Learner,
    changes: Changes,
    ranked: RankingScope,
    settings: InfluenceSettings,
    pool: BagPool | None,
    suggested_bags: int | None,
) -> GivenRun:
    """Fit all rows once, and check that the threshold suits that model."""
    run = GivenRun(
        adapter,
        training.table.X,
        training.table.y,
        changes,
        norm=settings.norm,
        points=None if settings.point_count is None else ranked.points,
        seed=training.seed,
        ranked=ranked,
        pool=pool,
        suggested_bags=suggested_bags,
    )
    if settings.threshold is not None and not bootstrap.has_one_probability(run.job):
        raise InputError(
            "threshold needs two classes and a learner with predict_proba. Leave it out."
        )
    return run
